"""Times in tables: `00:12:30`, `12:30`, `750`, `12 min 30 s`, or the timecode `00:12:30:05`.

A cell need not show its unit: `0:45` may be seconds or minutes. So a reading is chosen for a whole table,
among those that its cells suggest, by which of them fits the recording.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from itertools import product

from surgtwin.inputs.limits import MOST_HOURS
from surgtwin.inputs.tables.reader import Row
from surgtwin.inputs.tables.workbook import CellTimeWithSeconds

SLACK_S = 1.0
"""Players show whole seconds, so one phase may end at 12:29 and the next start at 12:30."""

_LONG = re.compile(r"(\d{1,4}):([0-5]?\d):([0-5]\d(?:[.,]\d+)?)")
_SHORT = re.compile(r"(\d{1,4}):([0-5]\d(?:[.,]\d+)?)")
_PADDED = re.compile(r"(\d{1,4}):([0-5]?\d):00(?:[.,]0+)?")
_DOTTED = re.compile(r"(\d{1,4})[.,]([0-5]\d|[1-5])")
_TIMECODE = re.compile(r"(\d\d?):([0-5]\d):([0-5]\d)([:;])(\d{2,3})")

_UNIT_S = {"h": 3600, "min": 60, "s": 1, "ms": 0.001}
_UNIT_OF = {
    word: unit
    for unit, words in {
        "h": "h hr hrs hour hours std",
        "min": "m mn min mins minute minutes minuten ' \u2032 \u2019",
        "s": "s sec secs second seconds sek sekunden secondes \" '' ″ \u2032\u2032 \u2019\u2019 ”",
        "ms": "ms msec",
    }.items()
    for word in words.split()
}
_AMOUNT = re.compile(r"(\d[\d:]*(?:[.,]\d+)?)\s*(?:([^\d\s.,:]+)[.,:]?\s*|$)")
_LONGEST = 60
_TIMECODE_FPS = {"pal": 25, "pal50": 50, "ntsc": 30}
"""ELAN's. Its NTSC drops frames, and so keeps to the clock."""


@dataclass(frozen=True)
class TimeFormat:
    """Holds one way to read all the times of a table."""

    short_is_hours: bool = False
    """Whether `1:10` is hours and minutes, and not minutes and seconds."""
    padded_is_minutes: bool = False
    """Whether `1:10:00` is a typed `1:10` to which Excel added `:00`, as `45:10:00` always is."""
    dotted_is_minutes: bool = False
    """Whether `5.30` is minutes and seconds. A spreadsheet shortens it to `5.3`."""
    units: Mapping[str, str] = field(default_factory=dict, hash=False)
    """By column, as its heading gives it: `h`, `min`, `s` or `ms`."""
    fps: float | None = None
    """Of the recording, without which timecode is not read."""

    def seconds(self, row: Row, column: str) -> float:
        """Return a cell's time in seconds, or raise ValueError with a sentence for the user."""
        text, unit = row.text(column), self.units.get(column, "")
        if self.dotted_is_minutes and (dotted := _DOTTED.fullmatch(text)):
            return _sexagesimal(dotted[1], dotted[2].ljust(2, "0"))
        if not text or row.is_number(column):
            return row.number(column) * _UNIT_S.get(unit, 1)
        if short := _SHORT.fullmatch(text):
            return _sexagesimal(*short.groups()) * (60 if self.short_is_hours or unit == "h" else 1)
        if (padded := _PADDED.fullmatch(text)) and (self.padded_is_minutes or _is_overlong(text)):
            return _sexagesimal(*padded.groups())
        if long := _LONG.fullmatch(text):
            return _sexagesimal(*long.groups())
        if (code := _TIMECODE.fullmatch(text)) and (fps := _TIMECODE_FPS.get(unit, self.fps)):
            return _timecode_s(code, fps, column)
        if amounts := amounts_in(text):
            return sum(
                TimeFormat(units={column: own or unit}).seconds(
                    Row(row.line, {column: amount}, row.decimal_mark), column
                )
                for amount, own in amounts
            )
        raise ValueError(
            f"{column} = {text[:_LONGEST]!r} is not a time. Write it as 00:12:30, 12:30, 750 or 12 min 30 s."
        )


def amounts_in(text: str) -> list[tuple[str, str]]:
    """Return the numbers and units in a time such as `1h02` or `1 095 s`, or nothing if it is no such time.

    A last number with no unit has the next smaller one.
    """
    joined = re.sub(r"(?<=\d)\s(?=\d{3}(?!\d))", "", text.casefold()) if len(text) <= _LONGEST else ""
    if not joined or _AMOUNT.sub("", joined):
        return []
    (amounts, words), order = zip(*_AMOUNT.findall(joined), strict=True), list(_UNIT_S)
    if not words[0]:
        return [(joined, "")] if re.fullmatch(r"\d+([.,]\d+)?", joined) and joined != text else []
    units = [_UNIT_OF.get(word) for word in words]
    if not words[-1] and units[-2] in order[:2]:
        units[-1] = order[order.index(str(units[-2])) + 1]
    return (
        list(zip(amounts, map(str, units), strict=True)) if units == [u for u in order if u in units] else []
    )


def says_unit(text: str) -> bool:
    """Return whether a time could not be meant in a larger unit than it is read in."""
    return text.count(":") > 1 or any(unit for _, unit in amounts_in(text))


@lru_cache(maxsize=4096)
def time_in(text: str) -> float:
    """Return about what time a text gives in its plainest reading, or NaN if it is none."""
    try:
        return TimeFormat(fps=100).seconds(Row(0, {"": text}, ""), "") if text[:1].isdecimal() else math.nan
    except ValueError:
        return math.nan


def readings(
    rows: Sequence[Row],
    columns: Sequence[str],
    units: Mapping[str, str] | None = None,
    fps: float | None = None,
) -> list[TimeFormat]:
    """Return the readings that a table's times allow, the plainest first. `units` are its headings'."""
    cells, units = [row.text(column) for row in rows for column in columns], units or {}
    clocks = [cell for cell in cells if ":" in cell]
    decimals = [cell for cell in cells if re.fullmatch(r"\d+[.,]0*[1-9]\d*", cell)]
    says_minutes = any(units.get(column) in ("mm:ss", "min") for column in columns if column != "duration")
    is_padded = any(map(_is_overlong, clocks))
    if any(isinstance(cell, CellTimeWithSeconds) for cell in clocks):
        hours = [True]
    elif any(map(_LONG.fullmatch, clocks)) and not (says_minutes or is_padded):
        hours = [False, True]
    else:
        hours = [False]
    padded = [True, False] if is_padded else [False]
    may_be_dotted = clocks or (says_minutes and any(cell[-3:-2] in (".", ",") for cell in decimals))
    dotted = [False, True] if may_be_dotted and all(map(_DOTTED.fullmatch, decimals)) else [False]
    return [TimeFormat(*choice, units, fps) for choice in product(hours, padded, dotted)]


def ambiguity(
    rows: Sequence[Row], columns: Sequence[str], one: TimeFormat, other: TimeFormat
) -> tuple[int, str] | None:
    """Return the first line on which two readings differ, with a sentence that asks which is meant."""
    for row, column in product(rows, columns):
        if row.text(column) and (first := one.seconds(row, column)) != (second := other.seconds(row, column)):
            return row.line, (
                f"{column} = {row.text(column)!r} is ambiguous among the table's other times: it could be "
                f"{as_clock(first)} or {as_clock(second)}. Write them all as hh:mm:ss, or all as seconds."
            )
    return None


def as_clock(seconds: float) -> str:
    """Return a time as `00:12:30`, with milliseconds if it has any."""
    minutes, rest = divmod(round(seconds, 3), 60)
    return "{:02.0f}:{:02.0f}:".format(*divmod(minutes, 60)) + f"{rest:06.3f}".removesuffix(".000")


def _timecode_s(code: re.Match[str], fps: float, column: str) -> float:
    """A timecode counts frames, at the nearest whole rate. With a semicolon, it skips some numbers."""
    minutes, frame, whole = 60 * int(code[1]) + int(code[2]), int(code[5]), max(1, round(fps))
    if frame >= whole:
        raise ValueError(
            f"{column} = {code[0]!r} counts more frames than the recording's {fps:.4g} a second."
        )
    skipped = whole // 15 * (minutes - minutes // 10) if code[4] == ";" and fps < whole - 0.01 else 0
    return ((60 * minutes + int(code[3])) * whole + frame - skipped) / fps


def _sexagesimal(*fields: str) -> float:
    return reduce(lambda above, field: 60 * above + float(field.replace(",", ".")), fields, 0.0)


def _is_overlong(text: str) -> bool:
    """Return whether a time of whole minutes has too many hours to be meant.

    Excel takes a typed 45:10 for hours, and shows 45:10:00. No recording is that long.
    """
    return bool((padded := _PADDED.fullmatch(text)) and int(padded[1]) >= MOST_HOURS)
