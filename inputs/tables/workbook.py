"""The cells of an Excel workbook, as text."""

import datetime
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from surgtwin.inputs import InputError
from surgtwin.inputs.limits import MOST_BYTES, MOST_ROWS
from surgtwin.inputs.text import shown

_COLUMNS = 64


class CellTimeWithSeconds(str):
    """Marks the time in a workbook's cell that holds seconds, but shows only hours and minutes."""


def read_sheets(path: Path) -> dict[str, list[tuple[int, list[str]]]]:
    """Return, by the name of each visible sheet, the number and the cells of each row that is not empty."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise InputError(f"{shown(path)} unpacks to more than the limit of {MOST_BYTES // 10**6} MB.")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # About styles.
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            allowance = iter(range(MOST_ROWS))
            visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
            return {sheet.title: list(_rows(path, sheet, allowance)) for sheet in visible}
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise.
        raise InputError(
            f"{shown(path)} cannot be read as a workbook ({error}). Save it again as .xlsx, with no password."
        ) from None


def _rows(path: Path, sheet: Any, allowance: Iterator[int]) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the cells of each row that is not empty.

    Each row uses up one of the `allowance`, also those that openpyxl fills in before a distant one.
    """
    sheet.reset_dimensions()  # Some programs write a wrong extent, and later rows would be lost.
    filler = None
    for number, row in enumerate(sheet.iter_rows(max_col=_COLUMNS), 1):
        if next(allowance, None) is None:
            raise InputError(
                f"{shown(path)} has more rows than the limit of {MOST_ROWS:,}. "
                "Copy the table to a new workbook."
            )
        if row is filler or all(cell.value is None for cell in row):
            filler = row
        else:
            yield number, list(map(_text, row))


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if not isinstance(value, datetime.timedelta):
        return "" if value is None else str(value).strip()
    minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
    clock = "{:.0f}:{:02.0f}".format(*divmod(minutes, 60))
    if "s" in cell.number_format.casefold():
        return f"{clock}:{seconds:06.3f}"
    # A typed 12:30 is kept as hours and minutes. It is passed on as it is shown.
    return CellTimeWithSeconds(f"{clock}:{seconds:06.3f}") if seconds else clock
