"""The intervals that a table's rows make under one reading of their times, and what is wrong with them."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from surgtwin.inputs.labels.coverage import Coverage, Interval
from surgtwin.inputs.labels.rows import UNLABELLED, PhaseLabels, phase_position, spelling_in
from surgtwin.inputs.tables.phase_names import is_label
from surgtwin.inputs.tables.reader import Row
from surgtwin.inputs.tables.times import SLACK_S, TimeFormat, amounts_in, as_clock, says_unit, time_in
from surgtwin.inputs.text import plain
from surgtwin.inputs.video.source import GAP, Timeline

_THE_END = ("end", "ende", "fin", "stop", "finish")
_MOST_NAMES = 5


class PhaseNames(NamedTuple):
    """Says how the rows of a table name phases."""

    phases: Sequence[str]
    first: int | None
    """The number of the first phase."""
    among_events: bool
    """Whether a name that is no phase's may be that of another event."""


class TimedRows:
    """Reads rows in one way. `problems` has the line and a sentence for whatever speaks against that way."""

    def __init__(self, rows: Sequence[Row], reading: TimeFormat, names: PhaseNames, frames: Timeline) -> None:
        self.reading, self.problems = reading, list[tuple[int, str]]()
        self._rows, self._names, self._frames = rows, names, frames
        self._passed_over, self._events = set[str](), list[Interval]()
        intervals = self._intervals()
        if not intervals and not self.problems:
            self.problems.append((rows[0].line, "no row gives a phase."))
        self.coverage = Coverage(intervals, frames)
        if not self.problems:  # A row that cannot be read would be reported again, as a gap.
            self.problems += list(self.coverage.conflicts(self._precision_s)) or self._doubts()

    def labels(self, path: Path) -> PhaseLabels:
        """Return the phase of each frame. An event that the study counts as a phase interrupts the others."""
        intervals = [*self.coverage.intervals, Interval(0, 0, 0)]
        current = self.coverage.at_frames()
        phase = np.array([each.phase for each in intervals])[current]
        origin = np.array([each.origin for each in intervals], object)[current]
        for start, end, _, event, _ in self._events:
            phase[slice(*np.searchsorted(self._frames.time_s, [start, end]))] = event
        return PhaseLabels(path, self._frames.number, phase, origin, tuple(self._remarks()))

    def _intervals(self) -> list[Interval]:
        """Return the phases in order of time. One with no end lasts until the next starts."""
        names, timed, others = self._names, list[Interval](), list[tuple[Row, Interval]]()
        tracks = {row.text("track") for row in self._rows if is_label(row.text("phase"), names.phases)}
        the_end = math.inf
        for row in self._rows:
            is_known = is_label(name := row.text("phase"), names.phases)
            if names.among_events and tracks and row.text("track") not in tracks and plain(name) != "end":
                continue
            try:
                interval = self._interval(row)
                if not is_known and plain(name) in _THE_END:
                    the_end = min(the_end, interval.start)
                elif not is_known and names.among_events and tracks:
                    others.append((row, interval))
                else:
                    (self._events if row.text("kind") == "event" else timed).append(
                        self._named(row, interval)
                    )
            except ValueError as problem:
                self.problems.append((row.line, str(problem)))
        # A row that is there twice says nothing new.
        timed = _with_steps(sorted({each._replace(line=0): each for each in timed}.values()))
        if not names.among_events:
            self.problems += _out_of_order(timed)
        self._pass_over(others, [each for each in timed if each.end < math.inf])
        starts = [*(each.start for each in timed[1:]), max(the_end, timed[-1].start)] if timed else []
        return [
            each._replace(end=following) if each.end == math.inf else each
            for each, following in zip(timed, starts, strict=True)
        ]

    def _interval(self, row: Row) -> Interval:
        start, end = self.reading.seconds(row, "start"), math.inf
        if row.text("end"):
            end = self.reading.seconds(row, "end")
        elif row.text("duration"):
            end = round(start + self.reading.seconds(row, "duration"), 6)
        if start < 0:
            raise ValueError("it starts before the recording does.")
        if end < start:
            raise ValueError(f"it runs backwards, from {as_clock(start)} to {as_clock(max(end, 0))}.")
        return Interval(start, end, row.line)

    def _named(self, row: Row, interval: Interval) -> Interval:
        phase = phase_position(
            spelling_in(row, "phase", self._names.phases), self._names.phases, self._names.first
        )
        origin = " ".join(row.text("origin").split()) if phase != UNLABELLED else ""
        return interval._replace(phase=phase, origin=origin)

    def _pass_over(self, others: Sequence[tuple[Row, Interval]], closed: Sequence[Interval]) -> None:
        """Leave out the events. One that takes a phase's place may be a misspelt phase, and is refused."""
        starts = np.array([each.start for each in closed])
        for row, (start, end, *_) in others:
            middle = start if end == math.inf else (start + end) / 2
            before = int(np.searchsorted(starts, middle, side="right"))
            is_during_phase = before and middle < closed[before - 1].end
            if is_during_phase or row.text("kind") == "event" or (closed and row.text("kind") == "point"):
                self._passed_over.add(row.text("phase"))
                continue
            try:
                self._named(row, Interval(start, end, row.line))
                raise ValueError("it gives a phase by number, where the other rows give names.")
            except ValueError as problem:
                self.problems.append((row.line, str(problem)))

    @property
    def _precision_s(self) -> float:
        """Return how far the times may be off: a minute if they are written in nothing smaller."""
        last = next(row for row in self._rows if row.line == self.coverage.intervals[-1].line)
        column = next(name for name in ("end", "duration", "start") if last.text(name))
        _, unit = (amounts_in(last.text(column)) or [("", self.reading.units.get(column, ""))])[-1]
        return 60 if unit in ("h", "min") else SLACK_S

    def _doubts(self) -> list[tuple[int, str]]:
        if abs(time_in(self._rows[0].text("recording_s")) - self.coverage.end_s) <= 2 * SLACK_S:
            return []
        has_unit = self.reading.units.get("start") not in ("", None) or all(
            says_unit(row.text("start")) or not time_in(row.text("start"))
            for row in self._rows[1:] or self._rows
        )
        return list(self.coverage.doubts(len(self._names.phases), has_unit))

    def _remarks(self) -> Iterator[str]:
        if others := sorted(self._passed_over):
            names = ", ".join(others[:_MOST_NAMES]) + ", …" * (len(others) > _MOST_NAMES)
            yield f"These are no phases, and are left out: {names}."
        *earlier, last = self.coverage.intervals
        length_s = self.coverage.end_s
        if earlier and last.end == math.inf and last.phase != UNLABELLED and last.start < length_s / 2:
            yield f"The last phase has no end, and so takes {1 - last.start / length_s:.0%} of the time."


def _out_of_order(intervals: Sequence[Interval]) -> list[tuple[int, str]]:
    """Return a problem if rows with no ends go back in time, since no overlap could show a mistyped start.

    They may be in reverse, or in any order if their times give each phase once and in its usual order.
    """
    lines, phases = (np.diff([getattr(each, name) for each in intervals]) for name in ("line", "phase"))
    if (
        any(each.end < math.inf for each in intervals)
        or (lines > 0).all()
        or (lines < 0).all()
        or (phases > 0).all()
    ):
        return []
    early = intervals[int(np.argmax(lines < 0))]
    return [
        (
            early.line,
            f"it starts at {as_clock(early.start)}, before a row above it. Correct or sort the rows.",
        )
    ]


def _with_steps(intervals: list[Interval]) -> list[Interval]:
    """Give ends to rows that sample the phase, such as one a second. They say nothing of a gap."""
    if len(intervals) < 3 or any(each.end < math.inf for each in intervals):
        return intervals
    steps = np.diff([each.start for each in intervals])
    step, repeats = float(np.median(steps)), np.diff([each.phase for each in intervals]) == 0
    if not step or repeats.mean() < 0.5 or np.mean(abs(steps / step - 1) < 0.1) < 0.75:
        return intervals
    return [
        each._replace(end=each.start + step)
        if until_next > GAP * step
        else each._replace(end=following.start)
        for each, following, until_next in zip(
            intervals, [*intervals[1:], intervals[0]], [*steps, math.inf], strict=True
        )
    ]
