"""Writes a video's phase labels for the review page. Nothing that someone typed is lost by it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.labels.reader import LabelReader, phases_of
from surgtwin.inputs.labels.rows import UNLABELLED, PhaseLabels, phase_position
from surgtwin.inputs.sidecars import REPLACED
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.tables.layout import NewRow, TableLayout
from surgtwin.inputs.tables.reader import Table, read_table
from surgtwin.inputs.tables.times import readings
from surgtwin.inputs.text import Problems, shown
from surgtwin.inputs.versions import unchanged, version_of
from surgtwin.inputs.video.source import Timeline
from surgtwin.storage_schema.durable import replace_file

_COLUMNS = ("Start", "End", "Phase", "Origin")


class Stretch(NamedTuple):
    """Gives a phase to the frames from one on, until the next stretch."""

    row: int
    phase: int
    """A position among the study's phases, or `UNLABELLED`."""
    origin: str = ""
    """Empty, or else the prediction that it agreed with when it was made."""


class SavedLabels(NamedTuple):
    """Says where labels were written."""

    path: Path
    version: str
    kept: Path | None
    """The copy of the file as it was, unless all that it held is in the new one."""


class _TypedRow(NamedTuple):
    line: int
    start_s: float
    phase: int
    has_remarks: bool


@dataclass(frozen=True)
class LabelRevision:
    """Holds a video's phase labels at its sampled frames, and the version of the file that they are from."""

    study: StudyFolder
    video: str
    frames: Timeline
    stretches: Sequence[Stretch]
    version: str

    @classmethod
    def read(cls, study: StudyFolder, video: str, frames: Timeline) -> Self:
        """Read a video's labels. Without any, it is one unlabelled stretch."""
        # The version is taken first, so that a change between the two readings is noticed.
        version = version_of(study.labels_file(video))
        return cls(study, video, frames, _stretches(phases_of(study, video, frames), frames), version)

    def save(self, stretches: Sequence[Stretch], end_s: float) -> SavedLabels:
        """Write `stretches` in place of the labels that were read. The last one ends at `end_s`.

        A text table of Start, End and Phase keeps its name, columns and comments. Any other form gives way to
        `NAME-phase.csv`. A table of all cases, and a file that holds triplets too, are left as they are.
        """
        study, video = self.study, self.video
        with unchanged(study, video, StudyFolder.labels_file, self.version):
            old = study.labels_file(video)
            is_own = old.exists() and not study.shared_rows(video) and old != study.triplets_file(video)
            if is_own and (edited := self._edited(old, stretches, end_s)):
                path, (content, loses_nothing) = old, edited
            else:
                path, loses_nothing = study.root / "labels" / f"{video}-phase.csv", not is_own
                content = TableLayout.new(*_COLUMNS).with_rows(list(self._rows(stretches, end_s, [])))
            if not (loses_nothing or old.parent.resolve().is_relative_to(study.root.resolve())):
                raise InputError(
                    f"{shown(old)} lies in a linked folder, which may be a dataset's, so nothing was saved. "
                    "Link or copy that folder's files into labels/ one by one, and save again."
                )
            kept = None if loses_nothing else _keep_copy(old, study.root / "labels" / REPLACED)
            replace_file(path, content)  # Not through a link, which may lead into a public dataset.
            if is_own and old != path:
                old.unlink()
            return SavedLabels(path, version_of(path), kept)

    def _edited(self, path: Path, stretches: Sequence[Stretch], end_s: float) -> tuple[bytes, bool] | None:
        """Return a file with the new rows, and whether it needs no copy; or None if it cannot hold them."""
        if path.suffix.casefold() not in (".csv", ".tsv", ".txt"):
            return None
        with suppress(InputError, ValueError), TemporaryDirectory() as folder:
            table = read_table(path, _COLUMNS[:3], _COLUMNS[3:], Problems(path))
            typed = list(self._typed_rows(table))
            rows = list(self._rows(stretches, end_s, typed))
            content = TableLayout.of(path, table).with_rows(rows)
            # Another of its columns, such as a duration, may contradict the new times.
            (trial := Path(folder, path.name)).write_bytes(content)
            labels = LabelReader.of(self.study.settings).read_phases(trial, self.frames)
            if _stretches(labels, self.frames) == list(stretches):
                staying = {row.line for row in rows}
                drops_remarks = any(row.has_remarks and row.line not in staying for row in typed)
                return content, "Origin" in table.header and not drops_remarks
        return None

    def _typed_rows(self, table: Table) -> Iterator[_TypedRow]:
        reader, reading = LabelReader.of(self.study.settings), readings(table.rows, _COLUMNS[:2])[0]
        for row in table.rows:
            phase = phase_position(row.text("Phase"), reader.phases, reader.first_phase)
            has_remarks = any(text for column, text in row.cells.items() if column not in _COLUMNS)
            yield _TypedRow(row.line, reading.seconds(row, "Start"), phase, has_remarks)

    def _rows(
        self, stretches: Sequence[Stretch], end_s: float, typed: Sequence[_TypedRow]
    ) -> Iterator[NewRow]:
        """Yield a row for each stretch. It takes the place of the nearest typed row of its phase.

        A typed start that lies between two frames stays, unless its boundary was moved.
        """
        time_s = self.frames.ticks(1000) / 1000
        exact = {int(np.searchsorted(time_s, row.start_s)): row.start_s for row in typed}
        starts = [exact.get(each.row, round(float(self.frames.time_s[each.row]), 3)) for each in stretches]
        line_of: dict[int, int] = {}
        for _, number, line in sorted(
            (abs(row.start_s - starts[number]), number, row.line)
            for number, stretch in enumerate(stretches)
            for row in typed
            if row.phase == stretch.phase
        ):
            if number not in line_of and line not in line_of.values():
                line_of[number] = line
        for number, (start, end) in enumerate(zip(starts, [*starts[1:], round(end_s, 3)], strict=True)):
            _, phase, origin = stretches[number]
            name = "unlabelled" if phase == UNLABELLED else self.study.settings.procedure.phases[phase]
            yield NewRow(dict(zip(_COLUMNS, (start, end, name, origin), strict=True)), line_of.get(number))


def _stretches(labels: PhaseLabels | None, frames: Timeline) -> list[Stretch]:
    if labels is None:
        return [Stretch(0, UNLABELLED)]
    phase, origin = labels.phase_at(frames.number), labels.origin_at(frames.number)
    starts = np.flatnonzero(np.r_[True, (phase[1:] != phase[:-1]) | (origin[1:] != origin[:-1])])
    return [Stretch(int(row), int(phase[row]), str(origin[row])) for row in starts]


def _keep_copy(path: Path, folder: Path) -> Path:
    names = (folder / (f"{path.name}.{number}" if number else path.name) for number in count())
    replace_file(copy := next(name for name in names if not name.exists()), path.read_bytes())
    return copy
