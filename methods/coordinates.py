"""Reads a stored result's coordinates: its times, and the size of the picture that it covers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from surgtwin.inputs.video.source import Size, Timeline
from surgtwin.methods.time_series import usual_step_s

if TYPE_CHECKING:
    import xarray as xr

Inputs = Mapping[str, "xr.Dataset"]
"""Results of stages, lazily, by the names that their reader knows them under."""

_ROWS_AT_ONCE = 8


def timeline_of(result: xr.Dataset) -> Timeline:
    """Return the times and the source frame numbers of a result's frames."""
    return Timeline(result["time_s"].to_numpy(), result["source_frame"].to_numpy())


def source_size(result: xr.Dataset) -> Size:
    """Return the size of the source picture that a result's grid covers.

    The grid's first and last pixels lie equally far inside it.
    """
    return Size(*(round(float(result[axis][0] + result[axis][-1]) + 1) for axis in ("x", "y")))


def content_fractions(result: xr.Dataset) -> np.ndarray:
    """Return a result's content boxes as (frames, 4) fractions, which hold for a picture of any scale.

    The edges are left, top, right and bottom.
    """
    return result["content_box"].to_numpy() / np.tile(source_size(result), 2)


def step_of(result: xr.Dataset) -> float | None:
    """Return the real time between a result's frames, or None if it has only one.

    It is longer than 1/fps for a sparse source.
    """
    return usual_step_s(result["time_s"].to_numpy())


def rows_of(array: xr.DataArray, start: int = 0) -> Iterator[np.ndarray]:
    """Yield an array's rows from `start` on. They are read a few at a time, which costs less than singly."""
    stored = array.variable
    for first in range(start, len(stored), _ROWS_AT_ONCE):
        yield from stored[first : first + _ROWS_AT_ONCE].to_numpy()
