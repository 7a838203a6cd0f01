"""A screenshot, in the forms that agents' code and logs hold it."""

import base64
import io
import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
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
SAMPLE, SAMPLE_STEP = (160, 90), 12  # at full HD, both take about one row of each line of text


@dataclass(frozen=True)
class Base64:
    """An image file's bytes, as an API's JSON holds them."""

    text: str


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


def source_of(given: Any, folders: Sequence[Path] = (Path(),)) -> Path | bytes | Image.Image:
    """A relative path is from the first of the `folders` that has such a file."""
    if isinstance(given, Base64):
        return base64.urlsafe_b64decode(given.text)  # it takes both alphabets, and Gemini's SDK saves this one
    if isinstance(given, Image.Image | bytes):
        return given
    if isinstance(given, np.ndarray):
        return Image.fromarray(given)
    if not isinstance(given, str | os.PathLike):
        raise ValueError("give a path, a PIL image, a file's bytes, a data URL or an array")
    text = os.fspath(given)
    if text.startswith("data:"):
        return source_of(Base64(text.partition(",")[2]))
    if text.startswith(("http://", "https://")):
        raise ValueError("nothing is downloaded, so give the image itself")
    name = url2pathname(urlsplit(text).path) if text.startswith("file:") else text.replace("\\", "/")
    paths = [folder / name for folder in folders]
    return next(filter(os.path.isfile, paths), paths[0])


def fingerprint(given: Any) -> int | None:
    """Tells screenshots apart without decoding them. Of an image in memory it takes a sample, to stay quick."""
    if isinstance(given, Image.Image):
        return hash(given.resize(SAMPLE, Image.Resampling.NEAREST).tobytes())
    if isinstance(given, np.ndarray):
        return hash(given[::SAMPLE_STEP, ::SAMPLE_STEP].tobytes())
    if given is None:
        return None
    return hash(given if isinstance(given, str | bytes | Base64) else str(given))


def is_file_outside(given: Any, allowed: Iterable[Path]) -> bool:
    """Whether the screenshot is a file in none of the folders `allowed`."""
    source = source_of(given)
    return isinstance(source, Path) and not any(is_inside(source, each) for each in allowed)


def screenshot_of(given: Any) -> Image.Image:
    try:
        source = source_of(given)
        is_ready = isinstance(source, Image.Image) and source.mode == "RGB" and not source.has_transparency_data
        return source if is_ready else open_image(source)  # type: ignore[return-value]
    except (OSError, ValueError, TypeError, SyntaxError) as error:
        name = str(given)[:60].partition("?")[0] if isinstance(given, str | os.PathLike) else type(given).__name__
        reason = "it is not an image" if isinstance(error, UnidentifiedImageError) else getattr(error, "strerror", None)
        raise LockinError(f"The screenshot ({name}) cannot be read: {reason or error}.") from None
