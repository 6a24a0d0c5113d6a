"""How the instruments were used in one operation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from surgtwin.methods.time_series import Spells, lasts_s, runs
from surgtwin.methods.tracking.sides import category_of

IDLE_S = 5
"""No instrument must be in view for so long before that counts as idle."""
_TOGETHER = 0.2
"""Two instruments take turns if the rarer one is seen with the other for less than this share of its time."""


@dataclass(frozen=True)
class InstrumentUse:
    """Measures the instruments of one operation."""

    names: Sequence[str]
    time_s: np.ndarray
    present: np.ndarray
    """(frames, instruments) bool."""

    @property
    def in_view_s(self) -> np.ndarray:
        """Return each instrument's time in view."""
        return self._lasts_s @ self.present

    @property
    def exchanges(self) -> np.ndarray:
        """Return how often each instrument took over from another, with which it takes turns."""
        # By category, since a grasper's side is often mistaken.
        kinds = np.array([category_of(self.names)[name] for name in self.names])
        seen = (self.present.astype(np.float32) @ (kinds == kinds[:, None]) > 0).astype(np.float32)
        together = seen.T @ seen
        takes_turns = together < _TOGETHER * np.minimum.outer(*[together.diagonal()] * 2)
        arrivals = sorted(
            (start, instrument)
            for instrument, flags in enumerate(self.present.T)
            for start, _ in Spells(flags, self.time_s).spans()
        )
        counts, last_arrival = np.zeros(len(kinds), int), np.full(len(kinds), -1)
        for row, instrument in arrivals:
            counts[instrument] += (last_arrival[takes_turns[instrument]] > last_arrival[instrument]).any()
            last_arrival[instrument] = row
        return counts

    def tip_paths(self, tip: np.ndarray) -> np.ndarray:
        """Return how far each of the (frames, instruments, 2) tips has moved from frame to frame, in all."""
        steps = np.hypot(*np.diff(tip, axis=0).T)
        return np.nansum(steps[:, np.diff(self.time_s) <= self._lasts_s[:-1]], 1)

    def idle_s(self, is_outside: np.ndarray | bool) -> float:
        """Return the time inside the body with no instrument in view."""
        lengths_s = (
            self._lasts_s[start:stop].sum()
            for start, stop in runs(~np.logical_or(self.present.any(1), is_outside))
        )
        return float(sum(each for each in lengths_s if each >= IDLE_S))

    @cached_property
    def _lasts_s(self) -> np.ndarray:
        return lasts_s(self.time_s)
