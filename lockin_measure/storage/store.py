"""Measurements on disk: keyed records in immutable per-scene safetensors files. This is format 1.

A file is `<scene>.<hash>.safetensors`, where the hash is the first 16 hex digits of its SHA-256. Each field of its
records is stacked into a tensor named `<field>:<shape>`. The tensor `index` is zlib-compressed JSON: `format`, `rows`
(each tensor's keys, in order) and `plain` (the fields that are not arrays). `jobs/keys.py` makes a trial's key.

    logits, mass          float32: the options' logits and their share of the softmax; a row for each edited run
    state<layer>          float16, or a bfloat16's exact bits as uint16: the last token's output, or a span's
    prompt, reply, fault  text; an edit has a reply for each draw
    tokens                the length of the longest option, if that is above 1
    kl                    an edit's divergence from the reference
    toward, spans, heads  of a trace: the other run's logits, each span's tokens, each layer's number of heads
    weights, texts, spans of attention: float32 [heads, tokens], and each token's text and span
    ids, texts, logits    of the lens

Edits are defined from the rounded, stored states, so that they are the same on every path.
"""

import json
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from lockin_kit.errors import LockinError, tell
from lockin_kit.files import digest, write_atomic
from lockin_measure.arrays import Array

FORMAT = 1
Record = dict[str, Any]  # field: an array, or anything that JSON can spell


def check_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise LockinError(
            f"{path} is in store format {version}, and this release reads up to format {FORMAT}. "
            "Upgrade visual-lockin to open it; nothing was changed."
        )


def to_16_bits(state: Array, dtype: str) -> Array:
    """float16, or for a model that ran in bfloat16 its exact bits (NumPy has no such type)."""
    if dtype == "bfloat16":
        return (state.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    if not np.abs(state).max() <= np.finfo(np.float16).max:
        raise LockinError("This model's states overflow float16, so they cannot be stored. Set model.dtype: bfloat16.")
    return state.astype(np.float16)


def from_16_bits(stored: Array) -> Array:
    wide = (stored.astype(np.uint32) << 16).view(np.float32) if stored.dtype == np.uint16 else stored
    return wide.astype(np.float64)


def encode(records: dict[str, Record]) -> bytes:
    arrays: dict[str, dict[str, Array]] = defaultdict(dict)
    plain: dict[str, Record] = defaultdict(dict)
    for key, record in records.items():
        for field, value in record.items():
            if isinstance(value, np.ndarray):
                arrays[f"{field}:{'x'.join(map(str, value.shape))}"][key] = value
            else:
                plain[key][field] = value
    index = {"format": FORMAT, "rows": {name: list(rows) for name, rows in arrays.items()}, "plain": plain}
    tensors = {name: np.stack(list(rows.values())) for name, rows in arrays.items()}
    return safetensors.numpy.save(
        tensors | {"index": np.frombuffer(zlib.compress(json.dumps(index).encode()), np.uint8)}
    )


def decode(data: bytes, path: Path) -> dict[str, Record]:
    tensors = safetensors.numpy.load(data)
    index = json.loads(zlib.decompress(tensors["index"].tobytes()))
    check_format(index["format"], path)
    records: dict[str, Record] = defaultdict(dict, index["plain"])
    for name, keys in index["rows"].items():
        for key, value in zip(keys, tensors[name], strict=True):
            records[key][name.partition(":")[0]] = value
    return records


class Store:
    """A file is named by its content and never rewritten, so any number of processes may add to one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.records: dict[str, Record] = {}
        self._seen: set[Path] = set()
        self.refresh()

    def refresh(self) -> None:
        for path in sorted(set(self.folder.glob("[!.]*.safetensors")) - self._seen):
            self._seen.add(path)
            data = path.read_bytes()
            if path.name.endswith(f".{digest(data)}.safetensors"):
                self._merge(decode(data, path))
            else:
                tell(f"{path} is damaged. It is ignored, and what it held is measured again.")
                path.replace(path.with_suffix(".damaged"))

    def _merge(self, records: dict[str, Record]) -> None:
        for key, record in records.items():
            self.records[key] = record | self.records.get(key, {})

    def missing(self, key: str, fields: tuple[str, ...]) -> bool:
        return not self.records.get(key, {}).keys() >= set(fields)

    def put(self, name: str, records: dict[str, Record]) -> None:
        """Store the fields that are new. A stored value is never replaced."""
        new = {}
        for key, record in records.items():
            if fields := {field: value for field, value in record.items() if self.missing(key, (field,))}:
                new[key] = fields
        if new:
            data = encode(new)
            path = self.folder / f"{name}.{digest(data)}.safetensors"
            write_atomic(path, data)
            self._seen.add(path)
            self._merge(new)
