"""Depth Anything's disparity and tokens for the part of each frame that the endoscope sees."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.settings import ModelSettings, Name, Precision, Profile
from surgtwin.inputs.video.source import Size
from surgtwin.methods.coordinates import Inputs, content_fractions, source_size
from surgtwin.methods.imaging.colours import restored
from surgtwin.methods.imaging.content_box import window
from surgtwin.methods.time_series import stacked_blocks
from surgtwin.models import ModelError
from surgtwin.stages.base import Waiting
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Block, Cost, Stage, copied_coordinates
from surgtwin.stages.base.weights import Weights
from surgtwin.stages.frames import CONTENT_BOX, Frames
from surgtwin.storage_schema.arrays import GRID, TEXT, TIMELINE, Array, Values, labels

if TYPE_CHECKING:
    from surgtwin.models.depth import DepthAnything, DepthEstimate


class DepthProfile(NamedTuple):
    """Says how large the network's image is, and how finely its disparity is computed and kept."""

    short_side: int
    stride: int
    pixels: int
    levels: int
    block: int


DEPTH_PROFILES = {
    "reference": DepthProfile(518, stride=1, pixels=427 * 240, levels=512, block=8),
    # The network sees 16 rows of patches, so finer pixels would only fill the disk.
    "fast": DepthProfile(224, stride=2, pixels=192 * 108, levels=256, block=128),
}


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
    version = 3
    alike_versions = (2,)
    reads = ("frames",)
    settings = DepthSettings
    arrays = (
        Array(
            "disparity",
            ("frame", "y", "x"),
            "float32",
            "1 is nearest and 0 farthest in the content box; 0 outside it",
            pictures_per_file=512,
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
        try:
            return cls(context.weights(settings), settings.profile, settings.precision)
        except ModelError as error:
            if _can_be_spared(context):
                raise Waiting(
                    f"The twin has no depth, which the bundle's model does not read. {error}"
                ) from None
            raise

    @classmethod
    def input_signature(cls, context: Context) -> dict[str, Any]:
        stage = cls.configure(context, "")
        own = {"[depth] model": stage.weights.digest, "[depth] profile": stage.profile}
        return Frames.input_signature(context) | own

    @classmethod
    def typical_cost(cls, context: Context) -> Cost:
        return Cost(0.1, 20e3) if context.settings.of(DepthSettings).profile == "fast" else Cost(2, 100e3)

    def recipe(self) -> dict[str, Any]:
        return {"weights": self.weights.digest, "profile": self.profile, "precision": self.precision}

    def header(self, inputs: Inputs) -> Values:
        frames = inputs["frames"]
        source = source_size(frames)
        bounds = {"bound": np.array(["min", "max"], TEXT)}
        return (
            copied_coordinates(frames, "content_box", "edge")
            | self._stored_size(source).grid(source)
            | bounds
        )

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        from surgtwin.models.depth import DepthRequest

        frames, network = inputs["frames"], self._network
        rgb, boxes = frames["rgb"].variable, content_fractions(frames)
        shape = self._stored_size(source_size(frames))[::-1]

        def estimate(rows: list[int]) -> Iterator[Values]:
            disparity = np.zeros((len(rows), *shape), np.float32)
            insides = [each[window(box, shape)] for each, box in zip(disparity, boxes[rows], strict=True)]
            requests = [
                DepthRequest(self._colours(each)[window(box, each.shape)], inside.shape)
                for each, box, inside in zip(
                    rgb[rows[0] : rows[-1] + 1].to_numpy(), boxes[rows], insides, strict=True
                )
            ]
            for estimate, inside, whole in zip(network(requests), insides, disparity, strict=True):
                yield self._scale(estimate, inside) | {"disparity": whole}

        length = DEPTH_PROFILES[self.profile].block
        return map(Block, stacked_blocks(network.batches.ahead(estimate, range(start, len(boxes))), length))

    def _colours(self, rgb: np.ndarray) -> np.ndarray:
        return restored(rgb) if self.profile == "fast" else rgb

    def _stored_size(self, source: Size) -> Size:
        return source.scaled(math.sqrt(DEPTH_PROFILES[self.profile].pixels / math.prod(source)))

    def _scale(self, estimate: DepthEstimate, out: np.ndarray) -> dict[str, np.ndarray]:
        """Write the disparity to `out`, from 0 to 1, and return the frame's other arrays."""
        low, high = estimate.disparity.min(), estimate.disparity.max()
        levels = DEPTH_PROFILES[self.profile].levels
        if not np.isfinite(high - low):
            raise ModelError(f"{self.weights.name} gives values that are not finite. Check its weights.")
        if not np.isclose(low, high):
            out[:] = np.round((estimate.disparity - low) / (high - low) * levels) / levels
        return {
            "raw_range": np.array([low, high]),
            "encoder_token": _as_bfloat16(estimate.encoder_token),
            "decoder_token": _as_bfloat16(estimate.decoder_token),
        }

    def attributes(self) -> dict[str, str]:
        return self.weights.attributes()

    def provenance(self) -> dict[str, str]:
        return self._network.placement.describe()

    @property
    def _network(self) -> DepthAnything:
        return _load(self.weights, self.profile, self.precision)


def _can_be_spared(context: Context) -> bool:
    """Say whether the study runs on a bundle that needs no depth. A hospital may not reach the hub for it."""
    with suppress(Waiting, InputError):  # The phase stage reports these.
        return bool(context.card.bundle) and Depth.name not in context.card.reads
    return False


def _as_bfloat16(token: np.ndarray) -> np.ndarray:
    """Round a token to the precision of bfloat16, so that it compresses to half the size."""
    mantissa, exponent = np.frexp(token)
    return np.ldexp(np.round(mantissa * 256) / 256, exponent)


@lru_cache(maxsize=1)
def _load(weights: Weights, profile: str, precision: str) -> DepthAnything:
    from surgtwin.models.depth import DepthAnything
    from surgtwin.models.runtime.device import Placement

    short_side, stride, *_ = DEPTH_PROFILES[profile]
    placement = Placement.choose(precision, allow_int8=profile == "fast")
    return DepthAnything.load(weights.fetch(), short_side, placement, stride)
