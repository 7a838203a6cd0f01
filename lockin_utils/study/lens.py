"""The logit lens: the tokens that a direction or a state stands for."""

from typing import Any

import numpy as np
import pandas as pd

from lockin_kit.errors import LockinError
from lockin_kit.files import digest
from lockin_measure.arrays import Array
from lockin_measure.jobs.measurements import Measurements
from lockin_measure.model import as_array
from lockin_measure.storage.store import Record, to_16_bits
from lockin_utils.study.run import Run


def _key(measurements: Measurements, vector: Array, top: int) -> str:
    """Of the rounded vector, since two machines fit a direction alike only up to its last digits."""
    rounded = to_16_bits(vector, "bfloat16").tobytes()
    return digest([measurements.pinned_identity, measurements.model_info["dtype"], "lens", digest(rounded), top])


def _read(measurements: Measurements, vector: Array, top: int) -> Record:
    found = measurements.local.model.lens(vector, top)
    return {"ids": found.ids, "texts": found.tokens, "logits": found.logits}


def lens(run: Run, vectors: Any, top: int = 5) -> pd.DataFrame:
    """The `top` tokens of each vector, as the final norm and the output head read it.

    `vectors` is [d] or [n, d]. A row has the `vector`'s number, and a token's `rank`, `id`, `token` and `logit`.
    A direction has two ends: give its negative to read the other.
    """
    measurements = run.measurements
    measurements.require_weights()
    vectors, width = np.atleast_2d(as_array(vectors)).astype(np.float32), measurements.model_info["width"]
    if vectors.shape[1:] != (width,):
        raise LockinError(f"The lens takes vectors [{width}] or [n, {width}], not {list(vectors.shape)}.")
    if not np.isfinite(vectors).all():
        raise LockinError("A vector holds NaN or infinity, so the lens cannot read it.")
    if (top := int(top)) < 1:
        raise LockinError(f"`top` must be at least 1, not {top}.")
    keys = [_key(measurements, vector, top) for vector in vectors]
    if missing := {key: vector for key, vector in zip(keys, vectors, strict=True) if not measurements.record(key)}:
        measurements.put("lens", {key: _read(measurements, vector, top) for key, vector in missing.items()})
    rows = []
    for number, record in enumerate(map(measurements.record, keys)):
        tokens = zip(record["ids"], record["texts"], record["logits"].tolist(), strict=True)
        rows += [(number, rank, *token) for rank, token in enumerate(tokens, 1)]
    return pd.DataFrame(rows, columns=["vector", "rank", "id", "token", "logit"])
