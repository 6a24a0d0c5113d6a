"""What a model says of one operation: a phase for each frame, how sure it is, and the segments."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from surgtwin.inputs.card_fields import Calibration, Transitions
from surgtwin.methods.phases.decoding import change_costs, decode
from surgtwin.methods.phases.segments import Segments
from surgtwin.methods.surgx.equations import probabilities


@dataclass(frozen=True)
class PredictedCourse:
    """Holds a model's prediction for the frames of one operation."""

    time_s: np.ndarray
    predicted: np.ndarray
    """(frames,): an online model's answer as the operation goes on; an offline one's decoded phase."""
    probability: np.ndarray
    """(frames, phases). Unless it is calibrated, it serves only for decoding."""
    costs: np.ndarray
    is_offline: bool
    margin_s: float | None
    """None if the model is not calibrated."""

    @classmethod
    def of_logits(
        cls,
        time_s: np.ndarray,
        logit: np.ndarray,
        transitions: Transitions | None,
        calibration: Calibration | None,
        *,
        offline: bool,
    ) -> Self:
        """Return the course that a model's (frames, phases) logits give. An offline model's must be whole."""
        probability = probabilities(logit / np.float32(calibration.temperature if calibration else 1))
        costs = change_costs(transitions, *logit.shape[::-1])
        predicted = decode(probability, costs) if offline else logit.argmax(1)
        return cls(
            time_s, predicted, probability, costs, offline, calibration.margin_s if calibration else None
        )

    @classmethod
    def stored(cls, result: Any) -> Self:
        """Return the course in a result of the `phase` stage, of this release or an earlier one."""
        margin_s = float(result.attrs["margin_s"]) if "margin_s" in result.attrs else None
        time_s, predicted = np.asarray(result["time_s"]), np.asarray(result["predicted"])
        probability = (
            probabilities(np.asarray(result["logit"]))
            if margin_s is None
            else np.asarray(result["probability"])
        )
        costs = (
            np.asarray(result["change_cost"])
            if "change_cost" in result
            else change_costs(None, *probability.shape[::-1])
        )
        return cls(time_s, predicted, probability, costs, result.attrs.get("mode") == "offline", margin_s)

    def at(self, rows: np.ndarray) -> Self:
        """Return the course of some frames alone. The others then have no say in its segments."""
        return replace(
            self, time_s=self.time_s[rows], predicted=self.predicted[rows], probability=self.probability[rows]
        )

    @property
    def mode(self) -> str:
        """Return `offline` or `online`, as tables say it."""
        return "offline" if self.is_offline else "online"

    @property
    def shown_probability(self) -> np.ndarray:
        """Return the probability if it is calibrated, and otherwise NaN."""
        return np.full_like(self.probability, np.nan) if self.margin_s is None else self.probability

    @property
    def confidence(self) -> np.ndarray:
        """Return the calibrated probability of each frame's predicted phase, or NaN."""
        return self.shown_probability[np.arange(len(self.predicted)), self.predicted]

    @cached_property
    def segments(self) -> Segments:
        """Return the clean segments. An online model's are decoded now, with all of the operation known."""
        phase = self.predicted if self.is_offline else decode(self.probability, self.costs)
        return Segments.of(
            self.time_s, phase, None if self.margin_s is None else self.probability, self.margin_s or 0
        )
