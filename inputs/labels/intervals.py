"""Phases as a surgeon or a tool notes them: a row for each, with its start and perhaps its end."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.labels.coverage import Coverage
from surgtwin.inputs.labels.numbering import Numbering, frame_rate
from surgtwin.inputs.labels.rows import PhaseLabels
from surgtwin.inputs.labels.timed_rows import PhaseNames, TimedRows
from surgtwin.inputs.limits import LEAST_FPS, MOST_FPS, MOST_TIMED_ROWS
from surgtwin.inputs.tables.phase_table import PhaseTable
from surgtwin.inputs.tables.reader import Row
from surgtwin.inputs.tables.times import (
    SLACK_S,
    TimeFormat,
    ambiguity,
    readings,
)
from surgtwin.inputs.tables.tool_exports import PLAYER_FRAMES
from surgtwin.inputs.text import Problems, shown
from surgtwin.inputs.video.source import Timeline

_NO_TIME = re.compile(r"[-–—/]+|n/?a|end|ende|fin", re.IGNORECASE)
_PLAYER_FPS = 24
"""Label Studio's, unless a project sets another."""


@dataclass(frozen=True)
class IntervalTable:
    """Joins one video's table of times to its frames."""

    table: PhaseTable
    phases: Sequence[str]
    first_phase: int | None
    numbering: Numbering
    frames: Timeline

    def read(self) -> PhaseLabels:
        """Return the phase of each frame, or raise with every problem.

        The reading of the times that leaves no gap is taken, or else the only one that fits.
        """
        rows, problems = self._rows, self._problems
        if not rows:
            problems.raise_if_any()
            raise InputError(f"{shown(self.table.path)} has no rows.")
        trials = [TimedRows(rows, each, self._names, self.frames) for each in self._readings()]
        fitting = [each for each in trials if not each.problems]
        trial, *rivals = [each for each in fitting if each.coverage.is_exact] or fitting or trials[:1]
        lines = {each.line for each in trial.coverage.intervals}
        used = [row for row in rows if row.line in lines]
        doubts = (ambiguity(used, list(self._units), trial.reading, each.reading) for each in rivals)
        for problem in (*trial.problems, *list(filter(None, doubts))[:1]):
            problems.add(*problem)
        has_ends = any(row.text("end") or row.text("duration") for row in rows)
        if (problems.count or not has_ends) and len(cases := {row.text("case") for row in rows}) > 1:
            raise InputError(
                f"{shown(self.table.path)} is named after one video, but has rows of {len(cases)} cases. "
                "Give a table of all cases another name, such as all-cases."
            )
        problems.raise_if_any()
        return trial.labels(self.table.path)

    @cached_property
    def _names(self) -> PhaseNames:
        counts_from_0 = self.first_phase is None and any(row.text("phase") == "0" for row in self._rows)
        return PhaseNames(self.phases, 0 if counts_from_0 else self.first_phase, self.table.is_export)

    @cached_property
    def _problems(self) -> Problems:
        return Problems(self.table.path)

    @cached_property
    def _units(self) -> dict[str, str]:
        """Return the unit of each column of times, once frames are turned into seconds."""
        return {
            name: "s" if unit in ("frames", PLAYER_FRAMES) else unit
            for name, unit in self.table.units.items()
        }

    @cached_property
    def _rows(self) -> list[Row]:
        """Return the rows, with frames as seconds. A phase with no times did not occur."""
        rows: list[Row] = []
        for row in self.table.sound_rows(self._problems):
            if len(rows) == MOST_TIMED_ROWS:
                raise InputError(f"{shown(self.table.path)} has more times than the limit of {len(rows):,}.")
            blank = {column: "" for column in self._units if _NO_TIME.fullmatch(row.text(column))}
            if row.text("duration") and row.text("end") and "end" not in blank:
                blank["duration"] = ""
            row = replace(row, cells=row.cells | blank) if blank else row
            if any(map(row.text, self._units)) or not (blank or len(self._units) > 1):
                rows.append(row)
        counted = [column for column, unit in self.table.units.items() if unit in ("frames", PLAYER_FRAMES)]
        return self._in_seconds(rows, counted) if counted and rows else rows

    def _in_seconds(self, rows: list[Row], columns: Sequence[str]) -> list[Row]:
        numbers = np.full((len(rows), len(columns)), np.nan)
        for own, row in zip(numbers, rows, strict=True):
            try:
                own[:] = [row.count(column) if row.text(column) else np.nan for column in columns]
            except ValueError as problem:
                self._problems.add(row.line, problem)
        self._problems.raise_if_any()
        numbering = replace(self.numbering, first=0) if self.table.is_export else self.numbering
        if self.table.units["start"] == PLAYER_FRAMES:
            numbering = Numbering(self._player_fps(rows[0], np.nanmax(numbers)), 0)
        times_s = numbering.time_s(numbers, self.frames)
        if "duration" in columns:
            times_s[:, -1] = numbers[:, -1] / (numbering.fps or frame_rate(self.frames))
        return [
            replace(
                row, cells=row.cells | {c: f"{t:.4f}" for c, t in zip(columns, own, strict=True) if t == t}
            )
            for row, own in zip(rows, times_s.tolist(), strict=True)
        ]

    def _player_fps(self, row: Row, last: float) -> float:
        """Return the rate that Label Studio counted at: as it is given, or as the last range shows it."""
        if (
            row.is_number("fps")
            and LEAST_FPS <= (given := float(row.text("fps").replace(",", "."))) <= MOST_FPS
        ):
            return given
        if self.numbering.fps:
            return self.numbering.fps
        own, end_s = frame_rate(self.frames), Coverage([], self.frames).end_s
        early_s = {fps: end_s - last / fps for fps in (own, _PLAYER_FPS)}
        nearest = min(early_s, key=lambda fps: abs(early_s[fps]))
        if abs(early_s[nearest]) <= end_s - self.frames.time_s[-1] + SLACK_S or abs(own - _PLAYER_FPS) < 0.01:
            return nearest
        if min(early_s.values()) < 0:
            return max(early_s)
        raise InputError(
            f"{shown(self.table.path)} does not say whether Label Studio counted its default "
            f"{_PLAYER_FPS} frames a second, or the recording's {own:.4g}. Set [labels] fps to the frameRate "
            "of its Video tag."
        )

    def _readings(self) -> list[TimeFormat]:
        found = readings(self._rows, list(self._units), self._units, frame_rate(self.frames))
        is_bare = self._units.get("duration") == "" and any(":" in row.text("start") for row in self._rows)
        if is_bare and any(row.is_number("duration") for row in self._rows):
            found += [replace(each, units={**each.units, "duration": "min"}) for each in found]
        return found
