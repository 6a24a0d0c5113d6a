"""Where each video's phase labels lie: in a file of its own, or in a table of all cases.

What a file holds is remembered until it changes, so that asking about thousands of videos reads none.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from surgtwin.inputs import InputError
from surgtwin.inputs.label_memory import LabelMemory
from surgtwin.inputs.sidecars import PHASE_KINDS, SidecarFiles
from surgtwin.inputs.tables.all_cases import VideoNames, cases_in, tables_in
from surgtwin.inputs.tables.phase_headings import TIMES
from surgtwin.inputs.tables.phase_names import is_unlabelled
from surgtwin.inputs.tables.phase_table import PhaseTable
from surgtwin.inputs.text import shown
from surgtwin.storage_schema.digests import Stamp, stamp
from surgtwin.storage_schema.keys import fingerprint


class SharedRows(NamedTuple):
    """Describes one case's rows in a table of all cases."""

    path: Path
    sheet: str
    digest: str
    """Of what they say, wherever they stand in the table."""
    has_labels: bool


@dataclass(frozen=True)
class PhaseFiles:
    """Finds the phase labels of a study's videos. A video's own file comes before its rows in a table."""

    files: SidecarFiles
    videos: Collection[str]
    phases: Sequence[str]
    memory: LabelMemory

    def own(self, video: str) -> Path | None:
        """Return the file that is named after a video, or None."""
        return self.files.first(PHASE_KINDS, video)

    def shared(self, video: str) -> SharedRows | None:
        """Return the rows that count for a video, if they are in a table of all cases."""
        if self.own(video) or not (found := self.cases.get(video)):
            return None
        if len(found) > 1:
            first, second = (shown(each.path) + f" ({each.sheet})" * bool(each.sheet) for each in found[:2])
            raise InputError(f"{first} and {second} both have rows of {video}. Keep those of one.")
        return found[0]

    def table(self, video: str) -> PhaseTable | None:
        """Read the `shared` rows of a video."""
        if not (rows := self.shared(video)):
            return None
        try:
            if (key := (rows.path, stamp(rows.path))) not in self._parsed:
                self._parsed[key] = dict(cases_in(rows.path, self.phases, self._names))
            return self._parsed[key][video]
        except (KeyError, OSError):
            raise InputError(f"{shown(rows.path)} has just been changed. Try again.") from None

    def has_labels(self, video: str) -> bool:
        """Return whether any of a video's time is given a phase. A faulty file counts."""
        try:
            if own := self.own(video):
                return self.memory.of_file(own, "has labels", self.phases, lambda: self._says_something(own))
            return bool((rows := self.shared(video)) and rows.has_labels)
        except InputError:
            return True

    @cached_property
    def cases(self) -> dict[str, list[SharedRows]]:
        """Return the rows in the tables of all cases, by video. A case of no video keeps its name."""
        cases = defaultdict[str, list[SharedRows]](list)
        for path, found in self._contents.items():
            for name, *rows in found.get("cases", ()):
                cases[name].append(SharedRows(path, *rows))
        return dict(cases)

    @cached_property
    def tables(self) -> set[Path]:
        """Return the tables of all cases that have rows of some video."""
        return {rows.path for video in self.videos for rows in self.cases.get(video, ())}

    def fault_of(self, stray: Path) -> str:
        """Return why a file that is named after no video could not be searched for cases, or nothing."""
        return self._contents.get(stray, {}).get("fault", "")

    @cached_property
    def _contents(self) -> dict[Path, dict[str, Any]]:
        strays = [path for kind in PHASE_KINDS for path in self.files.strays_of(kind)]
        about = fingerprint([sorted(self.videos), self.phases]) if strays else ""
        return {
            path: self.memory.of_file(path, "cases", about, partial(self._search, path)) for path in strays
        }

    def _search(self, path: Path) -> dict[str, Any]:
        try:
            cases = cases_in(path, self.phases, self._names)
            return {
                "cases": [[name, each.name, _digest(each), self._has_phase(each)] for name, each in cases]
            }
        except InputError as error:
            return {"fault": str(error)}

    def _says_something(self, path: Path) -> bool:
        tables = tables_in(path, self.phases)
        return not tables or any(map(self._has_phase, tables))

    def _has_phase(self, table: PhaseTable) -> bool:
        """Phases that are listed with no times yet do not count. A table with no rows is faulty, and does."""
        has_rows = False
        for row in table.rows:
            is_filled = any(map(row.text, (*TIMES, "Frame", "fault")))
            if is_filled and not is_unlabelled(row.text("phase"), self.phases):
                return True
            has_rows = True
        return not has_rows

    @cached_property
    def _parsed(self) -> dict[tuple[Path, Stamp], dict[str, PhaseTable]]:
        return {}

    @cached_property
    def _names(self) -> VideoNames:
        return VideoNames(self.videos)


def _digest(table: PhaseTable) -> str:
    rows = (sorted(cell for cell in row.cells.items() if cell[1] and cell[0] != "case") for row in table.rows)
    return fingerprint([dict(table.units), sorted(rows)])
