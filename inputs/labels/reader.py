"""Joins a study's label files, in whichever form they come, to the frames that were sampled."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.label_formats import CHOLEC80, FORMATS
from surgtwin.inputs.labels.intervals import IntervalTable
from surgtwin.inputs.labels.numbering import Numbering
from surgtwin.inputs.labels.rows import UNLABELLED, PhaseFile, PhaseLabels, ToolLabels
from surgtwin.inputs.labels.triplets import CholecT50File
from surgtwin.inputs.settings import Settings
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.tables.all_cases import tables_in
from surgtwin.inputs.tables.phase_table import PhaseTable, no_table
from surgtwin.inputs.tables.reader import NoHeader
from surgtwin.inputs.tables.tool_exports import is_cholect50
from surgtwin.inputs.text import Problems, choose, plain, shown
from surgtwin.inputs.video.source import GAP, Timeline


def phases_of(study: StudyFolder, video: str, frames: Timeline) -> PhaseLabels | None:
    """Return a video's phases at `frames`, from its own file or a table of all cases.

    It is None if none of the frames has a phase.
    """
    if not study.has_labels(video):
        return None
    reader = LabelReader.of(study.settings)
    if table := study.shared_rows(video):
        labels = reader.read_table(table, frames)
    else:
        labels = reader.read_phases(study.labels_file(video), frames)
    return labels if labels.unlabelled_share < 1 else None


@dataclass(frozen=True)
class LabelReader:
    """Reads phase and tool label files, numbered as the study's settings say."""

    phases: Sequence[str]
    first_phase: int | None
    phase_rows: Numbering
    tool_rows: Numbering

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Make the reader for a study. What `[labels]` leaves unset comes from its format."""
        given = settings.labels
        overrides = given.model_dump(include={"fps", "first_frame", "first_phase"}, exclude_none=True)
        format = replace(FORMATS[given.format], **overrides)
        rows = (Numbering(fps, format.first_frame) for fps in (format.fps, given.tool_fps or format.fps))
        return cls(settings.procedure.phases, format.first_phase, *rows)

    def read_phases(self, path: Path, frames: Timeline) -> PhaseLabels:
        """Read the phase of each of `frames` from one video's file, in any form."""
        if is_cholect50(path):
            return self._cholect50(path, frames)
        found = tables_in(path, self.phases)
        # Beside those, a sheet of times alone is more likely a summary.
        tables = (
            [each for each in found if "end" in each.units]
            or [each for each in found if not each.units]
            or found
        )
        if len(tables) > 1:
            parts = "sheets with such a table" if path.suffix.casefold() == ".xlsx" else "tasks"
            raise InputError(
                f"{shown(path)} is named after one video, but has several {parts}. "
                "Keep one, or give a file of all cases another name, such as all-cases."
            )
        if tables and tables[0].units == {"start": ""}:
            with suppress(InputError):  # Bare numbers that span the recording's frames are frames.
                return self._by_frame(PhaseFile.read(path), frames)
        if tables:
            return self.read_table(tables[0], frames)
        try:
            return self._by_frame(PhaseFile.read(path), frames)
        except NoHeader:
            raise no_table(path) from None

    def read_table(self, table: PhaseTable, frames: Timeline) -> PhaseLabels:
        """Read the phase of each of `frames` from one video's rows."""
        if table.units:
            return IntervalTable(table, self.phases, self.first_phase, self.phase_rows, frames).read()
        problems = Problems(table.path)
        return self._by_frame(PhaseFile.of(table.path, table.sound_rows(problems), problems), frames)

    def _by_frame(self, file: PhaseFile, frames: Timeline) -> PhaseLabels:
        counts_from_0 = self.first_phase is None and "0" in file.spellings
        labels = file.labels(self.phases, 0 if counts_from_0 else self.first_phase)
        numbers, own = self.phase_rows.place(labels, frames)
        in_gap = labels.in_gaps(labels.lost_rows(own), own)
        return PhaseLabels(file.path, numbers, np.where(in_gap, UNLABELLED, labels.phase_at(own)))

    def read_tools(self, path: Path, frames: Timeline) -> ToolLabels:
        """Read which tools are in view in each of `frames` that a file covers."""
        labels = ToolLabels.read(path)
        numbers, own = self.tool_rows.place(labels, frames)
        labels.check_gaps(labels.lost_rows(own), own)
        return ToolLabels(path, numbers, labels.tools, labels.in_view_at(own))

    def _cholect50(self, path: Path, frames: Timeline) -> PhaseLabels:
        file = CholecT50File.read(path)
        rows = {frame: {row[-1] for row in each} - {-1} for frame, each in sorted(file.annotations.items())}
        if wrong := [str(n) for n, found in rows.items() if len(found) > 1 or found - set(range(7))]:
            raise InputError(f"{shown(path)}: frame {', '.join(wrong[:20])} needs one phase from 0 to 6.")
        if not (phase_of := {frame: int(*found) for frame, found in rows.items() if found}):
            raise InputError(f"{shown(path)} has no phases.")
        positions = {n: self._position(n, file, path) for n in set(phase_of.values())}
        labels = PhaseLabels(
            path, np.array(list(phase_of)), np.array([positions[n] for n in phase_of.values()])
        )
        # The challenge's files label scattered frames. Where the phase changes between them is not known.
        is_hole = (np.diff(labels.source_frame) > GAP) & (np.diff(labels.phase) != 0)
        labels.check_gaps(is_hole, own := frames.ticks(file.fps))
        labels.check_span(own, "the video")
        return PhaseLabels(path, frames.number[labels.covers(own)], labels.phase_at(own[labels.covers(own)]))

    def _position(self, number: int, file: CholecT50File, path: Path) -> int:
        """Return the position of one of CholecT50's phases among the study's.

        Its phases are Cholec80's, spelt otherwise. A study may use either spelling.
        """
        own = file.categories.get("phase", {}).get(number, "")
        name = own if plain(own) in map(plain, self.phases) else CHOLEC80[number]
        try:
            return self.phases.index(choose("phase", name, self.phases))
        except ValueError as problem:
            raise InputError(f"{shown(path)}: {problem}") from None
