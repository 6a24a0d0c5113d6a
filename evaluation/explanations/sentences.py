"""Neurons and predictions in plain sentences."""

import numpy as np

from surgtwin.evaluation.explanations.explained_model import ExplainedModel
from surgtwin.inputs.concepts.phase_texts import spoken
from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.phases.course import PredictedCourse
from surgtwin.methods.surgx.cues import CUES, FOLLOWS
from surgtwin.methods.surgx.equations import probabilities
from surgtwin.stages.explanation import citable_concepts, citable_cues, trusted_concepts

_CONCEPTS = 2
_STILL_FOLLOWS = 0.65
_NOTABLE_FALL = 0.15


class NeuronSentences:
    """Says what a model's neurons follow and stand for."""

    def __init__(self, explained: ExplainedModel) -> None:
        concepts = explained.concepts
        self._names, self._checked, self._score = (
            concepts[name].to_numpy() for name in ("concept", "checked", "score")
        )
        self._assigned = concepts["assigned"].to_numpy() & trusted_concepts(concepts)
        self._ties, self._instances = (
            explained.neuron_cues.to_dataframe(),
            concepts["instance"].to_numpy().tolist(),
        )

    def follows(self, neuron: int, cues: np.ndarray | None = None) -> str:
        """Return what a neuron follows in the scene; or nothing, if that does not hold up on other videos.

        With the (instances, cues) flags of a frame, it must also hold there.
        """
        tie = self._ties.iloc[neuron]
        if not tie["probe_auc"] >= FOLLOWS or tie["held_out_auc"] < _STILL_FOLLOWS:
            return ""
        if (
            cues is not None
            and not cues[self._instances.index(tie["instance"]), list(CUES).index(tie["cue"])]
        ):
            return ""
        cue = CUES[tie["cue"]].format(instance=spoken(tie["instance"]), anchor=spoken(self._instances[0]))
        if np.isnan(tie["held_out_auc"]):
            return f"follows {cue} (AUC {tie['probe_auc']:.2f}, on the probe videos only)"
        return f"follows {cue} (AUC {tie['held_out_auc']:.2f} on other videos)"

    def concepts(self, neuron: int, citable: np.ndarray | bool = True) -> list[str]:
        """Return a neuron's trusted concepts, best first. `citable` narrows them to those of a frame."""
        own = sorted(np.flatnonzero(self._assigned[neuron] & citable), key=lambda n: -self._score[neuron, n])
        return [f"“{self._names[n]}” ({'checked' if self._checked[n] else 'unchecked'})" for n in own]


class FrameSentences:
    """Explains the frames of one video. No sentence names an instance that is not in view in its frame."""

    def __init__(self, neurons: NeuronSentences, inputs: Inputs) -> None:
        self._neurons, phase = neurons, inputs["phase"]
        self.phases: list[str] = phase["phase"].to_numpy().tolist()
        self.course = PredictedCourse.stored(phase)
        self.predicted, self.confidence = self.course.predicted, self.course.confidence
        self._temperature = float(phase.attrs.get("temperature", 1))
        contribution = phase["contribution"].to_numpy() * inputs["explanation"]["important"].to_numpy()
        self.top_neuron = np.where(contribution.max(1) > 0, contribution.argmax(1), -1)
        """Of those that speak for the phase; −1 if all the important ones speak against it."""
        self._instances = [spoken(name) for name in inputs["explanation"]["instance"].to_numpy()]
        self._cues, self._citable = citable_cues(inputs), citable_concepts(inputs)
        counterfactual = inputs.get("counterfactual")
        self._without = (
            None
            if counterfactual is None
            else probabilities(counterfactual["logit_without"].to_numpy() / self._temperature)
        )

    def prediction(self, row: int) -> str:
        """Return a sentence with a frame's predicted phase, and any calibrated confidence."""
        sure = "" if np.isnan(self.confidence[row]) else f", {min(self.confidence[row], 0.99):.0%} sure"
        return f"{spoken(self.phases[self.predicted[row]]).capitalize()}{sure}."

    def reasons(self, row: int) -> list[str]:
        """Return the sentences that explain a frame: its top neuron, and the effect of removing a mask."""
        return list(filter(None, [self._neuron(row), self._counterfactual(row)]))

    def _neuron(self, row: int) -> str:
        if (neuron := int(self.top_neuron[row])) < 0:
            return "No single neuron speaks for it: the strongest one speaks against it."
        follows = self._neurons.follows(neuron, self._cues[row])
        concepts = " and ".join(self._neurons.concepts(neuron, self._citable[row])[:_CONCEPTS])
        about = " and ".join(filter(None, [follows, concepts and f"stands for {concepts}"]))
        return f"Neuron {neuron} counts most. " + (
            f"It {about}." if about else "Nothing that it is known to follow is in view."
        )

    def _counterfactual(self, row: int) -> str:
        if self._without is None or self.course.probability[row].argmax() != self.predicted[row]:
            return ""
        predicted = self.predicted[row]
        without = np.where(self._cues[row].any(1, keepdims=True), self._without[row], np.nan)
        if np.isnan(without).all():
            return ""
        changes = np.nan_to_num(without).max(1) > without[:, predicted]
        instance = int(np.nanargmin(without[:, predicted] - changes))
        lead, left = f"Without the {self._instances[instance]}", without[instance, predicted]
        if (other := without[instance].argmax()) != predicted:
            return f"{lead} this would be {spoken(self.phases[other])}."
        if self.course.probability[row, predicted] - left >= _NOTABLE_FALL:
            return f"{lead} it would be less sure."
        return "Taking away any one mask that is in view changes little."
