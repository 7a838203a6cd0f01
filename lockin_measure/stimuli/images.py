"""Screenshots as a person would see them."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from lockin_kit.errors import LockinError
from lockin_kit.files import is_inside
from lockin_kit.screenshots import open_image, undecoded


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SyntaxError) as error:
        reason = "it is not an image file" if isinstance(error, UnidentifiedImageError) else error
        raise LockinError(
            f"The screenshot {path} cannot be read: {reason}. Restore it, or delete it and run the params file again."
        ) from None


def open_screenshot(folder: Path, name: str) -> Image.Image:
    """One of a study's own. Its tables may come from anyone, so they cannot name a file elsewhere."""
    with _naming(folder / name):
        if not any(is_inside(folder / name, folder / part) for part in ("scenes", "episodes")):
            raise ValueError("it is not among the study's own")
        return open_image(folder / name)


def check_screenshot(path: Path) -> None:
    """Refuse a file that is cut short. A PNG's checksums tell without decoding it."""
    with _naming(path):
        image = undecoded(path)
        if image.format == "PNG":
            image.verify()
        else:
            image.draft("L", (1, 1))
            image.load()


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
