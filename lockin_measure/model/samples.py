"""A sample of a model's weights, by which it is known again."""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np

from lockin_measure.arrays import Array

# The share of its length by which a row of a sample of weights may differ: about three times what rounding does to it.
# A GPU may multiply float32 as coarsely as float16.
ROUNDING = {"float32": 1e-3, "float16": 2e-3, "bfloat16": 1e-2}


@dataclass(frozen=True, eq=False)
class WeightSample:
    """A few sums of each layer's weights, as `weights.py` takes them."""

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
