"""`labels/NAME-phase.txt`: Cholec80's table of source frame numbers and phase names."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.tables import read_table
from surgtwin.inputs.text import Problems, choose, shown


@dataclass(frozen=True)
class PhaseLabels:
    path: Path
    source_frame: np.ndarray
    phase: np.ndarray
    """Positions in the study's list of phases. Each holds until the next row."""

    def at(self, source_frame: np.ndarray) -> np.ndarray:
        """The phase of each sampled frame. Either end may be off by one sample or one row, no more."""
        own = self.source_frame
        # Only evenly spaced rows have a step: a list of changes must not excuse labels that stop half-way.
        gaps = np.unique(np.diff(own))
        row_step = gaps[0] if len(gaps) == 1 and len(own) > 2 else 0
        slack = max(np.diff(source_frame).max(initial=0), row_step)
        if own[0] - source_frame[0] > slack or abs(own[-1] - source_frame[-1]) > slack:
            raise InputError(
                f"{shown(self.path)} labels frames {own[0]} to {own[-1]}, but the samples run from "
                f"{source_frame[0]} to {source_frame[-1]}. Frame must count the recording's own frames, "
                "and there must be rows for its start and its end."
            )
        return self.phase[(np.searchsorted(own, source_frame, side="right") - 1).clip(0)]


def read_phase_labels(path: Path, phases: Sequence[str]) -> PhaseLabels:
    problems = Problems(path)
    found: dict[int, int] = {}
    for row in read_table(path, ["Frame", "Phase"], [], problems).rows:
        try:
            frame, phase = row.count("Frame"), phases.index(choose("phase", row.text("Phase"), phases))
            if found.setdefault(frame, phase) != phase:
                raise ValueError(f"frame {frame} is already labelled {phases[found[frame]]}.")
        except ValueError as problem:
            problems.add(row.line, problem)
    problems.raise_if_any()
    if not found:
        raise InputError(f"{shown(path)} has no rows.")
    source_frame, numbers = np.array(sorted(found.items())).T
    return PhaseLabels(path, source_frame, numbers)
