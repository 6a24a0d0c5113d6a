"""Each mask in a few numbers, so that what comes later need not read the masks again."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from surgtwin.methods.coordinates import Inputs, rows_of
from surgtwin.methods.time_series import stacked_blocks
from surgtwin.stages.base.contract import Block, Stage, copied_coordinates
from surgtwin.storage_schema.arrays import INSTANCE, TIMELINE, Array, Values, labels

_BLOCK = 1024
_ROWS = 120
"""Masks are thinned out to about this height."""


@dataclass(frozen=True)
class Scene(Stage):
    """Measures each mask's area, its centre, and its distance to the first instance."""

    name = "scene"
    is_minor = True
    version = 1
    reads = ("masks",)
    arrays = (
        Array("area", ("frame", "instance"), "float32", "As a share of the picture"),
        Array("centre", ("frame", "instance", "axis"), "float32", "In fractions of the picture; or NaN"),
        Array(
            "distance", ("frame", "instance"), "float32", "To the first instance, in picture heights; or NaN"
        ),
        labels("axis", "x or y"),
        INSTANCE,
        *TIMELINE,
    )

    def header(self, inputs: Inputs) -> Values:
        return copied_coordinates(inputs["masks"], "instance", "axis")

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        mask = inputs["masks"]["mask"]
        thinned = slice(None, None, max(1, mask.sizes["y"] // _ROWS))
        rows = (describe(masks[:, thinned, thinned]) for masks in rows_of(mask, start))
        return map(Block, stacked_blocks(rows, _BLOCK))


def describe(masks: np.ndarray) -> dict[str, np.ndarray]:
    """Return the stage's arrays for the (instances, height, width) masks of one frame."""
    from scipy.spatial.distance import cdist

    count, height, width = masks.shape
    centre, distance = np.full((count, 2), np.nan, np.float32), np.full(count, np.nan, np.float32)
    anchor = _outline(masks[0])
    for instance in np.flatnonzero(masks.any((1, 2))):
        centre[instance] = (np.argwhere(masks[instance]).mean(0)[::-1] + 0.5) / (width, height)
        if instance and len(anchor):
            distance[instance] = cdist(_outline(masks[instance]), anchor).min() / height
    return {"area": masks.mean((1, 2), np.float32), "centre": centre, "distance": distance}


def _outline(mask: np.ndarray) -> np.ndarray:
    from scipy.ndimage import binary_erosion

    return np.argwhere(mask & ~binary_erosion(mask))
