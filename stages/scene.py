"""Each mask in a few numbers, so that what comes later need not read the masks again."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from surgtwin.stages.context import Context
from surgtwin.stages.contract import Block, Inputs, Stage, carried, spans, stack
from surgtwin.stages.prompts import INSTANCE
from surgtwin.storage_schema.arrays import TIMELINE, Array, Values, labels

_BLOCK = 1024
_ROWS = 120
"""Masks are thinned out to about this height."""


@dataclass(frozen=True)
class Scene(Stage):
    name = "scene"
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

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        return cls()

    def recipe(self) -> dict[str, Any]:
        return {}

    def header(self, inputs: Inputs) -> Values:
        return carried(inputs["masks"], "instance", "axis")

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        mask = inputs["masks"]["mask"]
        thinned = slice(None, None, max(1, mask.sizes["y"] // _ROWS))
        for span in spans(start, len(mask), _BLOCK):
            yield Block(stack(describe(mask[row].to_numpy()[:, thinned, thinned]) for row in span))


def describe(masks: np.ndarray) -> dict[str, np.ndarray]:
    count, height, width = masks.shape
    centre, distance = np.full((count, 2), np.nan, np.float32), np.full(count, np.nan, np.float32)
    anchor = _outline(masks[0])
    for instance in np.flatnonzero(masks.any((1, 2))):
        centre[instance] = (np.argwhere(masks[instance]).mean(0)[::-1] + 0.5) / (width, height)
        if instance and len(anchor):
            distance[instance] = np.abs(_outline(masks[instance])[:, None] - anchor).min() / height
    return {"area": masks.mean((1, 2), np.float32), "centre": centre, "distance": distance}


def _outline(mask: np.ndarray) -> np.ndarray:
    """Its pixels, as complex numbers."""
    inner = np.zeros_like(mask)
    inner[1:-1, 1:-1] = mask[:-2, 1:-1] & mask[2:, 1:-1] & mask[1:-1, :-2] & mask[1:-1, 2:]
    return (np.argwhere(mask & ~inner) @ [1j, 1]).astype(np.complex64)
