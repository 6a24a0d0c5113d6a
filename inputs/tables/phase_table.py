"""A table of phases, whoever wrote it, as rows whose cells are named for what they hold."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from surgtwin.inputs import InputError
from surgtwin.inputs.tables.boris import paired_events
from surgtwin.inputs.tables.phase_columns import Layout, find_layout
from surgtwin.inputs.tables.phase_headings import TIMES, heading
from surgtwin.inputs.tables.phase_names import is_label
from surgtwin.inputs.tables.reader import Grid, Record, Row, Sheet, first_records, read_grids
from surgtwin.inputs.text import Problems, plain, shown

_TOTAL = re.compile(r"(grand|sub)?(totale?s?|sum|summe|gesamt)(duration|time|dauer|zeit)?")
_MOST_NAMES = 12


@dataclass(frozen=True)
class PhaseTable:
    """Holds the rows of a table or of a tool's export.

    A row has a `phase`, and either a `Frame` or a `start` with perhaps an `end` or a `duration`. It may have
    a `case`, an `origin`, a `track` and a `kind`, and the length of the recording that was labelled. One that
    could not be read has a `fault`.
    """

    path: Path
    units: Mapping[str, str]
    """Of each column of times that it has; empty where that is not said. A table of frames has none."""
    rows: Iterable[Row]
    """They may be read as they are asked for, and then only once."""
    name: str = ""
    """Of its sheet, or of the video that a tool showed."""
    is_export: bool = False
    """Whether it is a tool's, and may hold other events beside the phases."""
    has_cases: bool = False

    def sound_rows(self, problems: Problems) -> Iterator[Row]:
        """Yield the rows that could be read, and add the others to `problems`."""
        for row in self.rows:
            if "fault" in row.cells:
                problems.add(row.line, row.text("fault"))
            else:
                yield row


def typed_tables(path: Path, phases: Sequence[str], is_video: Callable[[str], object]) -> list[PhaseTable]:
    """Return a text file's table of phases, or that of each sheet that has one."""
    tables, doubtful = [], []
    for grid in read_grids(path):
        if layout := find_layout(records := list(first_records(grid)), phases, is_video):
            table = _table(path, grid, layout, phases)
            if isinstance(grid, Sheet):
                tables.append(table)
            elif _is_split_at_decimals(records, layout):
                doubtful.append(table)
            else:
                return [table]
    return tables or doubtful[:1]


def _is_split_at_decimals(records: Sequence[Record], layout: Layout) -> bool:
    """Say whether a cell still holds another delimiter, as those of `0,5;30,2;Hook` do if cut at commas."""
    used = [column for role, column in layout.columns.items() if role in (*TIMES, "phase")]
    cells = (cells[n] for line, cells in records if line > layout.header_line for n in used if n < len(cells))
    return any(re.match(r"\d+[;\t]", cell) for cell in cells)


def no_table(path: Path) -> InputError:
    """Return the error for a file with no table of phases. It says what was found, and what is taken."""
    lines = [cells for grid in read_grids(path)[:3] for _, cells in islice(first_records(grid), 5)]
    names = [
        repr(cell[:40]) for cell in max(lines, key=lambda cells: sum(map(bool, cells)), default=[]) if cell
    ]
    found = f"Its columns are {', '.join(names[:_MOST_NAMES])}." if names else "It is empty."
    return InputError(
        f"{shown(path)} has no table of phases. {found} A table has the columns Start, End and Phase; or "
        "Start, Duration and Phase; or Start and Phase; or Frame and Phase. Exports of ELAN, BORIS, CVAT and "
        "Label Studio are read too."
    )


def _table(path: Path, grid: Grid, layout: Layout, phases: Sequence[str]) -> PhaseTable:
    typed = {role: "".join(layout.header[column:][:1]) for role, column in layout.columns.items()}
    is_elan, is_boris = " - " in typed.get("start", ""), heading(typed["phase"]).role == "behavior"
    rows: Iterable[Row] = _rows(grid, layout, phases)
    if is_boris:
        rows = paired_events(rows, first_records(grid))
    elif is_elan:  # It has a column for each tier.
        rows = (row for row in rows if row.text("phase") or "fault" in row.cells)
    doubled = (
        Row(layout.header_line, {"fault": f"there are two columns called {name}."}, "")
        for role, name in typed.items()
        if role in (*TIMES, "phase", "Frame")
        and name
        and list(map(plain, layout.header)).count(plain(name)) > 1
    )
    units = {role: heading(typed[role]).unit for role in TIMES if role in typed}
    doubts = [Row(layout.header_line, {"fault": layout.doubt}, "")] * bool(layout.doubt)
    table = PhaseTable(path, units, chain(doubled, doubts, rows), grid.name, has_cases="case" in typed)
    if is_boris:
        return replace(table, units={"start": "s", "end": "s"}, is_export=True)
    return replace(table, is_export=is_elan or "track" in typed)


def _rows(grid: Grid, layout: Layout, phases: Sequence[str]) -> Iterator[Row]:
    """Yield the rows, but for totals, remarks and repeated headers. A case holds until the next is named."""
    case, telling = "", [role for role in layout.columns if role in (*TIMES[:2], "phase", "Frame")]
    header, width = layout.header, len(layout.header)
    for line, values in grid.records(below=layout.header_line):
        cells = {role: values[column] for role, column in layout.columns.items() if column < len(values)}
        name = cells.get("phase", "")
        if not (is_label(name, phases) or name[:1].isdecimal()):
            filled = list(filter(None, values))
            is_remark = len(filled) == 1 and filled[0].startswith("#")
            if is_remark or values == header or any(_TOTAL.fullmatch(plain(cell)) for cell in filled):
                continue
        if "case" in layout.columns:
            case = cells["case"] = cells.get("case") or case
        # In text, a value too many means that a decimal comma has split a number.
        if width and grid.decimal_mark and any(values[width:]):
            yield Row(
                line, {"case": case, "fault": f"{len(values)} values stand under {width} column names."}, ""
            )
        elif any(map(cells.get, telling)):
            yield Row(line, cells, grid.decimal_mark)
