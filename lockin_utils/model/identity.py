"""Whether two models are the same, which their content decides and never their names.

A folder is known by its files, a repository of the Hub by its commit, and a model in memory by its weights.
"""

import base64
import contextlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from lockin_kit.errors import LockinError
from lockin_kit.files import digest, file_digest, write_atomic
from lockin_utils.arrays import Array
from lockin_utils.params import ModelParams

IN_MEMORY = "in-memory-"  # begins the name of a model that the user loaded
ADAPTER_CONFIG = "adapter_config.json"
# Every other setting of a model is part of its identity, also one that is added later.
NOT_KEYED = {
    "dtype": "keyed as it was resolved, from the model's card",
    "device": "it changes rounding at most",
    "device_map": "it changes rounding at most",
    "token_budget": "it changes rounding at most",
    "concurrency": "it changes the pace alone",
    "timeout": "a request that runs out of time is asked again",
    "trust_remote_code": "the code is part of the revision",
}
FIRST_SUFFIXES = {".json", ".jinja", ".py", ".model", ".safetensors", ".bin"}
SUFFIXES = FIRST_SUFFIXES | {".txt", ".tiktoken", ".gguf"}
REMEMBER_ABOVE = 50_000_000  # bytes
# The share of its length by which a row of a sample of weights may differ: about three times what rounding does to it.
# A GPU may multiply float32 as coarsely as float16.
ROUNDING = {"float32": 1e-3, "float16": 2e-3, "bfloat16": 1e-2}


def _remembered_digest(path: Path) -> str:
    """Hashing 16 GB takes a while, so a large file's digest is kept until the file is touched."""
    status = path.stat()
    if status.st_size <= REMEMBER_ABOVE:
        return file_digest(path)
    stamp = digest([str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    memo = user_cache_path("visual-lockin") / stamp
    if memo.exists():
        return memo.read_text()
    found = file_digest(path)
    with contextlib.suppress(LockinError):  # a home that cannot be written to only costs time
        write_atomic(memo, found)
    return found


def _files(folder: Path) -> list[Path]:
    files = []
    for path in sorted(folder.glob("[!.]*")):
        if not path.is_dir():
            files += [path] if path.suffix in SUFFIXES else []
        elif not (path / "scenes/request.json").exists():  # a study that is kept beside its model
            files += _files(path)
    return files


def fingerprint(folder: Path) -> str:
    """Every byte of a checkpoint's weights, settings and code, in its subfolders too."""
    return digest([[path.relative_to(folder).as_posix(), _remembered_digest(path)] for path in _files(folder)])


def sampled_fingerprint(folder: Path) -> str | None:
    """Release 0.1's name for a checkpoint: 1,024 spots of each file. None where that release lost an adapter."""
    if (folder / ADAPTER_CONFIG).exists():
        return None
    parts = []
    for path in sorted(folder.iterdir()):
        size = path.stat().st_size
        if path.suffix not in FIRST_SUFFIXES or not size:
            continue
        samples = []
        with path.open("rb") as file:
            for spot in range(0, size, max(size // 1024, 4096)):
                file.seek(spot)
                samples.append(file.read(4096))
        parts.append([path.name, size, digest(b"".join(samples))])
    return digest(parts)


def base_of(adapter_config: Path) -> str:
    """The model that an adapter was trained on. A relative path starts from the adapter's folder, or beside it."""
    try:
        name = json.loads(adapter_config.read_bytes())["base_model_name_or_path"]
    except (ValueError, LookupError, TypeError):
        name = None
    if not name:
        raise LockinError(
            f"{adapter_config} names no base model. Give the base as model.name, and this as model.adapter."
        )
    folders = (adapter_config.parent / name, adapter_config.parent.parent / name)
    return next((str(folder.resolve()) for folder in folders if folder.is_dir()), str(name))


def model_identity(params: ModelParams) -> dict[str, Any]:
    """Defaults are left out, so that a new setting does not change old keys."""
    identity = params.model_dump(exclude=set(NOT_KEYED), exclude_defaults=True)
    for key in ("name", "adapter"):
        if key in identity and not params.endpoint and Path(identity[key]).is_dir():
            identity[key] = fingerprint(Path(identity[key]))
    folder = Path(params.name)
    if (folder / ADAPTER_CONFIG).exists() and not (folder / "config.json").exists():
        base = Path(base_of(folder / ADAPTER_CONFIG))
        if base.is_absolute() and base.is_dir():
            identity["name"] = digest([identity["name"], fingerprint(base)])
    return identity


def is_same_model(params: ModelParams, identity: dict[str, Any]) -> bool:
    found = model_identity(params)
    if found.get("adapter") != identity.get("adapter"):
        return False
    if found["name"] == identity["name"]:
        return True
    return Path(params.name).is_dir() and sampled_fingerprint(Path(params.name)) == identity["name"]


@dataclass(frozen=True, eq=False)
class WeightSample:
    """A few sums of each layer's weights, as `weight_samples.py` takes them."""

    rows: Array  # [layers and other weights, sums], float32
    dtype: str
    quantisation: str

    def as_json(self) -> dict[str, Any]:
        rows = base64.b64encode(self.rows.astype("<f4").tobytes()).decode()
        return {"rows": rows, "sums": self.rows.shape[1], "dtype": self.dtype, "quantisation": self.quantisation}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "WeightSample":
        rows = np.frombuffer(base64.b64decode(content["rows"]), "<f4").reshape(-1, content["sums"])
        return cls(rows, content["dtype"], content["quantisation"])

    def agrees_with(self, other: "WeightSample") -> bool:
        """Whether each row of either has its like in the other, up to the rounding of the coarser dtype."""
        rounding = max(ROUNDING.get(sample.dtype, ROUNDING["float32"]) for sample in (self, other))
        distances = np.array([np.linalg.norm(other.rows - row, axis=1) for row in self.rows])
        are_alike = distances <= rounding * np.linalg.norm(other.rows, axis=1)
        return bool(are_alike.any(axis=0).all() and are_alike.any(axis=1).all())
