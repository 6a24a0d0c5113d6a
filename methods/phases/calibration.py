"""Makes a model's probabilities and intervals mean what they say, on videos that it has not learnt from."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from surgtwin.inputs.card_fields import Calibration, Transitions
from surgtwin.inputs.labels.rows import PhaseLabels
from surgtwin.inputs.video.source import Timeline
from surgtwin.methods.phases.course import PredictedCourse
from surgtwin.methods.phases.segments import LEVEL, Segments
from surgtwin.methods.surgx.equations import probabilities
from surgtwin.methods.time_series import segments

_TEMPERATURES = 2 ** np.arange(-2, 5.01, 1 / 8)
_PRIOR_SEGMENTS = 0.5
"""A few segments with no error would otherwise make the model certain of everything."""


class HeldOut(NamedTuple):
    """Holds a model's (frames, phases) logits for a video that it has not learnt from, and the truth."""

    time_s: np.ndarray
    logit: np.ndarray
    truth: np.ndarray

    @classmethod
    def of(cls, frames: Timeline, logit: np.ndarray, labels: PhaseLabels) -> Self:
        """Return those of the frames that the labels cover."""
        known = labels.covers(frames.number)
        return cls(frames.time_s[known], logit[known], labels.phase_at(frames.number[known]))


def calibrate(videos: Sequence[HeldOut], transitions: Transitions | None, method: str) -> Calibration:
    """Fit the temperature that suits the frames, and then the margin that suits the phases' starts."""
    unwidened = Calibration(_temperature(videos), 0.0, method, len(videos))
    missed_by = []
    for time_s, logit, truth in videos:
        found = PredictedCourse.of_logits(time_s, logit, transitions, unwidened, offline=True).segments
        _, low, high, true = found.starts_beside(Segments.of(time_s, truth), logit.shape[1])
        missed_by += np.maximum(low - true, true - high)[np.isfinite(low + true)].tolist()
    # As in conformal prediction, few starts make the quantile a higher one.
    level = min(1, LEVEL * (1 + 1 / max(1, len(missed_by))))
    margin_s = max(0.0, float(np.quantile(missed_by or [0], level, method="inverted_cdf")))
    return Calibration(unwidened.temperature, round(margin_s, 3), method, len(videos))


def _temperature(videos: Sequence[HeldOut]) -> float:
    """Return the temperature under which the true phases are likeliest.

    Each segment weighs as one example.
    """
    loss = _PRIOR_SEGMENTS * np.log(_TEMPERATURES) ** 2
    for _, logit, truth in videos:
        true = (np.arange(len(truth)), truth)
        likelihoods = (probabilities(logit.astype(float) / each)[true] for each in _TEMPERATURES)
        loss -= (len(segments(truth)) - 1) * np.array([np.log(each + 1e-9).mean() for each in likelihoods])
    return round(float(_TEMPERATURES[loss.argmin()]), 3)
