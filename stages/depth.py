"""Depth Anything's disparity and tokens for the part of each frame that the endoscope sees."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from surgtwin.inputs.recording import Size
from surgtwin.models import ModelError
from surgtwin.models.content_box import window
from surgtwin.stages.context import Context
from surgtwin.stages.contract import Block, Inputs, Stage, carried, spans, stack
from surgtwin.stages.frames import CONTENT_BOX, content_fractions, source_size
from surgtwin.stages.weights import Weights
from surgtwin.storage_schema.arrays import GRID, TEXT, TIMELINE, Array, Values, labels

if TYPE_CHECKING:
    from surgtwin.models.depth_anything import DepthAnything

SHORT_SIDE = {"fast": 266, "reference": 518}
_BLOCK = {"fast": 32, "reference": 8}

# Together these hold a map to about a byte a pixel at worst, and the twin to its 150 KB a frame.
_PIXELS = 427 * 240
_LEVELS = 1024


@dataclass(frozen=True)
class Depth(Stage):
    weights: Weights
    profile: str
    precision: str

    name = "depth"
    version = 1
    reads = ("frames",)
    arrays = (
        Array(
            "disparity",
            ("frame", "y", "x"),
            "float32",
            "1 is nearest and 0 farthest in the content box; 0 outside it",
            pictures_per_file=64,
        ),
        Array("raw_range", ("frame", "bound"), "float32", "The model's own values that became 0 and 1"),
        Array("encoder_token", ("frame", "level", "encoder_feature"), "float32", "Mean of an encoder stage"),
        Array("decoder_token", ("frame", "level", "decoder_feature"), "float32", "Mean of a decoder map"),
        labels("bound", "End of the range"),
        *CONTENT_BOX,
        *TIMELINE,
        *GRID,
    )

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        return cls(context.weights("depth"), context.settings.depth.profile, context.settings.depth.precision)

    def recipe(self) -> dict[str, Any]:
        return {"weights": self.weights.digest, "profile": self.profile, "precision": self.precision}

    def header(self, inputs: Inputs) -> Values:
        frames = inputs["frames"]
        source = source_size(frames)
        bounds = {"bound": np.array(["min", "max"], TEXT)}
        return carried(frames, "content_box", "edge") | _stored_size(source).grid(source) | bounds

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        frames = inputs["frames"]
        boxes, size = content_fractions(frames), _stored_size(source_size(frames))
        for span in spans(start, len(boxes), _BLOCK[self.profile]):
            yield Block(
                stack(self._estimate(frames["rgb"][row].to_numpy(), boxes[row], size) for row in span)
            )

    def _estimate(self, rgb: np.ndarray, box: np.ndarray, size: Size) -> Values:
        disparity = np.zeros((size.height, size.width), np.float32)
        inside = disparity[window(box, disparity.shape)]
        estimate = self._network(rgb[window(box, rgb.shape)], inside.shape)
        low, high = estimate.disparity.min(), estimate.disparity.max()
        if not np.isfinite(high - low):
            raise ModelError(f"{self.weights.name} gives values that are not finite. Check its weights.")
        if not np.isclose(low, high):
            inside[:] = np.round((estimate.disparity - low) / (high - low) * _LEVELS) / _LEVELS
        return estimate._asdict() | {"disparity": disparity, "raw_range": np.array([low, high])}

    def attributes(self) -> dict[str, str]:
        return self.weights.attributes()

    def provenance(self) -> dict[str, str]:
        return self._network.placement.describe()

    @property
    def _network(self) -> DepthAnything:
        return _load(self.weights, SHORT_SIDE[self.profile], self.precision)


def _stored_size(source: Size) -> Size:
    return source.scaled(math.sqrt(_PIXELS / math.prod(source)))


@lru_cache(maxsize=1)
def _load(weights: Weights, short_side: int, precision: str) -> DepthAnything:
    from surgtwin.models.depth_anything import DepthAnything
    from surgtwin.models.device import Placement

    return DepthAnything.load(weights.folder(), short_side, Placement.choose(precision))
