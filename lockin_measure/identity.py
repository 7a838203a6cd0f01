"""Whether two models are the same, which their content decides and never their names.

A folder is known by its files, a repository of the Hub by its commit, and a model in memory by its weights.
That *identity* is part of every key. `recognition.py` tells whether a model that a caller has loaded is a study's.
"""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from lockin_kit.errors import LockinError
from lockin_kit.files import digest, file_digest, write_atomic
from lockin_measure.arrays import Array
from lockin_measure.model import ADAPTER_CONFIG, Loaded, base_of
from lockin_measure.params import ModelParams

IN_MEMORY = "in-memory-"  # begins the name of a model that the user loaded
# Every other setting of a model is part of its identity, also one that is added later.
NOT_KEYED = {
    "dtype": "keyed as it was resolved, from the model's info",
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
    """Whether the params name the checkpoint and the adapter of that identity, whatever its other settings."""
    found = model_identity(params)
    if found.get("adapter") != identity.get("adapter"):
        return False
    if found["name"] == identity["name"]:
        return True
    return Path(params.name).is_dir() and sampled_fingerprint(Path(params.name)) == identity["name"]


def identity_in_memory(params: ModelParams, loaded: Loaded) -> dict[str, Any]:
    from lockin_measure.model import weights_digest  # torch takes seconds to import

    model, processor = loaded
    if not hasattr(model, "get_decoder"):
        raise LockinError(
            f"`model` must be a loaded transformers model, not {type(model).__name__}. A name goes in the params."
        )
    prompting = [processor.to_json_string(), processor.chat_template] if hasattr(processor, "to_json_string") else None
    identity = model_identity(params)
    return identity | {"name": IN_MEMORY + digest([weights_digest(model), prompting or identity["name"]])}


class WeightWatch:
    """The caller may train a model in memory after its identity was taken. A sample tells quickly if it may have."""

    def __init__(self, params: ModelParams, loaded: Loaded, identity: dict[str, Any]) -> None:
        self._params, self._loaded, self._name = params, loaded, identity["name"]
        self._rows = self._sample()

    def _sample(self) -> Array:
        from lockin_measure.model import sample_weights

        model, _ = self._loaded
        return sample_weights(model).rows

    def require_unchanged(self) -> None:
        if np.array_equal(rows := self._sample(), self._rows):
            return
        if identity_in_memory(self._params, self._loaded)["name"] != self._name:
            raise LockinError("The model's weights have changed since this run was opened. Call `open_run` again.")
        self._rows = rows  # it has only moved to another device
