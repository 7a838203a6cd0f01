"""A screenshot, in the forms that agents' code and logs hold it."""

import base64
import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import numpy as np
from PIL import Image, UnidentifiedImageError

from lockin_kit.errors import LockinError
from lockin_utils.stimuli.images import open_image


def _source(given: Any, folder: Path) -> Path | bytes | Image.Image:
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


def screenshot_of(given: Any, folder: Path = Path()) -> Image.Image:
    """A relative path starts from `folder`."""
    try:
        source = _source(given, folder)
        is_ready = isinstance(source, Image.Image) and source.mode == "RGB" and not source.has_transparency_data
        return source if is_ready else open_image(source)  # type: ignore[return-value]
    except (OSError, ValueError, TypeError, SyntaxError) as error:
        name = str(given)[:60].partition("?")[0] if isinstance(given, str | os.PathLike) else type(given).__name__
        reason = "it is not an image" if isinstance(error, UnidentifiedImageError) else getattr(error, "strerror", None)
        raise LockinError(f"The screenshot ({name}) cannot be read: {reason or error}.") from None
