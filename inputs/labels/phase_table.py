"""Finds the table of phases in a file, and tells what each of its columns holds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from surgtwin.inputs import InputError
from surgtwin.inputs.tables.reader import Row, Sheet, first_records, read_grids, rows_below
from surgtwin.inputs.text import Problems, plain, shown

_UNITS = ("", "time", "s", "sec", "seconds", "time s", "mm:ss", "hh:mm:ss", "time mm:ss", "time hh:mm:ss")
_SYNONYMS = {
    "start": [f"{word} {unit}" for word in ("start", "begin", "from") for unit in _UNITS],
    "end": [f"{word} {unit}" for word in ("end", "stop", "to") for unit in _UNITS],
    "phase": ["phase", "phase name"],
    "origin": ["origin"],
    "case": ["case", "video"],
}
_KNOWN = {plain(each): name for name, synonyms in _SYNONYMS.items() for each in synonyms}


@dataclass(frozen=True)
class PhaseTable:
    """Holds a table's rows, with their cells under the names of what the columns hold."""

    path: Path
    sheet: str
    headings: dict[str, str]
    """As they were typed, by what each column holds."""
    rows: Iterable[Row]
    problems: Problems


def phase_tables(path: Path) -> Iterator[PhaseTable]:
    """Yield a text file's table of phases, or that of each sheet that has one."""
    for grid in read_grids(path):
        for line, cells in first_records(grid):
            if {"start", "end", "phase"} <= set(header := [_KNOWN.get(plain(cell), "") for cell in cells]):
                problems = Problems(path)
                for name in ("start", "end", "phase"):
                    if header.count(name) > 1:
                        problems.add(line, f"there are two columns called {name}.")
                headings = {name: cell for name, cell in zip(header, cells, strict=True) if name}
                yield PhaseTable(
                    path, grid.name, headings, rows_below(grid, line, header, problems), problems
                )
                if not isinstance(grid, Sheet):
                    return
                break


def only_table(path: Path) -> PhaseTable | None:
    """Return the table of a file that is of one video, or None if it has none."""
    table, *others = list(phase_tables(path)) or [None]
    if others:
        raise InputError(f"{shown(path)} has several sheets with such a table. Keep one.")
    return table
