"""Files that hold the phases of many videos, told apart by a column, a sheet or a task for each."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from operator import itemgetter
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from surgtwin.inputs.tables.phase_table import PhaseTable, no_table, typed_tables
from surgtwin.inputs.tables.reader import Row, read_grids
from surgtwin.inputs.tables.tool_exports import SUFFIXES, exported_tables, is_cholect50
from surgtwin.inputs.text import folded, plain


class VideoNames:
    """Finds the video that a cell or a sheet's name stands for."""

    def __init__(self, videos: Collection[str]) -> None:
        alike = defaultdict[str, list[str]](list)
        for video in videos:
            alike[_spelling(video)].append(video)
        self._exact = {folded(video): video for video in videos}
        self._alike = {name: each[0] for name, each in alike.items() if len(each) == 1}

    def __call__(self, typed: str) -> str | None:
        """Return the video, or None. The name may be a file's path, as a tool writes it."""
        if not self._exact:
            return None
        if video := self._exact.get(folded(typed)):
            return video
        stem = re.sub(r"\.[a-z]\w{1,3}$", "", PureWindowsPath(unquote(typed)).name, flags=re.IGNORECASE)
        for name in (stem, re.sub(r"^[0-9a-f]{8}-", "", stem)):  # Label Studio puts this before a name.
            if video := self._exact.get(folded(name)) or self._alike.get(_spelling(name)):
                return video
        return None


def tables_in(path: Path, phases: Sequence[str], videos: VideoNames | None = None) -> list[PhaseTable]:
    """Return the tables of phases in a file of any form. CholecT50's and a bare table of frames have none."""
    if path.suffix.casefold() not in SUFFIXES:
        return typed_tables(path, phases, videos or VideoNames(()))
    return [] if is_cholect50(path) else exported_tables(path, phases)


def cases_in(path: Path, phases: Sequence[str], videos: VideoNames) -> Iterator[tuple[str, PhaseTable]]:
    """Yield the rows of each case in a file, under its video's name; or, if it is of none, as it is typed."""
    tables = tables_in(path, phases, videos)
    if not tables and path.suffix.casefold() not in SUFFIXES:
        cells = (
            cell for grid in read_grids(path) for _, cells in islice(grid.records(), 5) for cell in cells
        )
        if any(videos(cell) for cell in cells if not cell.isdecimal()):
            raise no_table(path)
    for table in tables:
        if not (table.has_cases or videos(table.name) or len(tables) > 1):
            continue
        typed = defaultdict[str, list[Row]](list)
        for row in table.rows:
            typed[row.text("case")].append(row)
        cases = defaultdict[str, list[Row]](list)
        # A fault of the header is one of every case.
        faults = [
            row for row in typed[""] if "fault" in row.cells and "case" not in row.cells and len(typed) > 1
        ]
        typed[""] = [row for row in typed[""] if row not in faults]
        for name, rows in filter(itemgetter(1), typed.items()):
            cases[videos(name) or videos(table.name) or name or table.name] += rows
        for name, rows in cases.items():
            yield name, replace(table, rows=faults + rows)


def _spelling(name: str) -> str:
    """`Case 07` is `case_07`, but `1-12` is not `11-2`."""
    return plain(re.sub(r"(?<=\d)[\W_]+(?=\d)", "x", name))
