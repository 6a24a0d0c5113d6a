"""What a model that reads the twin would say if one instance had not been in the recent frames."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from surgtwin.inputs import InputError
from surgtwin.methods.coordinates import Inputs
from surgtwin.stages.base import Waiting
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Block, Cost, Stage, StepId, carried
from surgtwin.stages.phase import PHASE, Phase
from surgtwin.stages.prompts import INSTANCE
from surgtwin.storage_schema.arrays import TIMELINE, Array, Values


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
            return "masks" in context.card.reads
        return False

    @classmethod
    def needs(cls, context: Context, video: str) -> dict[str, StepId]:
        if "masks" not in context.card.reads:
            raise Waiting(f"models/{context.model_folder.name} reads no masks, so none can be taken away.")
        return Phase.needs(context, video) | {Phase.name: StepId(Phase.name, video)}

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        return cls(Phase.configure(context, video))

    @classmethod
    def typical_cost(cls, context: Context) -> Cost:
        return Cost(0.08, 300)

    def header(self, inputs: Inputs) -> Values:
        return carried(inputs["masks"], "instance") | carried(inputs["phase"], "phase")

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        video, shape = self.model.architecture.model_input(inputs), self.model.card.shape
        for logits in video.predict_without(self.model.network.predict, shape, start):
            yield Block({"logit_without": logits})
