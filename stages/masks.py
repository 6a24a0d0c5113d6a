"""SAM 2's mask, mask token and presence for each instance."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from surgtwin.stages.context import Context
from surgtwin.stages.contract import Block, Inputs, Stage, carried, spans, stack
from surgtwin.stages.prompts import stored_prompts
from surgtwin.stages.weights import Weights
from surgtwin.storage_schema.arrays import GRID, TEXT, TIMELINE, Array, Values, labels

if TYPE_CHECKING:
    from surgtwin.models.sam2.network import Sam2

SIDE = {"fast": 512, "reference": 1024}
_BLOCK = {"fast": 12, "reference": 2}
_CUDA_BLOCK = 64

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
        Array("score", ("frame", "instance"), "float32", "Probability of being in view; zero if not tracked"),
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

        frames, marked = inputs["frames"], inputs["prompts"]
        sampled = frames["source_frame"].to_numpy()
        on_sample, before_sample = {}, defaultdict(list)
        numbers = marked["picture_source_frame"].to_numpy()
        for picture, (number, named) in enumerate(zip(numbers, stored_prompts(marked), strict=True)):
            prompts = {self.instances.index(name): prompt for name, prompt in named.items()}
            row = int(np.searchsorted(sampled, number))
            if number in sampled[row : row + 1]:
                on_sample[row] = prompts
            else:
                before_sample[row].append((picture, prompts))

        network = self._network
        tracker = Tracker(network, len(self.instances), state)
        length = _CUDA_BLOCK if network.placement.device.type == "cuda" else _BLOCK[self.profile]
        for span in spans(start, len(sampled), length):
            scenes = []
            for row, rgb in zip(span, frames["rgb"][span.start : span.stop].to_numpy(), strict=True):
                for picture, prompts in before_sample[row]:
                    tracker.prompt_between(marked["rgb"][picture].to_numpy(), prompts)
                scenes.append(tracker.step(rgb, on_sample.get(row, {}))._asdict())
            yield Block(stack(scenes), tracker.state())

    def attributes(self) -> dict[str, str]:
        return self.weights.attributes()

    def provenance(self) -> dict[str, str]:
        return self._network.placement.describe()

    @property
    def _network(self) -> Sam2:
        return _load(self.weights, SIDE[self.profile], self.precision)


@lru_cache(maxsize=1)
def _load(weights: Weights, side: int, precision: str) -> Sam2:
    from surgtwin.models.device import Placement
    from surgtwin.models.sam2.network import Sam2

    return Sam2.load(weights.folder(), side, Placement.choose(precision))
