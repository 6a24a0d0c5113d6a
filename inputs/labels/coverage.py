"""Whether intervals of phases fit a recording, and which of its frames they leave unlabelled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from surgtwin.inputs.labels.rows import UNLABELLED
from surgtwin.inputs.tables.times import SLACK_S, as_clock
from surgtwin.inputs.video.source import Timeline

_LEAST_SPAN, _LEAST_SPAN_OF_WHOLE = 1 / 3, 3 / 4
"""Of the recording: for any labels that stop early, and for those with the first and the last phase."""


class Interval(NamedTuple):
    """Gives a phase to the seconds from `start` up to `end`, which is infinite if its row gives none."""

    start: float
    end: float
    line: int
    phase: int = UNLABELLED
    origin: str = ""


@dataclass(frozen=True)
class Coverage:
    """Holds the intervals of one video in order of time, beside its frames."""

    intervals: Sequence[Interval]
    frames: Timeline

    @cached_property
    def end_s(self) -> float:
        """Return about when the recording ends."""
        time_s = self.frames.time_s
        return float(time_s[-1] + (np.median(np.diff(time_s)) if len(time_s) > 1 else 0))

    @cached_property
    def gaps(self) -> np.ndarray:
        """Return whether a gap with frames in it comes before each interval, and after the last."""
        time_s = self.frames.time_s
        starts = np.array([time_s[0], *(each.end for each in self.intervals)])
        ends = np.array([*(each.start for each in self.intervals), time_s[-1]])
        has_frames = np.searchsorted(time_s, ends) > np.searchsorted(time_s, starts, side="right")
        return (ends - starts > SLACK_S) & has_frames

    @property
    def is_exact(self) -> bool:
        """Return whether there is neither a gap nor the slightest overlap."""
        return not self.gaps.any() and all(one.end <= other.start for one, other in pairwise(self.intervals))

    def at_frames(self) -> np.ndarray:
        """Return the position of each frame's interval, or −1 in a gap."""
        time_s = self.frames.ticks(1000) / 1000
        starts, ends = np.array([each[:2] for each in self.intervals]).T.round(3)
        current = np.searchsorted(starts, time_s, side="right") - 1
        in_gap = self.gaps[current + 1] & ((current < 0) | (time_s >= ends[current]))
        return np.where(in_gap, -1, current.clip(0))

    def conflicts(self, end_slack_s: float) -> Iterator[tuple[int, str]]:
        """Yield the line of each overlap, and of a time after the recording's end, with a sentence."""
        for before, after in pairwise(self.intervals):
            if after.start < before.end - SLACK_S or (after.start == before.start < before.end):
                yield after.line, f"it starts before the phase before it ends, at {as_clock(before.end)}."
        last = self.intervals[-1]
        verb, time_s = ("starts", last.start) if np.isinf(last.end) else ("ends", last.end)
        if time_s > self.end_s + end_slack_s:
            yield (
                last.line,
                (
                    f"it {verb} at {as_clock(time_s)}, but the recording's last frame is at "
                    f"{as_clock(self.frames.time_s[-1])}. Is the file of another video? Times count from the "
                    "recording's start, and 12:30 means 12 minutes and 30 seconds."
                ),
            )

    def doubts(self, phases: int, has_unit: bool) -> Iterator[tuple[int, str]]:
        """Yield a line and a sentence if the times are more likely of a shorter video, or in another unit.

        Rows that reach the recording's end leave no doubt, even if the last only says `unlabelled`.
        """
        first, last = self.intervals[0], self.intervals[-1]
        length_s = self.end_s - self.frames.time_s[0]
        unit = "" if has_unit else "If its times are minutes, or hours and minutes, write them as hh:mm:ss. "
        if np.isinf(last.end):
            if unit and last.phase != UNLABELLED and 0 < 60 * (last.start - first.start) < length_s:
                yield (
                    last.line,
                    (
                        f"the last phase starts at {as_clock(last.start)}, and the recording lasts until "
                        f"{as_clock(self.end_s)}. The unit is in doubt, so write the times as hh:mm:ss."
                    ),
                )
        elif self.gaps[-1]:
            is_whole = phases > 2 and {0, phases - 1} <= {each.phase for each in self.intervals}
            least = _LEAST_SPAN_OF_WHOLE if is_whole else _LEAST_SPAN
            if last.end - first.start + SLACK_S < least * length_s:
                yield (
                    last.line,
                    (
                        f"nothing is labelled from {as_clock(last.end)} to {as_clock(self.frames.time_s[-1])}"
                        f", so the file may be of another video. {unit}If it is right, add a last row for "
                        "the rest of the recording, whose phase is unlabelled."
                    ),
                )
