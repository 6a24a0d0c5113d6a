"""Declarations of arrays, and the check of values against them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

Values = Mapping[str, np.ndarray]

TEXT = np.dtypes.StringDType()
_FILE_BYTES = 4 * 2**20
_FILE_ROWS = 4096


@dataclass(frozen=True)
class Array:
    """Declares one array of a result: its name, dimensions, type, meaning and units."""

    name: str
    dims: tuple[str, ...]
    dtype: str
    """A NumPy type's name, or `str` for text of variable length."""
    description: str
    units: str = ""
    coordinate: bool = False
    pictures_per_file: int = 0
    """For pictures, which are compressed one by one and gathered in shards of this many."""

    @property
    def numpy_dtype(self) -> np.dtype:
        """Return the declared type as a NumPy dtype."""
        return TEXT if self.dtype == "str" else np.dtype(self.dtype)

    def rows_per_file(self, shape: Sequence[int]) -> int:
        """Return how many entries of the first dimension share a file."""
        if self.pictures_per_file:
            return self.pictures_per_file
        row_bytes = math.prod(shape[1:]) * self.numpy_dtype.itemsize
        return min(_FILE_ROWS, max(1, _FILE_BYTES // row_bytes))


def check(arrays: Sequence[Array], values: Values, sizes: Mapping[str, int]) -> dict[str, int]:
    """Raise unless `values` are exactly `arrays` and agree with `sizes`. Return every size now known."""
    if set(values) != (declared := {array.name for array in arrays}):
        raise ValueError(f"Got the arrays {sorted(values)}, but {sorted(declared)} are declared.")
    known = dict(sizes)
    for array in arrays:
        value = values[array.name]
        if value.dtype != array.numpy_dtype or value.ndim != len(array.dims):
            raise ValueError(
                f"{array.name} is {value.dtype} {value.shape}, but is declared {array.dtype} {array.dims}."
            )
        for dim, size in zip(array.dims, value.shape, strict=True):
            if known.setdefault(dim, size) != size:
                raise ValueError(f"{array.name} has {size} entries along {dim}, not {known[dim]}.")
    return known


def labels(name: str, description: str) -> Array:
    """Declare the coordinate that names the entries of a dimension."""
    return Array(name, (name,), "str", description, coordinate=True)


INSTANCE = labels("instance", "Anatomy or instrument")
TIMELINE = (
    Array("time_s", ("frame",), "float64", "Time of the picture", "s", coordinate=True),
    Array("source_frame", ("frame",), "int64", "Number of the picture in the recording", coordinate=True),
)
GRID = (
    Array("y", ("y",), "float64", "Row of the pixel's centre in the source picture", "px", coordinate=True),
    Array(
        "x", ("x",), "float64", "Column of the pixel's centre in the source picture", "px", coordinate=True
    ),
)
