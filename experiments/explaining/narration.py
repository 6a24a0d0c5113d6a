"""Neurons and predictions in plain sentences."""

import numpy as np

from surgtwin.experiments.explaining.subject import Subject
from surgtwin.inputs.phase_texts import spoken
from surgtwin.models.cues import CUES, FOLLOWS
from surgtwin.models.surgx import probabilities
from surgtwin.stages.contract import Inputs

_CONCEPTS = 2
_STILL_FOLLOWS = 0.65
_NOTABLE_FALL = 0.15


class Neurons:
    def __init__(self, subject: Subject) -> None:
        concepts = subject.concepts
        self._names, self._checked, self._score, self._assigned = (
            concepts[name].to_numpy() for name in ("concept", "checked", "score", "assigned")
        )
        self._ties, self._anchor = (
            subject.ties.to_dataframe(),
            spoken(str(concepts["instance"].to_numpy()[0])),
        )

    def follows(self, neuron: int) -> str:
        """Empty if it follows nothing in the scene, or if that does not hold up on other videos."""
        tie = self._ties.iloc[neuron]
        if not tie["probe_auc"] >= FOLLOWS or tie["held_out_auc"] < _STILL_FOLLOWS:
            return ""
        cue = CUES[tie["cue"]].format(instance=spoken(tie["instance"]), anchor=self._anchor)
        if np.isnan(tie["held_out_auc"]):
            return f"follows {cue} (AUC {tie['probe_auc']:.2f}, on the probe videos only)"
        return f"follows {cue} (AUC {tie['held_out_auc']:.2f} on other videos)"

    def concepts(self, neuron: int) -> list[str]:
        """Best first, each marked."""
        own = sorted(np.flatnonzero(self._assigned[neuron]), key=lambda n: -self._score[neuron, n])
        return [f"“{self._names[n]}” ({'checked' if self._checked[n] else 'unchecked'})" for n in own]


class Narrator:
    """Of one video."""

    def __init__(self, neurons: Neurons, inputs: Inputs) -> None:
        self._neurons, phase = neurons, inputs["phase"]
        self.phases: list[str] = phase["phase"].to_numpy().tolist()
        self.predicted, self._probability = (
            phase["predicted"].to_numpy(),
            probabilities(phase["logit"].to_numpy()),
        )
        self.confidence = self._probability.max(1)
        contribution = phase["contribution"].to_numpy() * inputs["explanation"]["important"].to_numpy()
        self.top_neuron = np.where(contribution.max(1) > 0, contribution.argmax(1), -1)
        """Of those that speak for the phase; −1 if all the important ones speak against it."""
        self._instances = [spoken(name) for name in inputs["explanation"]["instance"].to_numpy()]
        counterfactual = inputs.get("counterfactual")
        self._without = (
            None if counterfactual is None else probabilities(counterfactual["logit_without"].to_numpy())
        )

    def verdict(self, row: int) -> str:
        return f"{spoken(self.phases[self.predicted[row]]).capitalize()}, {self.confidence[row]:.0%} sure."

    def reasons(self, row: int) -> list[str]:
        return list(filter(None, [self._neuron(int(self.top_neuron[row])), self._counterfactual(row)]))

    def _neuron(self, neuron: int) -> str:
        if neuron < 0:
            return "No single neuron speaks for it: the strongest one speaks against it."
        concepts = " and ".join(self._neurons.concepts(neuron)[:_CONCEPTS])
        about = " and ".join(
            filter(None, [self._neurons.follows(neuron), concepts and f"stands for {concepts}"])
        )
        return f"Neuron {neuron} counts most. " + (
            f"It {about}." if about else "Nothing is known of what it sees."
        )

    def _counterfactual(self, row: int) -> str:
        if self._without is None or np.isnan(self._without[row]).all():
            return ""
        predicted, without = self.predicted[row], self._without[row]
        changes = np.nan_to_num(without).max(1) > without[:, predicted]
        instance = int(np.nanargmin(without[:, predicted] - changes))
        lead, left = f"Without the {self._instances[instance]}", without[instance, predicted]
        if (other := without[instance].argmax()) != predicted:
            return f"{lead} this would be {spoken(self.phases[other])}."
        if self.confidence[row] - left >= _NOTABLE_FALL:
            return f"{lead} it would be only {left:.0%} sure."
        return "Taking any one mask away changes little."
