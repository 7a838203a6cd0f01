"""Screenshots as a person would see them."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image, ImageOps, UnidentifiedImageError

from lockin_kit.errors import LockinError

MAX_SIDE = 16_384
MAX_PIXELS = 80_000_000


def _opened(source: Path | bytes | Image.Image) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        try:
            opened = source if isinstance(source, Image.Image) else Image.open(_readable(source))
        except Image.DecompressionBombError as error:
            raise ValueError(f"it is over the limit of {MAX_PIXELS:,} pixels") from error
    if max(opened.size) > MAX_SIDE or opened.width * opened.height > MAX_PIXELS:
        limit = f"{MAX_SIDE:,} px a side and {MAX_PIXELS:,} pixels"
        raise ValueError(f"at {opened.width}x{opened.height} it is over the limit of {limit}")
    return opened


def has_void_alpha(source: bytes | Image.Image) -> bool:
    """Whether every pixel claims to be invisible. Screen grabbers that never fill in the alpha channel save that."""
    image = _opened(source)
    return image.has_transparency_data and image.convert("RGBA").getchannel("A").getbbox() is None


def open_image(source: Path | bytes | Image.Image) -> Image.Image:
    """Upright RGB, with any transparency laid over white. Raises OSError or ValueError if it cannot be had."""
    image = ImageOps.exif_transpose(_opened(source))
    if image.mode.startswith("I;16"):  # a plain conversion would clip 16-bit grey to white
        image = image.point(lambda value: value / 257)
    if has_void_alpha(image):
        image = image.convert("RGBA").convert("RGB")
        if image.getcolors(1):
            raise ValueError("it is wholly transparent, with no picture underneath")
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SyntaxError) as error:
        reason = "it is not an image file" if isinstance(error, UnidentifiedImageError) else error
        raise LockinError(
            f"The screenshot {path} cannot be read: {reason}. Restore it, or delete it and run the params file again."
        ) from None


def open_screenshot(path: Path) -> Image.Image:
    """`open_image` for one of a study's own files."""
    with _naming(path):
        return open_image(path)


def check_screenshot(path: Path) -> None:
    """Refuse a file that is cut short. A PNG's checksums tell without decoding it."""
    with _naming(path):
        image = _opened(path)
        if image.format == "PNG":
            image.verify()
        else:
            image.draft("L", (1, 1))
            image.load()


def _readable(source: Path | bytes) -> io.BytesIO:
    return io.BytesIO(source if isinstance(source, bytes) else source.read_bytes())


def png_bytes(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def with_palette(image: Image.Image, colours: int) -> bytes:
    """A palette PNG, about a third the size of a full-colour one."""
    # The method that covers the colour space keeps small accents, and k-means brings flat areas back to their colour.
    small = image.quantize(colours, Image.Quantize.MAXCOVERAGE, kmeans=100, dither=Image.Dither.NONE)
    buffer = io.BytesIO()
    small.save(buffer, "PNG", optimize=True)
    return buffer.getvalue()
