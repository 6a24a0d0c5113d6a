"""Where each instance lies in depth: the twin's two halves, laid over each other."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from surgtwin.methods.coordinates import Inputs, rows_of
from surgtwin.methods.time_series import stacked_blocks
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Block, Stage, copied_coordinates
from surgtwin.storage_schema.arrays import INSTANCE, TIMELINE, Array, Values

_BLOCK = 1024
_POINTS = 96
"""Along each side of the grid on which the two are compared."""


@dataclass(frozen=True)
class Relief(Stage):
    """Averages the disparity within each instance's mask."""

    name = "relief"
    is_minor = True
    version = 1
    reads = ("masks", "depth")
    arrays = (
        Array("disparity", ("frame", "instance"), "float32", "The mean within its mask; or NaN"),
        INSTANCE,
        *TIMELINE,
    )

    @classmethod
    def applies(cls, context: Context) -> bool:
        return False  # It comes with the models that read it.

    def header(self, inputs: Inputs) -> Values:
        return copied_coordinates(inputs["masks"], "instance")

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        means = map(
            mean_within, rows_of(inputs["masks"]["mask"], start), rows_of(inputs["depth"]["disparity"], start)
        )
        return map(Block, stacked_blocks(({"disparity": each} for each in means), _BLOCK))


def mean_within(masks: np.ndarray, disparity: np.ndarray) -> np.ndarray:
    """Return the mean disparity within each of the (instances, height, width) masks; NaN for an empty one.

    The masks and the disparity cover the same image, at any sizes, and are sampled on one coarse grid.
    """
    inside = _on_grid(masks)
    with np.errstate(invalid="ignore"):
        return (inside * _on_grid(disparity)).sum((1, 2)) / inside.sum((1, 2), np.float32)


def _on_grid(pictures: np.ndarray) -> np.ndarray:
    rows, columns = (
        ((np.arange(_POINTS) + 0.5) * side / _POINTS).astype(int) for side in pictures.shape[-2:]
    )
    return pictures[..., rows[:, None], columns]
