"""Phases as a surgeon notes them: a row for each, with its start and its end."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.labels.phase_table import PhaseTable
from surgtwin.inputs.labels.rows import UNLABELLED, PhaseLabels, phase_position, spelling_in
from surgtwin.inputs.tables.reader import Row
from surgtwin.inputs.tables.times import TimeFormat, ambiguity, as_clock, readings
from surgtwin.inputs.text import Problems, plain, shown
from surgtwin.inputs.video.source import Timeline

_TIMES = ("start", "end")

# Players show whole seconds, so one phase may end at 12:29 and the next start at 12:30.
_SLACK_S = 1.0


class Interval(NamedTuple):
    """Holds one row's start and end in seconds, and its line in the file."""

    start: float
    end: float
    line: int


def read_intervals(
    table: PhaseTable, phases: Sequence[str], first_phase: int | None, frames: Timeline
) -> PhaseLabels:
    """Read the phase of each of `frames` from a table of start and end times."""
    path, problems, phase_on = table.path, table.problems, dict[int, int]()
    rows = [row for row in table.rows if any(row.text(column) for column in (*_TIMES, "phase"))]
    if first_phase is None and any(row.text("phase") == "0" for row in rows):
        first_phase = 0
    for row in rows:
        with problems.at(row.line):
            phase_on[row.line] = phase_position(spelling_in(row, "phase"), phases, first_phase)

    def fits(reading: TimeFormat) -> bool:
        _intervals(rows, reading, frames, faults := Problems(path))
        return not faults.count

    says_minutes = any(
        plain(name).endswith("mmss") and "hh" not in plain(name) for name in table.headings.values()
    )
    possible = readings(rows, _TIMES, says_minutes=says_minutes)
    reading, *rivals = list(filter(fits, possible)) or possible[:1]
    if doubt := next(filter(None, (ambiguity(rows, _TIMES, reading, rival) for rival in rivals)), None):
        problems.add(*doubt)
    intervals = _intervals(rows, reading, frames, problems)
    problems.raise_if_any()
    if not intervals:
        raise InputError(f"{shown(path)} has no rows.")
    starts, phase_of = zip(*((each.start, phase_on[each.line]) for each in intervals), strict=True)
    current = np.searchsorted(starts, frames.ticks(1000) / 1000, side="right") - 1
    origin_on = {row.line: row.text("origin") for row in rows if phase_on[row.line] != UNLABELLED}
    origin = np.array([origin_on.get(each.line, "") for each in intervals], object)
    return PhaseLabels(path, frames.number, np.array(phase_of)[current.clip(0)], origin[current.clip(0)])


def _intervals(
    rows: Sequence[Row], reading: TimeFormat, frames: Timeline, problems: Problems
) -> list[Interval]:
    """Return the rows in order of time. Wherever they do not fit the recording, add a problem."""
    intervals = []
    for row in rows:
        with problems.at(row.line):
            start, end = (reading.seconds(row, column) for column in _TIMES)
            if not 0 <= start <= end:
                raise ValueError(f"it runs backwards, from {as_clock(start)} to {as_clock(end)}.")
            intervals.append(Interval(start, end, row.line))
    intervals.sort()
    if 0 < len(intervals) == len(rows):  # A row that cannot be read would be reported again, as a hole.
        _check_cover(intervals, frames.time_s, problems)
    return intervals


def _check_cover(intervals: Sequence[Interval], time_s: np.ndarray, problems: Problems) -> None:
    """Add a problem for each hole, each overlap, and an end that lies after the recording's.

    Every frame needs one phase. Times in another unit show here too, by missing the recording's end.
    """

    def check_hole(line: int, start: float, end: float) -> None:
        if end - start > _SLACK_S and ((start < time_s) & (time_s < end)).any():
            problems.add(
                line,
                f"nothing is labelled from {as_clock(start)} to {as_clock(end)}. "
                "Extend a phase, or add one such as Idle to the file and to [procedure] phases.",
            )

    first, last = intervals[0], intervals[-1]
    check_hole(first.line, time_s[0], first.start)
    for before, after in pairwise(intervals):
        check_hole(after.line, before.end, after.start)
        if after.start < before.end:
            problems.add(after.line, f"it starts before the phase before it ends, at {as_clock(before.end)}.")
    check_hole(last.line, last.end, time_s[-1])
    step_s = np.median(np.diff(time_s)) if len(time_s) > 1 else 0
    if last.end > time_s[-1] + step_s + _SLACK_S:
        problems.add(
            last.line,
            f"it ends at {as_clock(last.end)}, but the recording's last frame is at {as_clock(time_s[-1])}. "
            "Times count from the recording's start, and 12:30 means 12 minutes and 30 seconds.",
        )
