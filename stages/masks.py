"""SAM 2's mask, mask token and presence for each instance."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from surgtwin.models.sam2.profile import PROFILES
from surgtwin.models.sam2.prompt import Moment
from surgtwin.stages.context import Context
from surgtwin.stages.contract import GPU_BLOCK, Block, Inputs, Stage, carried, spans, stack
from surgtwin.stages.prompts import stored_prompts
from surgtwin.stages.weights import Weights
from surgtwin.storage_schema.arrays import GRID, TEXT, TIMELINE, Array, Values, labels

if TYPE_CHECKING:
    from surgtwin.models.sam2.network import Sam2

_BLOCK = {"fast": 16, "reference": 2}

INSTANCE = labels("instance", "Anatomy or instrument")


@dataclass(frozen=True)
class Masks(Stage):
    weights: Weights
    profile: str
    precision: str
    instances: tuple[str, ...]

    name = "masks"
    version = 1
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
        return carried(inputs["frames"], "y", "x") | {"instance": np.array(self.instances, TEXT)}

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        from surgtwin.models.sam2.tracker import Tracker

        frames, marked, network = inputs["frames"], inputs["prompts"], self._network
        time_s, marked_s = frames["time_s"].to_numpy(), marked["picture_time_s"].to_numpy()
        on_frame, before_frame = {}, defaultdict(list)
        for picture, named in enumerate(stored_prompts(marked)):
            prompts = {self.instances.index(name): prompt for name, prompt in named.items()}
            row = int(np.searchsorted(time_s, marked_s[picture]))
            if marked_s[picture] in time_s[row : row + 1]:
                on_frame[row] = prompts
            else:
                before_frame[row].append((picture, prompts))

        tracker = Tracker(network, len(self.instances), state)
        length = GPU_BLOCK if network.placement.device.type == "cuda" else _BLOCK[self.profile]
        for span in spans(start, len(time_s), length):
            moments = []
            for row, rgb in zip(span, frames["rgb"][span.start : span.stop].to_numpy(), strict=True):
                for picture, prompts in before_frame[row]:
                    moments.append(
                        Moment(marked["rgb"][picture].to_numpy(), marked_s[picture], prompts, is_frame=False)
                    )
                moments.append(Moment(rgb, time_s[row], on_frame.get(row, {})))
            yield Block(stack(scene._asdict() for scene in tracker.track(moments)), tracker.state())

    def attributes(self) -> dict[str, str]:
        return self.weights.attributes()

    def provenance(self) -> dict[str, str]:
        return self._network.placement.describe()

    @property
    def _network(self) -> Sam2:
        return _load(self.weights, self.profile, self.precision)


@lru_cache(maxsize=1)
def _load(weights: Weights, profile: str, precision: str) -> Sam2:
    from surgtwin.models.device import Placement
    from surgtwin.models.sam2.network import Sam2

    placement = Placement.choose(precision, allow_int8=profile == "fast")
    return Sam2.load(weights.fetch(), PROFILES[profile], placement)
