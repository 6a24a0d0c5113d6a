"""BORIS's exports: tabular events, with a row for each START and STOP, or aggregated ones."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from surgtwin.inputs.tables.phase_headings import heading
from surgtwin.inputs.tables.reader import Record, Row
from surgtwin.inputs.text import plain


def paired_events(rows: Iterable[Row], first_records: Iterable[Record]) -> Iterator[Row]:
    """Yield a row for each state and each point event, timed from the recording's start.

    BORIS adds an observation's offset to its times. Before version 8 that stands above the table.
    """
    above = next((cells[1:2] for _, cells in first_records if heading(cells[0]).role == "offset"), [])
    begun: dict[tuple[str, ...], Row] = {}
    for typed in rows:
        row = _without_offset(replace(typed, cells={"offset": "".join(above)} | typed.cells))
        kind, state = (
            row.text("kind").upper(),
            (row.text("case"), row.text("subject"), plain(row.text("phase"))),
        )
        if kind == "START":
            if unclosed := begun.get(state):
                yield unclosed
            begun[state] = row
        elif kind != "STOP":
            yield _with(row, end="", duration="", kind="point") if kind == "POINT" else row
        elif start := begun.pop(state, None):
            yield _with(start, end=row.text("start"))
        else:
            yield _with(row, fault=f"{row.text('phase')} stops, but has not started.")
    yield from begun.values()


def _without_offset(row: Row) -> Row:
    """BORIS writes a decimal point, whatever the delimiter."""
    row = replace(row, decimal_mark="")
    try:
        if row.text("offset") and (offset := row.number("offset")):
            times = (time for time in ("start", "end") if row.text(time))
            return _with(row, **{time: f"{row.number(time) - offset:.3f}" for time in times})
    except ValueError as problem:
        return _with(row, fault=str(problem))
    return row


def _with(row: Row, **cells: str) -> Row:
    return replace(row, cells=row.cells | cells)
