"""For each frame: the neurons that decided its phase, and what they stand for (SurgX, Eq. 2)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from surgtwin.inputs.concepts.phase_texts import spoken
from surgtwin.inputs.labels.triplets import SENTENCES, WORDS
from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.surgx import equations as surgx
from surgtwin.methods.surgx.citations import supported_by_twin
from surgtwin.methods.surgx.cues import FOLLOWS
from surgtwin.methods.surgx.probe import scene_cues
from surgtwin.methods.time_series import spans
from surgtwin.methods.tracking.sides import categories
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Block, Stage, StepId, copied_coordinates
from surgtwin.stages.phase import NEURON
from surgtwin.storage_schema.arrays import INSTANCE, TEXT, TIMELINE, Array, Values

if TYPE_CHECKING:
    import xarray as xr

_BLOCK = 4096
_RANKS = 5


@dataclass(frozen=True)
class Explanation(Stage):
    """Finds the neurons behind each frame's phase, and the concepts and instances that may be cited."""

    name = "explanation"
    version = 3
    reads = ("phase",)
    arrays = (
        Array(
            "important", ("frame", "neuron"), "bool", "Whether its contribution is near the largest in size"
        ),
        Array("concept", ("frame", "rank"), "str", "Concepts that speak for the phase, best first; or empty"),
        Array(
            "involved",
            ("frame", "instance"),
            "bool",
            "It is in view, and a neuron that speaks for it follows it",
        ),
        NEURON,
        INSTANCE,
        *TIMELINE,
    )

    @classmethod
    def needs(cls, context: Context, video: str) -> dict[str, StepId]:
        scene = {"scene": StepId("scene", video)} if context.has_prompts(video) else {}
        return super().needs(context, video) | scene | {"concepts": StepId("concepts", None)}

    def header(self, inputs: Inputs) -> Values:
        return copied_coordinates(inputs["phase"], "neuron") | {
            "instance": inputs["concepts"]["instance"].to_numpy()
        }

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        concepts = inputs["concepts"]
        names, assigned = concepts["concept"].to_numpy().astype(TEXT), concepts["assigned"].to_numpy()
        score = np.nan_to_num(concepts["score"].to_numpy())
        follows = concepts["cue_auc"].to_numpy() >= FOLLOWS
        holds, citable = citable_cues(inputs), citable_concepts(inputs)
        for span in spans(start, inputs["phase"].sizes["frame"], _BLOCK):
            rows = slice(span.start, span.stop)
            contribution = inputs["phase"]["contribution"][rows].to_numpy()
            important = surgx.important_neurons(contribution)
            supporting = important & (contribution > 0)
            weights = surgx.concept_weights(contribution, important, assigned) * citable[rows]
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


def trusted_concepts(concepts: xr.Dataset) -> np.ndarray:
    """Return which concepts may be shown at all: the checked ones, or all those of a surgical encoder.

    Only a surgical encoder's results carry a licence.
    """
    return concepts["checked"].to_numpy() | ("licence" in concepts.attrs)


def citable_concepts(inputs: Inputs) -> np.ndarray:
    """Return (frames, concepts) bool: whether a concept is trusted, and all that it names is in view."""
    concepts, in_view = inputs["concepts"], np.asarray(citable_cues(inputs).any(2))
    instances = concepts["instance"].to_numpy().tolist()
    # A labelled tool that the twin does not track is never in view.
    labelled = set(concepts["caption"].to_numpy().tolist()).difference(WORDS, SENTENCES)
    flags: dict[str, Any] = dict.fromkeys(labelled, np.zeros(len(in_view), bool))
    for name, members in ({each: [each] for each in instances} | categories(instances)).items():
        flags[spoken(name)] = in_view[:, np.isin(instances, list(members))].any(1)
    return supported_by_twin(concepts["concept"].to_numpy().tolist(), flags, len(in_view)) & trusted_concepts(
        concepts
    )


def citable_cues(inputs: Inputs) -> np.ndarray:
    """Return (frames, instances, cues) bool: whether a cue holds of an instance that is in view."""
    if "scene" not in inputs:
        return np.zeros((inputs["phase"].sizes["frame"], *inputs["concepts"]["cue_auc"].shape[1:]), bool)
    return scene_cues(inputs) & (inputs["scene"]["area"].to_numpy() > 0)[..., None]
