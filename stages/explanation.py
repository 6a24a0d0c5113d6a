"""For each frame: the neurons that decided its phase, and what they stand for (SurgX, Eq. 2)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from surgtwin.models import surgx
from surgtwin.models.cues import FOLLOWS
from surgtwin.stages.context import Context
from surgtwin.stages.contract import Block, Inputs, Need, Stage, carried, spans
from surgtwin.stages.phase import NEURON
from surgtwin.stages.probe import scene_cues
from surgtwin.stages.prompts import INSTANCE
from surgtwin.storage_schema.arrays import TEXT, TIMELINE, Array, Values

_BLOCK = 4096
_RANKS = 5


@dataclass(frozen=True)
class Explanation(Stage):
    name = "explanation"
    version = 2
    reads = ("phase",)
    arrays = (
        Array(
            "important", ("frame", "neuron"), "bool", "Whether its contribution is near the largest in size"
        ),
        Array("concept", ("frame", "rank"), "str", "Concepts that speak for the phase, best first; or empty"),
        Array(
            "involved", ("frame", "instance"), "bool", "A neuron that speaks for it follows a cue that holds"
        ),
        NEURON,
        INSTANCE,
        *TIMELINE,
    )

    @classmethod
    def needs(cls, context: Context, video: str) -> dict[str, Need]:
        scene = {"scene": Need("scene", video)} if context.has_prompts(video) else {}
        return super().needs(context, video) | scene | {"concepts": Need("concepts", None)}

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        return cls()

    def recipe(self) -> dict[str, Any]:
        return {}

    def header(self, inputs: Inputs) -> Values:
        return carried(inputs["phase"], "neuron") | {"instance": inputs["concepts"]["instance"].to_numpy()}

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        concepts = inputs["concepts"]
        names, assigned = concepts["concept"].to_numpy().astype(TEXT), concepts["assigned"].to_numpy()
        score = np.nan_to_num(concepts["score"].to_numpy())
        follows = concepts["cue_auc"].to_numpy() >= FOLLOWS
        holds = (
            scene_cues(inputs)
            if "scene" in inputs
            else np.zeros((inputs["phase"].sizes["frame"], 1, 1), bool)
        )
        for span in spans(start, inputs["phase"].sizes["frame"], _BLOCK):
            rows = slice(span.start, span.stop)
            contribution = inputs["phase"]["contribution"][rows].to_numpy()
            important = surgx.important_neurons(contribution)
            supporting = important & (contribution > 0)
            weights = surgx.concept_weights(contribution, important, assigned)
            # The concepts of one neuron weigh the same, and are ordered by their scores.
            order = np.lexsort((-(supporting @ score), -weights))[:, :_RANKS]
            concept = np.full((len(span), _RANKS), "", TEXT)
            concept[:, : order.shape[1]] = np.where(
                np.take_along_axis(weights, order, 1) > 0, names[order], ""
            )
            involved = (np.tensordot(supporting, follows, 1) & holds[rows]).any(2)
            yield Block({"important": important, "concept": concept, "involved": involved})

    def findings(self, inputs: Inputs) -> dict[str, str]:
        about = inputs["concepts"].attrs
        return {name: about[name] for name in ("check", "withheld", "licence") if name in about}
