"""For each frame: the concepts that decided its phase, and its reason in words (SurgX, Eq. 2)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.concepts.phase_texts import spoken
from surgtwin.inputs.labels.triplets import SENTENCES, WORDS
from surgtwin.inputs.neurons import FILE
from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.surgx import equations as surgx
from surgtwin.methods.surgx.citations import supported_by_twin
from surgtwin.methods.surgx.cues import FOLLOWS
from surgtwin.methods.surgx.probe import scene_cues
from surgtwin.methods.surgx.reasons import MOST_FACTS, Reasoner
from surgtwin.methods.surgx.twin_concepts import TwinConcept, TwinFacts
from surgtwin.methods.time_series import spans
from surgtwin.methods.tracking.sides import categories, category_of
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Block, Stage, StepId, copied_coordinates
from surgtwin.stages.concepts import concepts_of_twin
from surgtwin.stages.phase import NEURON
from surgtwin.storage_schema.arrays import INSTANCE, TEXT, TIMELINE, Array, Values

if TYPE_CHECKING:
    import xarray as xr

_BLOCK = 4096
_RANKS = 5
_RIVAL = 0.2
"""The probability from which the runner-up gets its reason too."""


@dataclass(frozen=True)
class Explanation(Stage):
    """Finds the concepts behind each frame's phase, and words those that hold in the twin as its reason."""

    twin_concepts: Sequence[TwinConcept]

    name = "explanation"
    version = 4
    reads = ("phase",)
    arrays = (
        Array("reason", ("frame",), "str", "A sentence of facts that hold in the twin; or empty"),
        Array("cited", ("frame", "fact"), "str", "The concepts behind those facts; or empty"),
        Array("carried", ("frame",), "float32", "Their share of all contributions in favour of the phase"),
        Array("rival_reason", ("frame",), "str", "The same sentence for a close second phase; or empty"),
        Array(
            "important", ("frame", "neuron"), "bool", "Whether its contribution is near the largest in size"
        ),
        Array("concept", ("frame", "rank"), "str", "Concepts that speak for the phase, best first; or empty"),
        Array(
            "involved",
            ("frame", "instance"),
            "bool",
            "It is in view, and is cited or an important neuron follows it",
        ),
        NEURON,
        INSTANCE,
        *TIMELINE,
    )

    @classmethod
    def needs(cls, context: Context, video: str) -> dict[str, StepId]:
        scene = {"scene": StepId("scene", video)} if context.has_prompts(video) else {}
        return super().needs(context, video) | scene | {"concepts": StepId("concepts", None)}

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        return cls(concepts_of_twin(context))  # The key of the concepts covers them.

    def header(self, inputs: Inputs) -> Values:
        if inputs["concepts"].sizes["neuron"] != inputs["phase"].sizes["neuron"]:
            raise InputError(f"The model's {FILE} is of another network. Restore or delete it.")
        return copied_coordinates(inputs["phase"], "neuron") | {
            "instance": inputs["concepts"]["instance"].to_numpy()
        }

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        concepts, phase = inputs["concepts"], inputs["phase"]
        follows, holds = concepts["cue_auc"].to_numpy() >= FOLLOWS, citable_cues(inputs)
        citable = citable_concepts(inputs) if has_texts(concepts) else None
        reasons = _Reasons(inputs, self.twin_concepts)
        for span in spans(start, phase.sizes["frame"], _BLOCK):
            rows = slice(span.start, span.stop)
            contribution = phase["contribution"][rows].to_numpy()
            important, values = (
                surgx.important_neurons(contribution),
                reasons.of(np.array(span), contribution),
            )
            ranked = (
                values["cited"]
                if citable is None
                else _texts(concepts, contribution, important, citable[rows])
            )
            concept = np.full((len(span), _RANKS), "", TEXT)
            concept[:, : ranked.shape[1]] = ranked
            followed = (np.tensordot(important & (contribution > 0), follows, 1) & holds[rows]).any(2)
            involved = followed | (values["involved"] & holds[rows].any(2))
            yield Block(values | {"important": important, "concept": concept, "involved": involved})

    def findings(self, inputs: Inputs) -> dict[str, str]:
        about = inputs["concepts"].attrs
        return {name: about[name] for name in ("check", "withheld", "licence") if name in about}


class _Reasons:
    """Gives the arrays that come from the concepts of the twin. They are empty for a video without one."""

    def __init__(self, inputs: Inputs, twin_concepts: Sequence[TwinConcept]) -> None:
        concepts, self._phase = inputs["concepts"].isel(measured=slice(len(twin_concepts))), inputs["phase"]
        self._names, instances = (
            np.array([*map(str, twin_concepts), ""], TEXT),
            concepts["instance"].to_numpy().tolist(),
        )
        category = category_of(instances)
        named = [() if each.kind == "none" else each.subjects for each in twin_concepts]
        self._instances = np.array([[category[name] in each for name in instances] for each in (*named, ())])
        strength = np.where(concepts["associated"], concepts["effect"], 0)
        self._reasoner = (
            Reasoner(TwinFacts.of(inputs), twin_concepts, strength) if "scene" in inputs else None
        )

    def of(self, rows: np.ndarray, contribution: np.ndarray) -> dict[str, np.ndarray]:
        phase = self._phase.isel(frame=slice(rows[0], rows[-1] + 1))
        predicted, names = phase["predicted"].to_numpy(), phase["phase"].to_numpy().tolist()
        cited, carried = np.full((len(rows), MOST_FACTS), -1), np.zeros(len(rows))
        reason, rival_reason = np.full((2, len(rows)), "", TEXT)
        if reasoner := self._reasoner:
            cited, carried = reasoner.cite(contribution, rows)
            reason[:] = list(map(reasoner.sentence, np.take(names, predicted).tolist(), cited.tolist(), rows))
            others = np.where(
                np.eye(len(names))[predicted], 0, np.nan_to_num(phase["probability"].to_numpy())
            )
            rival = others.argmax(1)[is_close := others.max(1) >= _RIVAL]
            against = surgx.contributions(
                phase["activation"].to_numpy()[is_close], phase["weight"].to_numpy(), rival
            )
            for_rival = reasoner.cite(against, rows[is_close]).cited.tolist()
            rival_reason[is_close] = list(
                map(reasoner.sentence, np.take(names, rival).tolist(), for_rival, rows[is_close])
            )
        return {
            "reason": reason,
            "cited": self._names[cited],
            "carried": carried.astype(np.float32),
            "rival_reason": rival_reason,
            "involved": self._instances[cited].any(1),
        }


def _texts(
    concepts: xr.Dataset, contribution: np.ndarray, important: np.ndarray, citable: np.ndarray
) -> np.ndarray:
    """Return the (frames, ranks) texts of the important neurons that speak for the phase, as SurgX does."""
    weights = surgx.concept_weights(contribution, important, concepts["assigned"].to_numpy()) * citable
    # The concepts of one neuron weigh the same, and are ordered by their scores.
    scores = (important & (contribution > 0)) @ np.nan_to_num(concepts["score"].to_numpy())
    order = np.lexsort((-scores, -weights))[:, :_RANKS]
    return np.where(
        np.take_along_axis(weights, order, 1) > 0, concepts["concept"].to_numpy().astype(TEXT)[order], ""
    )


def has_texts(concepts: xr.Dataset) -> bool:
    """Say whether the `concept` of a result of the concepts stage is a list of texts."""
    return "caption" in concepts.coords


def citable_concepts(inputs: Inputs) -> np.ndarray:
    """Return (frames, concepts) bool: whether a text is checked, and all that it names is in view.

    An unchecked one says what a neuron responds to, and nothing of a patient.
    """
    concepts, in_view = inputs["concepts"], np.asarray(citable_cues(inputs).any(2))
    instances = concepts["instance"].to_numpy().tolist()
    # A labelled tool that the twin does not track is never in view.
    labelled = set(concepts["caption"].to_numpy().tolist()).difference(WORDS, SENTENCES)
    flags: dict[str, Any] = dict.fromkeys(labelled, np.zeros(len(in_view), bool))
    for name, members in ({each: [each] for each in instances} | categories(instances)).items():
        flags[spoken(name)] = in_view[:, np.isin(instances, list(members))].any(1)
    return (
        supported_by_twin(concepts["concept"].to_numpy().tolist(), flags, len(in_view))
        & concepts["checked"].to_numpy()
    )


def citable_cues(inputs: Inputs) -> np.ndarray:
    """Return (frames, instances, cues) bool: whether a cue holds of an instance that is in view."""
    if "scene" not in inputs:
        return np.zeros((inputs["phase"].sizes["frame"], *inputs["concepts"]["cue_auc"].shape[1:]), bool)
    return scene_cues(inputs) & (inputs["scene"]["area"].to_numpy() > 0)[..., None]
