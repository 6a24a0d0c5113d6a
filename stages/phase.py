"""The trained model's phase for each frame, and what each of its neurons had to do with it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.text import shown
from surgtwin.models import ModelError, surgx
from surgtwin.models.architecture import Architecture, TwinShape
from surgtwin.stages.context import Context
from surgtwin.stages.contract import Block, Inputs, Stage, carried, spans, stack
from surgtwin.stages.twin import TwinReader, clip
from surgtwin.storage_schema.arrays import TEXT, TIMELINE, Array, Values, labels
from surgtwin.storage_schema.digests import Digests

if TYPE_CHECKING:
    from surgtwin.models.dt_former import DTFormer

NEURON = Array(
    "neuron", ("neuron",), "int64", "i is relu(unit i); width + i is relu(−unit i)", coordinate=True
)


@dataclass(frozen=True)
class Phase(Stage):
    weights: Path
    digest: str
    digests: Digests
    architecture: Architecture
    shape: TwinShape
    phases: tuple[str, ...]

    name = "phase"
    version = 1
    reads = ("masks", "depth")
    arrays = (
        Array("logit", ("frame", "phase"), "float32", "The classifier's output"),
        Array("predicted", ("frame",), "int64", "Position along phase of the largest logit"),
        Array("activation", ("frame", "neuron"), "float32", "Input of the classifier; never negative"),
        Array("contribution", ("frame", "neuron"), "float32", "What the neuron adds to the predicted logit"),
        labels("phase", "Surgical phase"),
        NEURON,
        *TIMELINE,
    )

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        card, name = context.card, context.settings.phase.model
        if changed := [
            setting for setting, value in context.twin().items() if card.twin.get(setting) != value
        ]:
            raise InputError(
                f"models/{name} was trained with another {' and '.join(changed)}, so it would misread "
                "this twin. Restore the setting, or train the model again."
            )
        weights, digests = context.study.model_folder(name) / card.weights, context.store.digests
        if not weights.is_file():
            raise InputError(f"models/{shown(weights)} is missing. Copy the model's whole folder.")
        digest = digests.of(weights, {"": weights})
        return cls(weights, digest, digests, card.architecture, card.twin_shape, card.phases)

    def recipe(self) -> dict[str, Any]:
        return {"weights": self.digest, "phases": list(self.phases), **vars(self.architecture)}

    def header(self, inputs: Inputs) -> Values:
        names = {"phase": np.array(self.phases, TEXT), "neuron": np.arange(2 * self.architecture.width)}
        return carried(inputs["masks"]) | names

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        architecture, network = self.architecture, _load(self)
        twin = TwinReader(inputs, architecture.side)
        reach_s = architecture.clip_frames * architecture.clip_step_s
        rows_in_reach = np.searchsorted(twin.time_s, twin.time_s + reach_s) - np.arange(len(twin.time_s))
        frame = lru_cache(maxsize=2 * int(rows_in_reach.max()))(twin.frame)
        for span in spans(start, len(twin.time_s), _block_length(architecture)):
            # One clip at a time: in a batch, a frame's last bits would depend on the frames after it.
            outputs = [network.read(stack([clip(frame, twin.time_s, row, architecture)])) for row in span]
            logit, units = (np.concatenate(part) for part in zip(*outputs, strict=True))
            activation, classifier = surgx.neurons(units, network.classifier)
            predicted = logit.argmax(1)
            contribution = surgx.contributions(activation, classifier, predicted)
            yield Block(
                {
                    "logit": logit,
                    "predicted": predicted,
                    "activation": activation,
                    "contribution": contribution,
                }
            )

    def attributes(self) -> dict[str, str]:
        return {"model": self.weights.parent.name}

    def provenance(self) -> dict[str, str]:
        from surgtwin.models.device import Placement

        return Placement.choose("float32").describe()


def _block_length(architecture: Architecture) -> int:
    """Two frames at the published size, and more for a model that costs less."""

    def cost(sizes: Architecture) -> float:
        return sizes.depth * (sizes.width * sizes.side / sizes.patch) ** 2

    return min(512, math.ceil(2 * cost(Architecture()) / cost(architecture)))


@lru_cache(maxsize=1)
def _load(stage: Phase) -> DTFormer:
    from surgtwin.models.device import Placement
    from surgtwin.models.dt_former import DTFormer

    if stage.digests.of(stage.weights, {"": stage.weights}) != stage.digest:
        raise ModelError(f"models/{shown(stage.weights)} has changed since this run was planned. Run again.")
    network = DTFormer(stage.architecture, stage.shape, len(stage.phases))
    return network.restore(stage.weights).to(Placement.choose("float32").device)
