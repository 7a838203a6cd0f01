"""Screenshots' features on disk, so that a later phase or a later adapter does not encode them again."""

import io
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from lockin_kit.errors import LockinError
from lockin_kit.files import digest, write_atomic
from lockin_utils.model.features import Features


def save_tensors(path: Path, content: Any) -> None:
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_atomic(path, buffer.getvalue())


def load_tensors(path: Path, device: torch.device) -> Any:
    try:
        return torch.load(path, map_location=device, weights_only=True)
    except Exception:  # torch has no one error for a file that is cut short
        raise LockinError(f"{path} is damaged. Delete it, and run the command again.") from None


def name_of(image: Image.Image) -> str:
    return digest([image.size, digest(image.tobytes())])


def put(folder: Path, name: str, features: Features) -> None:
    save_tensors(folder / f"{name}.pt", features)


def take(folder: Path | None, name: str, device: torch.device) -> Features:
    """Empty if they are not there."""
    path = folder / f"{name}.pt" if folder else None
    return dict(load_tensors(path, device)) if path and path.exists() else {}
