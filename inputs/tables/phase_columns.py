"""Tells which columns of a table hold the phases, their times and the case: by heading, or by content."""

from collections.abc import Callable, Sequence
from itertools import combinations, permutations, product
from typing import NamedTuple

import numpy as np

from surgtwin.inputs.tables.phase_headings import TIMES, heading
from surgtwin.inputs.tables.phase_names import is_label
from surgtwin.inputs.tables.reader import Record, Row
from surgtwin.inputs.tables.times import SLACK_S, time_in

_MOST_COLUMNS, _MOST_TIMES = 64, 8
_SEXAGESIMAL = {"h", "min", "s"}


class Layout(NamedTuple):
    """Says where a table's rows begin, and which column holds what."""

    header_line: int
    """The rows are below it."""
    header: list[str]
    """As typed. It is empty if the table has none."""
    columns: dict[str, int]
    """By role, as `heading` names them."""
    doubt: str = ""
    """A sentence on a column that is not read, though it seems to be part of the times."""


def find_layout(
    records: Sequence[Record], phases: Sequence[str], is_video: Callable[[str], object]
) -> Layout | None:
    """Return the layout of the table of phases that begins with these records, or None if they hold none."""
    line, header = max(records, key=lambda record: _likeness(record[1]), default=(0, []))
    is_headed = bool(_likeness(header))
    rows = [record for record in records if record[0] > line or not is_headed]
    roles = [heading(cell).role for cell in header] if is_headed else []
    if (phase := _phase_column(roles, [cells for _, cells in rows], phases)) is None:
        return None
    named = [cells for _, cells in rows if is_label(_cell(cells, phase), phases)]
    columns = _by_heading(header if is_headed else []) | {"phase": phase}
    if "Frame" in columns and not {"start", "end"} <= columns.keys():
        columns = {role: column for role, column in columns.items() if role not in TIMES}
    else:
        columns.pop("Frame", None)
        if "start" not in columns or not columns.keys() & {"end", "duration"}:
            columns |= _by_times(named, columns)
        if "start" not in columns:
            return None
    if not is_headed:
        if _is_bare_frame_table(records):
            return None
        is_row = (cells in named or time_in(_cell(cells, columns["start"])) >= 0 for _, cells in rows)
        first = list(is_row).index(True)
        above = rows[first - 1][1] if first else []
        line, header, rows = rows[first][0] - 1, above if sum(map(bool, above)) > 1 else [], rows[first:]
    columns |= _case_column(roles, [cells for _, cells in rows], set(columns.values()), is_video)
    if not header and 0 not in columns.values() and len({cells[0] for cells in named}) == 1:
        columns["track"] = 0  # ELAN's tier.
    return Layout(line, header, columns, _doubt(header, named, columns) if "start" in columns else "")


def _doubt(header: Sequence[str], rows: Sequence[list[str]], columns: dict[str, int]) -> str:
    """Return a sentence if another column seems to hold a part of the starts, or the missing ends."""
    if len(rows) < 2 or not (used := _cell(header, columns["start"])):
        return ""
    start, unit = np.array([time_in(_cell(cells, columns["start"])) for cells in rows]), heading(used).unit
    for column, name in enumerate(header[:_MOST_COLUMNS]):
        values, own = np.array([time_in(_cell(cells, column)) for cells in rows]), heading(name)
        if (
            column in (columns["start"], columns["phase"], columns.get("case"))
            or not (values[:-1] >= 0).all()
        ):
            continue
        if unit in _SEXAGESIMAL and own.unit in _SEXAGESIMAL - {unit} and own.role == heading(used).role:
            finer = values if own.unit == "s" or unit == "h" else start
            if not (finer >= 60).any():
                return f"the times are split over {used!r} and {name!r}. Write each in one cell, as hh:mm:ss."
        elif not own.role and not columns.keys() & {"end", "duration"}:
            # As ends or as durations, they would account for much of the time up to the next start.
            steps = np.diff(start)
            if any(
                ((each > steps / 4) & (each < 2 * steps)).all()
                for each in (values[:-1], (values - start)[:-1])
            ):
                return f"{name!r} seems to hold ends or durations. Call it End or Duration, or delete it."
    return ""


def _likeness(cells: Sequence[str]) -> int:
    """Return how much a line looks like the header. One that holds a time is a title, or a row."""
    roles = {heading(cell).role for cell in cells[:_MOST_COLUMNS]}
    timed, named = roles & {*TIMES, "time", "Frame"}, roles & {"phase", "label", "behavior"}
    if not timed or sum(map(bool, cells)) < 2 or (not named and any(time_in(cell) >= 0 for cell in cells)):
        return 0
    return 1 + bool(named) + ("phase" in roles) + ({"start", "end"} <= roles)


def _by_heading(header: Sequence[str]) -> dict[str, int]:
    """Return the first column of each role. Of several for one time, one that gives its unit is taken."""
    columns: dict[str, int] = {}
    for column, cell in sorted(enumerate(header), key=lambda each: heading(each[1]).unit in ("", "frames")):
        if (role := heading(cell).role) not in ("", "case", "label"):
            columns.setdefault(role, column)
    if "time" in columns:
        columns.setdefault("start", columns.pop("time"))
    return columns


def _phase_column(roles: Sequence[str], rows: Sequence[list[str]], phases: Sequence[str]) -> int | None:
    """Return the column called Phase, unless it names none of the study's phases and another column does."""
    known = [sum(is_label(_cell(cells, n), phases) for cells in rows) for n in range(_width(rows))]
    if "phase" in roles:
        column = roles.index("phase")
        if any(is_label(cell := _cell(cells, column), phases) or cell.isdecimal() for cells in rows):
            return column
    if any(known):
        return int(np.argmax(known))
    return next((roles.index(role) for role in ("phase", "behavior", "label") if role in roles), None)


def _by_times(rows: Sequence[list[str]], known: dict[str, int]) -> dict[str, int]:
    """Return the start, and the end or duration, if the rows of phases leave no doubt which they are."""
    times, candidates = _time_columns(rows, known), []
    for role, (first, second) in product(TIMES[1:], permutations(times, 2)):
        start, end = times[first], times[second] + (times[first] if role == "duration" else 0)
        is_allowed = known.get("start", first) == first and known.get(role, second) == second
        if is_allowed and (fit := _fit(start, end)):
            candidates.append((fit, {"start": first, role: second}, np.r_[start, end]))
    if candidates:
        # Where a column could be either, it is taken for the ends. At worst, that leaves time unlabelled.
        fit, columns, bounds = max(candidates, key=lambda each: each[0])
        alike = (each for own, roles, each in candidates if (own, roles.keys()) == (fit, columns.keys()))
        has_rival = any((abs(each - bounds) > SLACK_S).any() for each in alike)
        # Any small numbers would do for durations with gaps.
        return {} if has_rival or (fit, "duration" in columns) == (1, True) else columns
    if "start" not in known and len(times) == 1:
        ((column, start),) = times.items()
        if start[0] == 0 and (np.diff(start) > 0).all():  # Ends or durations would not begin at 0.
            return {"start": column}
    return {}


def _time_columns(rows: Sequence[list[str]], known: dict[str, int]) -> dict[int, np.ndarray]:
    """Return the columns that may be times, but for those that repeat others, as many of ELAN's do."""
    times: dict[int, np.ndarray] = {}
    for column in sorted(range(_width(rows)), key=lambda column: column != known.get("start")):
        values = np.array([time_in(_cell(cells, column)) for cells in rows])
        is_free = column == known.get("start") or column not in known.values()
        is_counter = len(rows) > 1 and (values == np.arange(len(rows)) + 1).all()
        earlier = [*times.values(), *(end - start for start, end in combinations(times.values(), 2))]
        is_copy = any((abs(values / scale - each) < 0.5).all() for each in earlier for scale in (1, 1e3))
        if is_free and (values[: max(1, len(rows) - 1)] >= 0).all() and not is_counter and not is_copy:
            times[column] = values
        if len(times) == _MOST_TIMES:
            break
    return times


def _fit(start: np.ndarray, end: np.ndarray) -> int:
    """Return 2 if these intervals follow each other closely, 1 if they do with gaps, and 0 if they do not."""
    goes_on = np.diff(start) > 0  # In a table of all cases, the times begin again with each.
    pauses = (start[1:] - end[:-1])[goes_on]
    is_in_order = (start[1:][~goes_on] < end[0]).all() and 2 * len(pauses) >= len(goes_on)
    if not is_in_order or (end < start).any() or (pauses < -SLACK_S).any():
        return 0
    return 1 + bool((pauses <= SLACK_S).all())


def _case_column(
    roles: Sequence[str], rows: Sequence[list[str]], taken: set[int], is_video: Callable[[str], object]
) -> dict[str, int]:
    """Return the column that names the most videos. Mere numbers count only under a heading such as Case."""
    votes = {}
    for column in set(range(_width(rows))) - taken:
        is_headed, names = _cell(roles, column) == "case", {_cell(cells, column) for cells in rows}
        named = sum(bool(is_video(name)) for name in names if is_headed or not name.isdecimal())
        if named or is_headed:
            votes[column] = named, is_headed, -column
    return {"case": max(votes, key=votes.__getitem__)} if votes else {}


def _is_bare_frame_table(records: Sequence[Record]) -> bool:
    """Return whether the rows are a number and a phase under no known heading. Those numbers are frames."""
    return any(
        sum(map(bool, cells)) == 2 and Row(line, {"": cells[0]}, "").is_number("")
        for line, cells in records[:2]
    )


def _width(rows: Sequence[list[str]]) -> int:
    return min(_MOST_COLUMNS, max(map(len, rows), default=0))


def _cell(cells: Sequence[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""
