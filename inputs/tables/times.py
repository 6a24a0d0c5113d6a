"""Times in tables: `00:12:30`, `12:30` or `750`.

A cell does not show its unit: `0:45` may be seconds or minutes. So a reading is chosen for a whole table,
among those that its cells suggest, by which of them fits the recording.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product

from surgtwin.inputs.limits import MOST_HOURS
from surgtwin.inputs.tables.reader import Row
from surgtwin.inputs.tables.workbook import CellTimeWithSeconds

_LONG = re.compile(r"(\d{1,4}):([0-5]?\d):([0-5]\d(?:[.,]\d+)?)")
_SHORT = re.compile(r"(\d{1,4}):([0-5]\d(?:[.,]\d+)?)")
_PADDED = re.compile(r"(\d{1,4}):([0-5]?\d):00(?:[.,]0+)?")
_DOTTED = re.compile(r"(\d{1,4})[.,]([0-5]\d|[1-5])")


@dataclass(frozen=True)
class TimeFormat:
    """Holds one way to read all the times of a table."""

    short_is_hours: bool = False
    """Whether `1:10` is hours and minutes, and not minutes and seconds."""
    padded_is_minutes: bool = False
    """Whether `1:10:00` is a typed `1:10` to which Excel added `:00`, as `45:10:00` always is."""
    dotted_is_minutes: bool = False
    """Whether `5.30` is minutes and seconds. A spreadsheet shortens it to `5.3`."""

    def seconds(self, row: Row, column: str) -> float:
        """Return a cell's time in seconds, or raise ValueError with a sentence for the user."""
        text = row.text(column)
        if self.dotted_is_minutes and (dotted := _DOTTED.fullmatch(text)):
            return _sexagesimal(dotted[1], dotted[2].ljust(2, "0"))
        if ":" not in text:
            return row.number(column)
        if short := _SHORT.fullmatch(text):
            return _sexagesimal(*short.groups()) * (60 if self.short_is_hours else 1)
        if (padded := _PADDED.fullmatch(text)) and (self.padded_is_minutes or _is_overlong(text)):
            return _sexagesimal(*padded.groups())
        if long := _LONG.fullmatch(text):
            return _sexagesimal(*long.groups())
        raise ValueError(f"{column} = {text!r} is not a time. Write it as 00:12:30, 12:30 or 750.")


def readings(rows: Sequence[Row], columns: Sequence[str], *, says_minutes: bool = False) -> list[TimeFormat]:
    """Return the readings that a table's times allow, the plainest first.

    `says_minutes` is whether the header gives their unit as `mm:ss`.
    """
    cells = [row.text(column) for row in rows for column in columns]
    clocks = [cell for cell in cells if ":" in cell]
    decimals = [cell for cell in cells if re.fullmatch(r"\d+[.,]0*[1-9]\d*", cell)]
    is_padded = any(map(_is_overlong, clocks))
    if any(isinstance(cell, CellTimeWithSeconds) for cell in clocks):
        hours = [True]
    elif any(map(_LONG.fullmatch, clocks)) and not (says_minutes or is_padded):
        hours = [False, True]
    else:
        hours = [False]
    padded = [True, False] if is_padded else [False]
    dotted = [False, True] if clocks and all(map(_DOTTED.fullmatch, decimals)) else [False]
    return [TimeFormat(*choice) for choice in product(hours, padded, dotted)]


def ambiguity(
    rows: Sequence[Row], columns: Sequence[str], one: TimeFormat, other: TimeFormat
) -> tuple[int, str] | None:
    """Return the first line on which two readings differ, with a sentence that asks which is meant."""
    for row, column in product(rows, columns):
        if (first := one.seconds(row, column)) != (second := other.seconds(row, column)):
            return row.line, (
                f"{column} = {row.text(column)!r} is ambiguous among the table's other times: it could be "
                f"{as_clock(first)} or {as_clock(second)}. Write them all as hh:mm:ss, or all as seconds."
            )
    return None


def as_clock(seconds: float) -> str:
    """Return a time as `00:12:30`, with milliseconds if it has any."""
    minutes, rest = divmod(round(seconds, 3), 60)
    return "{:02.0f}:{:02.0f}:".format(*divmod(minutes, 60)) + f"{rest:06.3f}".removesuffix(".000")


def _sexagesimal(*fields: str) -> float:
    return reduce(lambda above, field: 60 * above + float(field.replace(",", ".")), fields, 0.0)


def _is_overlong(text: str) -> bool:
    """Return whether a time of whole minutes has too many hours to be meant.

    Excel takes a typed 45:10 for hours, and shows 45:10:00. No recording is that long.
    """
    return bool((padded := _PADDED.fullmatch(text)) and int(padded[1]) >= MOST_HOURS)
