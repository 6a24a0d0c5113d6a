"""Depth Anything's disparity and tokens for the part of each frame that the endoscope sees."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from surgtwin.inputs.settings import ModelSettings, Name, Precision, Profile
from surgtwin.inputs.video.source import Size
from surgtwin.methods.coordinates import Inputs, content_fractions, source_size
from surgtwin.methods.imaging.colours import restored
from surgtwin.methods.imaging.content_box import window
from surgtwin.methods.time_series import spans, stack
from surgtwin.models import ModelError
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import GPU_BLOCK, Block, Cost, Stage, copied_coordinates
from surgtwin.stages.base.weights import Weights
from surgtwin.stages.frames import CONTENT_BOX, Frames
from surgtwin.storage_schema.arrays import GRID, TEXT, TIMELINE, Array, Values, labels

if TYPE_CHECKING:
    from surgtwin.models.depth import DepthAnything, DepthEstimate

_BLOCK = {"fast": 16, "reference": 8}  # Memory limits these: a block holds its pictures whole.

# Together these hold the twin to its 150 KB a frame, even if a map is noise.
_PIXELS = 427 * 240
_LEVELS = 512


class DepthSettings(ModelSettings):
    """Names the Depth Anything model, and the size of the images that it gets."""

    section = "depth"
    template = """
    model = "depth-anything/Depth-Anything-V2-Small-hf"
    profile = "fast"          # short side 224 px; or "reference": 518 px, as published
    # precision = "auto"
    """

    model: Name = "depth-anything/Depth-Anything-V2-Small-hf"
    profile: Profile = "fast"
    precision: Precision = "auto"


@dataclass(frozen=True)
class Depth(Stage):
    """Estimates the disparity of each frame with Depth Anything, and keeps its tokens."""

    weights: Weights
    profile: str
    precision: str

    name = "depth"
    uses_gpu = True
    version = 2
    reads = ("frames",)
    settings = DepthSettings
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
        settings = context.settings.of(DepthSettings)
        return cls(context.weights(settings), settings.profile, settings.precision)

    @classmethod
    def input_signature(cls, context: Context) -> dict[str, Any]:
        stage = cls.configure(context, "")
        own = {"[depth] model": stage.weights.digest, "[depth] profile": stage.profile}
        return Frames.input_signature(context) | own

    @classmethod
    def typical_cost(cls, context: Context) -> Cost:
        return Cost(0.2 if context.settings.of(DepthSettings).profile == "fast" else 2, 100e3)

    def recipe(self) -> dict[str, Any]:
        return {"weights": self.weights.digest, "profile": self.profile, "precision": self.precision}

    def header(self, inputs: Inputs) -> Values:
        frames = inputs["frames"]
        source = source_size(frames)
        bounds = {"bound": np.array(["min", "max"], TEXT)}
        return copied_coordinates(frames, "content_box", "edge") | _stored_size(source).grid(source) | bounds

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        from surgtwin.models.depth import DepthRequest

        frames, network = inputs["frames"], self._network
        boxes, shape = content_fractions(frames), _stored_size(source_size(frames))[::-1]
        length = GPU_BLOCK if network.placement.device.type == "cuda" else _BLOCK[self.profile]
        for span in spans(start, len(boxes), length):
            rows = slice(span.start, span.stop)
            disparity = np.zeros((len(span), *shape), np.float32)
            insides = [each[window(box, shape)] for each, box in zip(disparity, boxes[rows], strict=True)]
            contents = [
                (restored(rgb) if self.profile == "fast" else rgb)[window(box, rgb.shape)]
                for rgb, box in zip(frames["rgb"][rows].to_numpy(), boxes[rows], strict=True)
            ]
            estimates = network(
                [DepthRequest(rgb, inside.shape) for rgb, inside in zip(contents, insides, strict=True)]
            )
            values = stack(
                self._scale(estimate, inside) for estimate, inside in zip(estimates, insides, strict=True)
            )
            yield Block(values | {"disparity": disparity})

    def _scale(self, estimate: DepthEstimate, out: np.ndarray) -> Values:
        """Write the disparity to `out`, from 0 to 1, and return the frame's other arrays."""
        low, high = estimate.disparity.min(), estimate.disparity.max()
        if not np.isfinite(high - low):
            raise ModelError(f"{self.weights.name} gives values that are not finite. Check its weights.")
        if not np.isclose(low, high):
            out[:] = np.round((estimate.disparity - low) / (high - low) * _LEVELS) / _LEVELS
        return {
            "raw_range": np.array([low, high]),
            "encoder_token": estimate.encoder_token,
            "decoder_token": estimate.decoder_token,
        }

    def attributes(self) -> dict[str, str]:
        return self.weights.attributes()

    def provenance(self) -> dict[str, str]:
        return self._network.placement.describe()

    @property
    def _network(self) -> DepthAnything:
        return _load(self.weights, self.profile, self.precision)


def _stored_size(source: Size) -> Size:
    return source.scaled(math.sqrt(_PIXELS / math.prod(source)))


@lru_cache(maxsize=1)
def _load(weights: Weights, profile: str, precision: str) -> DepthAnything:
    from surgtwin.models.depth import SHORT_SIDE, DepthAnything
    from surgtwin.models.runtime.device import Placement

    return DepthAnything.load(weights.fetch(), SHORT_SIDE[profile], Placement.choose(precision))
