"""What a model that reads the twin would say if one instance had not been in the recent frames."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from surgtwin.inputs import InputError
from surgtwin.methods.coordinates import Inputs
from surgtwin.stages.base import Waiting
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Block, Cost, Stage, StepId, copied_coordinates
from surgtwin.stages.base.model_checks import reads_masks
from surgtwin.stages.phase import PHASE, Phase
from surgtwin.storage_schema.arrays import INSTANCE, TIMELINE, Array, Values


@dataclass(frozen=True)
class Counterfactual(Stage):
    """Predicts each frame's phase again, with each instance taken out of the twin in turn."""

    model: Phase

    name = "counterfactual"
    is_minor = True
    uses_gpu = True
    version = 1
    arrays = (
        Array("logit_without", ("frame", "instance", "phase"), "float32", "NaN if not seen lately"),
        PHASE,
        INSTANCE,
        *TIMELINE,
    )

    @classmethod
    def applies(cls, context: Context) -> bool:
        with suppress(Waiting, InputError):  # The phase stage reports these.
            return not _obstacle(context)
        return False

    @classmethod
    def needs(cls, context: Context, video: str) -> dict[str, StepId]:
        if obstacle := _obstacle(context):
            raise Waiting(f"models/{context.model_folder.name} {obstacle}, so no instance can be taken away.")
        return Phase.needs(context, video) | {Phase.name: StepId(Phase.name, video)}

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        return cls(Phase.configure(context, video))

    @classmethod
    def typical_cost(cls, context: Context) -> Cost:
        return Cost(0.08, 300)

    def header(self, inputs: Inputs) -> Values:
        return copied_coordinates(inputs["masks"], "instance") | copied_coordinates(inputs["phase"], "phase")

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        video, shape = self.model.architecture.model_input(inputs), self.model.card.shape
        for logits in video.predict_without(self.model.network, shape, start):
            yield Block({"logit_without": logits})


def _obstacle(context: Context) -> str | None:
    """Say why an instance cannot be taken out of the model's input, if it cannot."""
    if "masks" not in (reads := context.card.reads):
        return "reads no masks"
    others = (stage for stage in reads if stage not in ("masks", "scene", "relief"))
    derived = next((stage for stage in others if reads_masks(context, [stage])), None)
    return derived and f"reads {derived}, which is made from all the masks"
