"""Cholec80's tables: the phase, or the tools in view, by the number of the recording's frame."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.labels import heichole
from surgtwin.inputs.tables.phase_names import is_unlabelled, phase_named
from surgtwin.inputs.tables.reader import Row, read_table
from surgtwin.inputs.text import Problems, shown, unknown
from surgtwin.inputs.video.source import GAP

UNLABELLED = -1
"""In place of a phase's position, where nobody has said which phase it is."""

_UNKNOWN = -2
_PREDICTION = re.compile(r"prediction of (.{1,80})")
_MOST_SPELLINGS = 1000


@dataclass(frozen=True)
class Labels:
    """Holds the frame numbers of a label file's rows, and checks that they cover a video."""

    path: Path
    source_frame: np.ndarray
    """Of each row, rising. A row holds until the next."""

    @property
    def row_step(self) -> int:
        """Return the number of frames from row to row, or 0 unless the rows are evenly spaced.

        A list of changes must not excuse stopping half-way.
        """
        gaps = np.diff(self.source_frame)
        return int(gaps.max()) if len(gaps) > 1 and np.ptp(gaps) <= 1 else 0

    def check_span(self, frames: np.ndarray, whose: str) -> None:
        """Raise unless the rows cover `frames`, from end to end and with none lost."""
        self.check_ends(frames, whose)
        self.check_gaps(self.lost_rows(frames), frames)

    def check_ends(self, frames: np.ndarray, whose: str) -> None:
        """Raise unless the rows reach both ends of `frames`. Either may be off by one frame or one row."""
        own, step = self.source_frame, self._step(frames)
        # Labels that are finer than the samples run on past the last one anyway, by up to a step.
        ends_fit = own[0] - frames[0] <= step and -step <= own[-1] - frames[-1] < 2 * step
        if not ends_fit or not self.reaches(frames).any():
            raise InputError(
                f"{shown(self.path)} has {len(own)} rows for frames {own[0]} to {own[-1]}, but {whose} has "
                f"{len(frames)} from {frames[0]} to {frames[-1]}. Both must count the same frames, and reach "
                "the recording's start and its end. A row's phase may be unlabelled."
            )

    def lost_rows(self, frames: np.ndarray) -> np.ndarray:
        """Mark the steps from one row to the next that are gaps.

        Among evenly spaced rows, a long step means lost rows, and not a long phase.
        """
        steps = np.diff(self.source_frame)
        is_even = len(steps) and np.mean(abs(steps - np.median(steps)) <= 1) > 0.8
        return (steps > GAP * self._step(frames)) & bool(is_even)

    def check_gaps(self, is_gap: np.ndarray, frames: np.ndarray) -> None:
        """Raise if one of `frames` lies inside a gap. `is_gap` marks steps from one row to the next."""
        if len(rows := self._rows_at(frames)[self.in_gaps(is_gap, frames)]):
            start, stop = self.source_frame[rows[0] :][:2]
            raise InputError(
                f"{shown(self.path)} has no rows between frames {start} and {stop}. "
                "It needs a row for each frame that was sampled."
            )

    def in_gaps(self, is_gap: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Return whether each of `frames` lies inside one of the steps that `is_gap` marks."""
        rows = self._rows_at(frames)
        return np.r_[is_gap, False][rows] & (frames > self.source_frame[rows])

    def reaches(self, frames: np.ndarray) -> np.ndarray:
        """Return whether each of `frames` lies between the first row and the last, inclusive."""
        return (frames >= self.source_frame[0]) & (frames <= self.source_frame[-1])

    def covers(self, frames: np.ndarray) -> np.ndarray:
        """Return whether each of `frames` has a label."""
        return self.reaches(frames)

    def _step(self, frames: np.ndarray) -> float:
        return max(float(np.median(np.diff(frames))) if len(frames) > 1 else 1, self.row_step)

    def _rows_at(self, frames: np.ndarray) -> np.ndarray:
        return (np.searchsorted(self.source_frame, frames, side="right") - 1).clip(0)


@dataclass(frozen=True)
class PhaseLabels(Labels):
    """Holds the phase of each labelled frame."""

    phase: np.ndarray
    """Positions in a list of phases, or `UNLABELLED`."""
    origin: np.ndarray = field(default_factory=lambda: np.empty(0, object))
    """Of each row, as text: empty where a person drew it, or else such as `prediction of twin-tcn`."""
    remarks: tuple[str, ...] = ()
    """What was passed over or assumed in reading them."""

    def __post_init__(self) -> None:
        if not len(self.origin):
            object.__setattr__(self, "origin", np.full(len(self.phase), "", object))

    def covers(self, frames: np.ndarray) -> np.ndarray:
        """Return whether each of these frame numbers has a phase."""
        return self.reaches(frames) & (self.phase_at(frames) != UNLABELLED)

    @property
    def unlabelled_share(self) -> float:
        """Return the share of the rows that have no phase."""
        return float(np.mean(self.phase == UNLABELLED))

    @cached_property
    def predicted_shares(self) -> dict[str, float]:
        """Return, by model, the share of the labelled rows that began as its prediction."""
        origins = Counter(self.origin[self.phase != UNLABELLED].tolist())
        models = ((_PREDICTION.fullmatch(origin), count) for origin, count in origins.items())
        return {model[1]: count / origins.total() for model, count in models if model}

    def origin_at(self, frames: np.ndarray) -> np.ndarray:
        """Return the `origin` of the label at each of these frame numbers."""
        return self.origin[self._rows_at(frames)]

    def phase_at(self, frames: np.ndarray) -> np.ndarray:
        """Return the phase at each of these frame numbers, as a position in the list or `UNLABELLED`."""
        return self.phase[self._rows_at(frames)]


@dataclass(frozen=True)
class PhaseFile:
    """Holds a phase file's rows, with the phases as it spells them."""

    path: Path
    lines: np.ndarray
    source_frame: np.ndarray
    spelling: np.ndarray
    """Positions in `spellings`."""
    spellings: list[str]
    problems: Problems
    """Of the rows that could not be read. `labels` raises them, together with its own."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a table of Frame and Phase. Faulty rows are kept in `problems`."""
        problems = Problems(path)
        return cls.of(path, read_table(path, ["Frame", "phase"], [], problems, bare=True).rows, problems)

    @classmethod
    def of(cls, path: Path, table: Iterable[Row], problems: Problems) -> Self:
        """Collect the rows of a table, which have a `Frame` and a `phase`."""
        rows, spellings = [], dict[str, int]()
        for row in table:
            try:
                name = spelling_in(row, "phase")
                rows.append((row.line, row.count("Frame"), spellings.setdefault(name, len(spellings))))
            except ValueError as problem:
                problems.add(row.line, problem)
        if not rows:
            problems.raise_if_any()
            raise InputError(f"{shown(path)} has no rows.")
        lines, frames, spelling = np.array(rows).T
        return cls(path, lines, frames, spelling, list(spellings), problems)

    def labels(self, phases: Sequence[str], first_phase: int | None = None) -> PhaseLabels:
        """Match the file's spellings with `phases` and return the labels, or raise with every problem.

        Phases may be given by number only if `first_phase` says which number the first has.
        """
        problems, positions = deepcopy(self.problems), np.full(len(self.spellings), _UNKNOWN)
        first_rows = np.unique(self.spelling, return_index=True)[1]
        for number, name in enumerate(self.spellings[:_MOST_SPELLINGS]):
            with problems.at(self.lines[first_rows[number]]):
                positions[number] = phase_position(name, phases, first_phase)
        if len(self.spellings) > _MOST_SPELLINGS:
            problems.add(self.lines[0], f"the file names {len(self.spellings):,} different phases.")
        phase = positions[self.spelling]
        frames, first, same = np.unique(self.source_frame, return_index=True, return_inverse=True)
        for row in np.flatnonzero(
            (phase != phase[first][same]) & (np.minimum(phase, phase[first][same]) != _UNKNOWN)
        ):
            earlier = [*(f"labelled {name}" for name in phases), "unlabelled"][phase[first[same[row]]]]
            problems.add(self.lines[row], f"frame {self.source_frame[row]} is already {earlier}.")
        problems.raise_if_any()
        return PhaseLabels(self.path, frames, phase[first])


def spelling_in(row: Row, column: str, phases: Sequence[str] = ()) -> str:
    """Return the phase in a cell, with a number as a plain integer unless it is the name of one of `phases`.

    NumPy saves whole numbers as 3.000000000000000000e+00.
    """
    name = row.text(column)
    return str(row.count(column)) if not name or (row.is_number(column) and name not in phases) else name


def phase_position(name: str, phases: Sequence[str], first_phase: int | None) -> int:
    """Return the position in `phases` of a phase that is given by name or by number.

    If there is none, raise ValueError with a sentence for the user.
    """
    if is_unlabelled(name, phases):
        return UNLABELLED
    if (position := phase_named(name, phases)) is not None:
        return position
    if not name.isdecimal():
        raise ValueError(unknown("phase", name, phases))
    if first_phase is None:
        raise ValueError(f"phase {name} could count from 0 or from 1. Set [labels] first_phase, or format.")
    if not 0 <= (position := int(name) - first_phase) < len(phases):
        raise ValueError(
            f"there is no phase {name} among {len(phases)} that count from {first_phase}. If all the files "
            f"count from {1 - first_phase}, give --first-phase {1 - first_phase} or set [labels] first_phase."
        )
    return position


@dataclass(frozen=True)
class ToolLabels(Labels):
    """Holds which tools are in view in each labelled frame."""

    tools: list[str]
    in_view: np.ndarray
    """(rows, tools) bool."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a table with a Frame column and a column of 0 or 1 for each tool, or HeiChole's file."""
        if heichole.is_instrument_file(path):
            return cls(path, *heichole.read_instruments(path))
        problems, rows = Problems(path), dict[int, list[bool]]()
        table = read_table(path, ["Frame"], [], problems)
        named = [name for name in table.header if name and name != "Frame"]
        tools = [name for name in named if any(row.is_number(name) for row in table.rows)]  # Not remarks.
        for row in table.rows:
            try:
                if wrong := [tool for tool in tools if row.count(tool) > 1]:
                    raise ValueError(f"{wrong[0]} must be 0 or 1.")
                in_view = [row.count(tool) == 1 for tool in tools]
                if rows.setdefault(frame := row.count("Frame"), in_view) != in_view:
                    raise ValueError(f"frame {frame} is already labelled otherwise.")
            except ValueError as problem:
                problems.add(row.line, problem)
        problems.raise_if_any()
        if not rows or not tools or len(set(tools)) < len(tools):
            raise InputError(f"{shown(path)} needs rows, and one column for each tool.")
        return cls(path, np.array(sorted(rows)), tools, np.array([rows[frame] for frame in sorted(rows)]))

    def in_view_at(self, frames: np.ndarray) -> np.ndarray:
        """Return which tools are in view at these frame numbers, as (frames, tools) bool."""
        return self.in_view[self._rows_at(frames)]
