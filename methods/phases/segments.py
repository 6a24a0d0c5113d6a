"""An operation as segments: stretches of one phase, each with its times and how sure they are."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from surgtwin.inputs.labels.rows import UNLABELLED
from surgtwin.methods.time_series import lasts_s, segments

LEVEL = 0.9
"""The share of true starts that their intervals are meant to hold."""
PAUSE_S = 15
"""After a longer gap in the labels or the recording, it is not known when a phase started."""


@dataclass(frozen=True)
class Segments:
    """Holds one operation's segments. Every array is (segments,), and NaN means not known."""

    phase: np.ndarray
    start_s: np.ndarray
    end_s: np.ndarray
    duration_s: np.ndarray
    """Without any gap in the recording."""
    probability: np.ndarray
    """The mean over its frames."""
    start_low_s: np.ndarray
    start_high_s: np.ndarray

    @classmethod
    def of(
        cls, time_s: np.ndarray, phase: np.ndarray, probability: np.ndarray | None = None, margin_s: float = 0
    ) -> Self:
        """Return the runs of the (frames,) `phase`, but for those that are `UNLABELLED`.

        With a calibrated (frames, phases) `probability`, each start has an interval: the frames on either
        side of it that might be of the other phase, and `margin_s` more.
        """
        bounds, lasts = segments(phase), lasts_s(time_s)
        first, last = bounds[:-1], bounds[1:] - 1
        sure, low, high = np.full((3, len(first)), np.nan)
        if probability is not None:
            sure = np.add.reduceat(probability[np.arange(len(phase)), phase], first) / np.diff(bounds)
            low[0] = high[0] = time_s[0]
            for number, (before, start, stop) in enumerate(
                zip(bounds, bounds[1:], bounds[2:], strict=False), 1
            ):
                old, new = probability[before:stop, phase[[before, start]]].T
                early = np.count_nonzero(new[: start - before] > 1 - LEVEL)
                late = np.count_nonzero(old[start - before :] > 1 - LEVEL)
                low[number] = max(time_s[start - early] - margin_s, time_s[0])
                high[number] = min(time_s[min(start + late, stop - 1)] + margin_s, time_s[-1])
        duration_s = np.add.reduceat(lasts, first)
        fields = phase[first], time_s[first], time_s[last] + lasts[last], duration_s, sure, low, high
        return cls(*(each[phase[first] != UNLABELLED] for each in fields))

    def __len__(self) -> int:
        return len(self.phase)

    def phase_at(self, time_s: np.ndarray) -> np.ndarray:
        """Return the phase at each of these times of the recording, which is `UNLABELLED` in no segment."""
        current = np.searchsorted(self.start_s, time_s, "right") - 1
        return np.where(
            (current >= 0) & (time_s < self.end_s[current] - 1e-6), self.phase[current], UNLABELLED
        )

    def totals_s(self, phases: int) -> np.ndarray:
        """Return how long each phase lasts in all, (phases,)."""
        return np.bincount(self.phase, self.duration_s, phases)

    def at_first(self, values: np.ndarray, phases: int) -> np.ndarray:
        """Return the value of each phase's first segment, (phases,). It is NaN for a phase that has none."""
        found, (present, first) = np.full(phases, np.nan), np.unique(self.phase, return_index=True)
        found[present] = values[first]
        return found

    def starts_beside(self, truth: Self, phases: int) -> np.ndarray:
        """Return (4, phases): when each phase first starts, that start's interval, and its true start.

        The true first phase has NaN, since it starts with the recording. So has one after a long gap.
        """
        own = [self.at_first(each, phases) for each in (self.start_s, self.start_low_s, self.start_high_s)]
        is_seen = np.r_[False, truth.start_s[1:] - truth.end_s[:-1] <= PAUSE_S]
        return np.array([*own, truth.at_first(np.where(is_seen, truth.start_s, np.nan), phases)])
