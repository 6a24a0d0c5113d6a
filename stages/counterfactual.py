"""What a model that reads the twin would say if one instance had not been in the recent frames."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.models import twin_description
from surgtwin.models.architecture import ClipArchitecture
from surgtwin.stages.context import Context
from surgtwin.stages.contract import Block, Inputs, Need, Stage, Waiting, carried, stack
from surgtwin.stages.model_input import Frame, ModelInput
from surgtwin.stages.phase import PHASE, Phase
from surgtwin.stages.prompts import INSTANCE
from surgtwin.storage_schema.arrays import TIMELINE, Array, Values

_SPELL_S = 30


@dataclass(frozen=True)
class Counterfactual(Stage):
    model: Phase

    name = "counterfactual"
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
            return "masks" in context.card.architecture.reads
        return False

    @classmethod
    def needs(cls, context: Context, video: str) -> dict[str, Need]:
        if "masks" not in context.card.architecture.reads:
            raise Waiting(f"models/{context.model_folder.name} reads no masks, so none can be taken away.")
        return Phase.needs(context, video) | {Phase.name: Need(Phase.name, video)}

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        return cls(Phase.configure(context, video))

    def recipe(self) -> dict[str, Any]:
        return {}

    def header(self, inputs: Inputs) -> Values:
        return carried(inputs["masks"], "instance") | carried(inputs["phase"], "phase")

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        is_of_clips = isinstance(self.model.architecture, ClipArchitecture)
        logits = (self._of_clips if is_of_clips else self._of_sequence)(inputs, start)
        return (Block({"logit_without": each}) for each in logits)

    def _of_sequence(self, inputs: Inputs, start: int) -> Iterator[np.ndarray]:
        """One pass answers for a whole spell: the instance is taken out of it, and of the one before."""
        shape, video = self.model.shape, ModelInput(inputs, self.model.architecture.reads)
        vectors, spell = video.sequence()["feature"], video.time_s // _SPELL_S
        present = twin_description.instances_of(vectors, shape)[..., 0] > 0
        for number in np.unique(spell[start:]):
            gone, first, stop = np.searchsorted(spell, number + np.array([-1, 0, 1])).tolist()
            seen = np.logical_or.accumulate(present[gone:stop])[first - gone :]
            logits = np.full((*seen.shape, shape.phases), np.nan, np.float32)
            for instance in np.flatnonzero(seen[-1]).tolist():
                changed = twin_description.without(vectors[:stop], shape, instance, gone)
                logits[:, instance] = self.model.network.read({"feature": changed}).logit[first:]
            yield np.where(seen[..., None], logits, np.nan)

    def _of_clips(self, inputs: Inputs, start: int) -> Iterator[np.ndarray]:
        shape = (inputs["masks"].sizes["instance"], len(self.model.phases))
        for clips in self.model.clips(inputs, start):
            logits = []
            for clip in clips:
                logits.append(logit := np.full(shape, np.nan, np.float32))
                seen = np.bincount(clip["owner"].ravel(), minlength=1 + shape[0])[1:] > 0
                for instance in np.flatnonzero(seen | clip["present"]).tolist():
                    logit[instance] = self.model.network.read(stack([without(clip, instance)])).logit[0]
            yield np.stack(logits)


def without(clip: Frame, instance: int) -> Frame:
    """As the twin would be if the instance had never been prompted. Depth and pixels still show it."""
    kept = np.arange(len(clip["present"])) != instance
    return {
        **clip,
        "owner": clip["owner"] * (clip["owner"] != 1 + instance),
        "present": clip["present"] & kept,
        "mask_token": clip["mask_token"] * kept[:, None],
    }
