"""SAM 2's mask, mask token and presence for each instance."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from surgtwin.models.sam2.profile import PROFILES
from surgtwin.stages.context import Context
from surgtwin.stages.contract import GPU_BLOCK, Block, Inputs, Stage, carried, spans, stack
from surgtwin.stages.frames import content_fractions, source_size
from surgtwin.stages.prompts import INSTANCE
from surgtwin.stages.script import Script
from surgtwin.stages.weights import Weights
from surgtwin.storage_schema.arrays import GRID, TEXT, TIMELINE, Array, Values, labels
from surgtwin.storage_schema.keys import fingerprint

if TYPE_CHECKING:
    from surgtwin.models.sam2.network import Sam2

_BLOCK = {"fast": 16, "reference": 2}

_WAYPOINT_S = 120
_WAYPOINT_BYTES_PER_S = 20_000


@dataclass(frozen=True)
class Masks(Stage):
    weights: Weights
    profile: str
    precision: str
    instances: tuple[str, ...]

    name = "masks"
    uses_gpu = True
    version = 3
    reads = ("frames", "prompts")
    arrays = (
        Array(
            "mask", ("frame", "instance", "y", "x"), "bool", "Its pixels; never shared", pictures_per_file=256
        ),
        Array("token", ("frame", "instance", "feature"), "float32", "SAM 2's mask token; zero if absent"),
        Array("present", ("frame", "instance"), "bool", "Whether it is tracked and in view"),
        Array(
            "score", ("frame", "instance"), "float32", "Probability of being in view; zero if not looked for"
        ),
        Array("overlap", ("frame", "instance"), "float32", "Largest IoU with another, before sharing out"),
        Array("prompted_by", ("frame", "instance"), "str", "user or prompter, where a track was started"),
        Array("proposed_at", ("frame", "instance", "axis"), "float32", "The prompter's point; or NaN", "px"),
        labels("axis", "x or y"),
        INSTANCE,
        *TIMELINE,
        *GRID,
    )

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        masks = context.settings.masks
        return cls(
            context.weights("masks"), masks.profile, masks.precision, context.settings.procedure.instances
        )

    def recipe(self) -> dict[str, Any]:
        return {
            "weights": self.weights.digest,
            "profile": self.profile,
            "precision": self.precision,
            "instances": list(self.instances),
        }

    def header(self, inputs: Inputs) -> Values:
        names = {"instance": np.array(self.instances, TEXT), "axis": np.array(["x", "y"], TEXT)}
        return carried(inputs["frames"], "y", "x") | names

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        from surgtwin.models.sam2.tracker import Tracker

        frames, script, network = inputs["frames"], Script(inputs["prompts"]), self.network
        time_s, size = frames["time_s"].to_numpy(), np.array(source_size(frames), np.float32)
        tracker, boxes = Tracker(network, len(self.instances), state), content_fractions(frames)
        length = GPU_BLOCK if network.placement.device.type == "cuda" else _BLOCK[self.profile]
        for span in spans(start, len(time_s), length):
            pictures = zip(span, frames["rgb"][span.start : span.stop].to_numpy(), strict=True)
            moments = [moment for row, rgb in pictures for moment in script.moments(row, rgb, boxes[row])]
            values = stack(scene._asdict() for scene in tracker.track(moments))
            values["proposed_at"] *= size
            origins = [
                np.array([script.by_user(row) for row in span]),
                np.isfinite(values["proposed_at"][..., 0]),
            ]
            values["prompted_by"] = np.select(origins, ["user", "prompter"], "").astype(TEXT)
            state = tracker.state()
            yield Block(values, state, _is_waypoint(time_s, span, state))

    def past(self, inputs: Inputs, row: int) -> str:
        prompts = Script(inputs["prompts"]).past(row)
        return fingerprint([self.version, self.recipe(), inputs["frames"].attrs["key"], prompts])

    def attributes(self) -> dict[str, str]:
        return self.weights.attributes()

    def provenance(self) -> dict[str, str]:
        return self.network.placement.describe()

    @property
    def network(self) -> Sam2:
        return _load(self.weights, self.profile, self.precision)


def _is_waypoint(time_s: np.ndarray, span: range, state: Values) -> bool:
    """Every two minutes of video; or as many times that as keeps a large state within its share of disk."""
    size = sum(value.nbytes for value in state.values())
    spacing_s = _WAYPOINT_S * math.ceil(size / (_WAYPOINT_S * _WAYPOINT_BYTES_PER_S))
    return span.stop < len(time_s) and time_s[span.stop] // spacing_s > time_s[span.start] // spacing_s


@lru_cache(maxsize=1)
def _load(weights: Weights, profile: str, precision: str) -> Sam2:
    from surgtwin.models.device import Placement
    from surgtwin.models.sam2.network import Sam2

    placement = Placement.choose(precision, allow_int8=profile == "fast")
    return Sam2.load(weights.fetch(), PROFILES[profile], placement)
