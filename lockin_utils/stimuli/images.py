"""Screenshots as a person would see them."""

import io
import warnings
from pathlib import Path

from PIL import Image, ImageOps

MAX_SIDE = 16_384
MAX_PIXELS = 80_000_000


def open_image(source: Path | bytes | Image.Image) -> Image.Image:
    """Upright RGB, with any transparency laid over white. Raises OSError or ValueError if it cannot be had."""
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        try:
            opened = source if isinstance(source, Image.Image) else Image.open(_readable(source))
        except Image.DecompressionBombError as error:
            raise ValueError(f"it is over the limit of {MAX_PIXELS:,} pixels") from error
    if max(opened.size) > MAX_SIDE or opened.width * opened.height > MAX_PIXELS:
        limit = f"{MAX_SIDE:,} px a side and {MAX_PIXELS:,} pixels"
        raise ValueError(f"at {opened.width}x{opened.height} it is over the limit of {limit}")
    image = ImageOps.exif_transpose(opened)
    if image.mode.startswith("I;16"):  # a plain conversion would clip 16-bit grey to white
        image = image.point(lambda value: value / 257)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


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
