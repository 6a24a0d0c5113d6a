"""Delimited tables as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from surgtwin.inputs import InputError
from surgtwin.inputs.text import Problems, plain, read_text, shown

_DELIMITERS = ",;\t "
_HEADER_WITHIN = 200
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?")


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, str]
    delimiter: str

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def is_number(self, column: str) -> bool:
        return bool(_NUMBER.fullmatch(self.text(column).replace(",", ".")))

    def number(self, column: str) -> float:
        """Raises ValueError with a sentence for the user."""
        text = self.text(column)
        if not text:
            raise ValueError(f"{column} is empty.")
        # Spreadsheets write semicolons where the comma is the decimal mark. The other mark may group digits.
        mark, grouping = (",", ".") if self.delimiter == ";" else (".", ",")
        if re.fullmatch(rf"[1-9]\d{{0,2}}[{grouping}]\d{{3}}", text):
            either = f"{text.replace(grouping, '')} or {text.replace(grouping, mark)}"
            raise ValueError(f"{column} = {text!r} could be a decimal or thousands. Write {either}.")
        if not _NUMBER.fullmatch(decimal := text.replace(",", ".")):
            raise ValueError(f"{column} = {text!r} is not a number.")
        return float(decimal) + 0.0

    def count(self, column: str) -> int:
        if (text := self.text(column)).isdecimal() and len(text) < 10:  # Nearly all of a million rows.
            return int(text)
        number = self.number(column)
        if (
            not 0 <= number < 2**53
            or not number.is_integer()
            or re.fullmatch(r"[1-9]\d{0,2}[.,]000", self.text(column))
        ):
            raise ValueError(f"{column} = {self.text(column)!r} is not a plain whole number from 0.")
        return int(number)


@dataclass(frozen=True)
class Table:
    header: list[str]
    """Column names: the known ones in their proper spelling, the others as they were typed."""
    rows: list[Row]
    header_line: int
    notes: list[str]
    """Its title and its comments."""


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str], problems: Problems, *, bare: bool = False
) -> Table:
    """The rows below the first line that names the `required` columns. Titles and empty rows are skipped.

    With `bare`, the header may be lacking, or have other names, if the first column holds numbers.
    """
    text = read_text(path)
    known = {plain(name): name for name in (*required, *optional)}

    def table(delimiter: str, header: list[str], header_line: int) -> Table:
        for name in known.values():
            if header.count(name) > 1:
                problems.add(header_line, f"there are two columns called {name}.")
        rows = []
        for line, values in _records(path, text, delimiter, below=header_line):
            if any(values[len(header) :]):
                problems.add(line, f"{len(values)} values stand under {len(header)} column names.")
            else:
                rows.append(Row(line, dict(zip(header, values, strict=False)), delimiter))
        comments = _records(path, text, delimiter, header_line, comments=True) if "#" in text else ()
        notes = [
            *text.split("\n")[: max(0, header_line - 1)],
            *(delimiter.join(cells) for _, cells in comments),
        ]
        return Table(header, rows, header_line, [note for each in notes if (note := each.strip('#,; \t"'))])

    for delimiter in _DELIMITERS:
        for line, cells in islice(_records(path, text, delimiter), _HEADER_WITHIN):
            if set(required) <= set(header := [known.get(plain(cell), cell) for cell in cells]):
                return table(delimiter, header, line)
    for delimiter in _DELIMITERS if bare else ():
        for line, cells in islice(_records(path, text, delimiter), 2):
            if _NUMBER.fullmatch(cells[0]):
                if sum(map(bool, cells)) == len(required):
                    return table(delimiter, list(required), line - 1)
                break
    without = ", and does not start with a row of them" if bare else ""
    raise InputError(f"{shown(path)} has no header line with the columns {', '.join(required)}{without}.")


def _records(
    path: Path, text: str, delimiter: str, below: int | None = None, *, comments: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Below a header, quotes must be in order: one that is never closed would swallow the later rows."""
    lines = islice(io.StringIO(text), below, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=below is not None)
    line = first = (below or 0) + 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells) and (cells[0] + delimiter).startswith("# ") == comments:
                yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        raise InputError(f"{shown(path)}, line {line}: check the quotation marks ({error}).") from None
