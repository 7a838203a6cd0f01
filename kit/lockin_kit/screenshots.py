"""A screenshot, in the forms that agents' code and logs hold it."""

import base64
import io
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from lockin_kit.errors import LockinError
from lockin_kit.files import is_inside

MAX_SIDE = 16_384
MAX_PIXELS = 80_000_000


def undecoded(source: Path | bytes | Image.Image) -> Image.Image:
    """Only its header is read, and refused if it is too large."""
    data = source.read_bytes() if isinstance(source, Path) else source
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        try:
            opened = data if isinstance(data, Image.Image) else Image.open(io.BytesIO(data))
        except Image.DecompressionBombError as error:
            raise ValueError(f"it is over the limit of {MAX_PIXELS:,} pixels") from error
    if max(opened.size) > MAX_SIDE or opened.width * opened.height > MAX_PIXELS:
        limit = f"{MAX_SIDE:,} px a side and {MAX_PIXELS:,} pixels"
        raise ValueError(f"at {opened.width}x{opened.height} it is over the limit of {limit}")
    return opened


def has_void_alpha(source: bytes | Image.Image) -> bool:
    """Whether every pixel claims to be invisible. Screen grabbers that never fill in the alpha channel save that."""
    image = undecoded(source)
    return image.has_transparency_data and image.convert("RGBA").getchannel("A").getbbox() is None


def open_image(source: Path | bytes | Image.Image) -> Image.Image:
    """Upright RGB, with any transparency laid over white. Raises OSError or ValueError if it cannot be had."""
    image = ImageOps.exif_transpose(undecoded(source))
    if image.mode.startswith("I;16"):  # a plain conversion would clip 16-bit grey to white
        image = image.point(lambda value: value / 257)
    if has_void_alpha(image):
        image = image.convert("RGBA").convert("RGB")
        if image.getcolors(1):
            raise ValueError("it is wholly transparent, with no picture underneath")
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def source_of(given: Any, folder: Path = Path()) -> Path | bytes | Image.Image:
    if isinstance(given, Image.Image | bytes):
        return given
    if isinstance(given, np.ndarray):
        return Image.fromarray(given)
    if not isinstance(given, str | os.PathLike):
        raise ValueError("give a path, a PIL image, a file's bytes, a data URL or an array")
    text = os.fspath(given)
    if text.startswith("data:"):
        return base64.b64decode(text.partition(",")[2])
    if text.startswith(("http://", "https://")):
        raise ValueError("nothing is downloaded, so give the image itself")
    return folder / (url2pathname(urlsplit(text).path) if text.startswith("file:") else text.replace("\\", "/"))


def is_file_outside(given: Any, allowed: Iterable[Path]) -> bool:
    """Whether the screenshot is a file in none of the folders `allowed`."""
    source = source_of(given)
    return isinstance(source, Path) and not any(is_inside(source, each) for each in allowed)


def upright_size(source: Path | bytes | Image.Image) -> tuple[int, int]:
    """A PNG's checksums show without decoding it whether it is cut short. Raises as `open_image` does."""
    image = undecoded(source)
    if image.format != "PNG" or "exif" in image.info:
        return open_image(source).size
    image.verify()
    return image.size


def screenshot_of(given: Any) -> Image.Image:
    try:
        source = source_of(given)
        is_ready = isinstance(source, Image.Image) and source.mode == "RGB" and not source.has_transparency_data
        return source if is_ready else open_image(source)  # type: ignore[return-value]
    except (OSError, ValueError, TypeError, SyntaxError) as error:
        name = str(given)[:60].partition("?")[0] if isinstance(given, str | os.PathLike) else type(given).__name__
        reason = "it is not an image" if isinstance(error, UnidentifiedImageError) else getattr(error, "strerror", None)
        raise LockinError(f"The screenshot ({name}) cannot be read: {reason or error}.") from None
