"""The name of a NumPy array in annotations. Docstrings give the shapes."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
