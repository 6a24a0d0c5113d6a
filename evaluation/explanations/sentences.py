"""A model's predictions for one video in plain sentences."""

from functools import cached_property

import numpy as np

from surgtwin.inputs.concepts.phase_texts import phase_title, spoken
from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.phases.course import PredictedCourse
from surgtwin.methods.surgx.equations import probabilities
from surgtwin.methods.surgx.reasons import NO_REASON
from surgtwin.methods.time_series import Spells, clock

_NOTABLE_FALL = 0.15
_AROUND_S = 30
_DOUBT, _LEAST_DOUBT_S = 0.7, 10
_SHARES = ("a small part", "about a quarter", "about half", "about three quarters", "nearly all")


class FrameSentences:
    """Explains the frames, the boundaries and the doubtful stretches of one video."""

    def __init__(self, inputs: Inputs) -> None:
        """`inputs` has the `phase`, and any `explanation`, `counterfactual` and `scene`."""
        phase, self._inputs = inputs["phase"], inputs
        self.course = PredictedCourse.stored(phase)
        self.phases = [phase_title(name) for name in phase["phase"].to_numpy().tolist()]
        self.predicted, self.confidence = self.course.predicted, self.course.confidence
        stored, frames = inputs.get("explanation"), len(self.predicted)
        self._reason, self._rival_reason, self._cited, self._carried = (
            np.full((frames, *shape), empty) if stored is None else stored[name].to_numpy()
            for name, shape, empty in (
                ("reason", (), ""),
                ("rival_reason", (), ""),
                ("cited", (1,), ""),
                ("carried", (), 0),
            )
        )
        self._without = None
        if "counterfactual" in inputs and "scene" in inputs:
            logit = inputs["counterfactual"]["logit_without"].to_numpy() / float(
                phase.attrs.get("temperature", 1)
            )
            self._without = np.where(
                inputs["scene"]["area"].to_numpy()[..., None] > 0, probabilities(logit), np.nan
            )

    @cached_property
    def top_neuron(self) -> np.ndarray:
        """Return the neuron that contributes most to each frame's phase; −1 if none speaks for it."""
        contribution = self._inputs["phase"]["contribution"].to_numpy()
        return np.where(contribution.max(1) > 0, contribution.argmax(1), -1)

    def prediction(self, row: int) -> str:
        """Return a sentence with a frame's predicted phase, and any calibrated confidence."""
        sure = "" if np.isnan(self.confidence[row]) else f", {percent(self.confidence[row])} sure"
        return f"{self.phases[self.predicted[row]]}{sure}."

    def reason(self, row: int) -> str:
        """Return the facts that speak for a frame's phase, as a sentence without the phase's name."""
        facts = self._facts(self._reason[row], self.predicted[row])
        if not facts and "explanation" in self._inputs and "scene" in self._inputs:
            return NO_REASON
        return facts[:1].upper() + facts[1:]

    def remarks(self, row: int) -> str:
        """Return how much the reason carries, and what the model would say without one mask."""
        share = _SHARES[round(4 * float(self._carried[row]))]
        carried = f"That is {share} of what speaks for this phase in the model." * bool(self._reason[row])
        return f"{carried} {self._counterfactual(row)}".strip()

    def boundary(self, start_s: float, end_s: float, phase: int) -> tuple[int, str]:
        """Return the row at which the model has a new reason for a segment, and that reason.

        It is the first frame whose weightiest concept was not cited just before the segment.
        """
        time_s = self.course.time_s
        before, start, soon, stop = np.searchsorted(
            time_s, [start_s - _AROUND_S, start_s, start_s + _AROUND_S, end_s]
        )
        rows = [row for row in range(start, stop) if self.predicted[row] == phase and self._reason[row]]
        earlier = set(self._cited[before:start].ravel().tolist())
        if not (rows := [row for row in rows if row < soon and self._cited[row, 0] not in earlier] or rows):
            return int(start), ""
        return rows[0], f"At {clock(time_s[rows[0]])}, {self._facts(self._reason[rows[0]], phase)}"

    def doubts(self) -> list[tuple[int, int, int, str]]:
        """Return each doubtful stretch: its start, its exclusive stop, its most doubtful row, and why."""
        found, time_s = [], self.course.time_s
        for start, stop in Spells(self.confidence < _DOUBT, time_s, 2 * _AROUND_S).spans():
            if time_s[stop - 1] - time_s[start] < _LEAST_DOUBT_S:
                continue
            row = start + int(np.abs(self.confidence[start:stop] - 0.5).argmin())
            own, others = self.predicted[row], self.course.probability[row].copy()
            others[own] = -1
            sides = []
            for phase, reason in ((own, self._reason[row]), (int(others.argmax()), self._rival_reason[row])):
                facts = self._facts(reason, phase)
                sides.append(
                    f"{self.phases[phase]} has {percent(self.course.probability[row, phase])}"
                    + (f": {facts}" if facts else ".")
                )
            found.append((start, stop, row, f"At {clock(time_s[row])} the model is torn. {' '.join(sides)}"))
        return found

    def _facts(self, reason: str, phase: int) -> str:
        return reason.removeprefix(f"{self.phases[phase]}: ")

    def _counterfactual(self, row: int) -> str:
        predicted, probability = self.predicted[row], self.course.probability[row]
        if self._without is None or probability.argmax() != predicted or np.isnan(self._without[row]).all():
            return ""
        without = self._without[row]
        changes = np.nan_to_num(without).max(1) > without[:, predicted]
        instance = int(np.nanargmin(without[:, predicted] - changes))
        name = spoken(self._inputs["counterfactual"]["instance"].to_numpy()[instance])
        lead = (
            f"If the {name} were hidden from it {'throughout' if self.course.is_offline else 'here'}, the "
            "model would"
        )
        if (other := without[instance].argmax()) != predicted:
            return f"{lead} answer “{self.phases[other]}”."
        return (
            f"{lead} be less sure."
            if probability[predicted] - without[instance, predicted] >= _NOTABLE_FALL
            else ""
        )


def percent(probability: float) -> str:
    """Return a calibrated probability as text. No calibration can vouch for 100%."""
    return f"{min(probability, 0.99):.0%}"
