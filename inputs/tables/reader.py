"""Tables as people and spreadsheets save them: delimited text, or a workbook."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from surgtwin.inputs import InputError
from surgtwin.inputs.limits import MOST_NUMBER, MOST_ROW_LENGTH, MOST_ROWS
from surgtwin.inputs.text import Problems, plain, read_text, shown

Record = tuple[int, list[str]]
"""A line's number and its cells."""

_DELIMITERS = ",;\t "
_HEADER_WITHIN = 200
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,2})?")
_LINE = re.compile(r".*\n|.+")


class NoHeader(InputError):
    """The file is not a table with the columns that were asked for."""


@dataclass(frozen=True, slots=True)
class Row:
    """Holds one row of a table: its line number, and its cells by column name."""

    line: int
    cells: dict[str, str]
    decimal_mark: str
    """Empty in a workbook, whose numbers are never ambiguous."""

    def text(self, column: str) -> str:
        """Return a cell's text, which is empty if the row has no such column."""
        return self.cells.get(column, "")

    def is_number(self, column: str) -> bool:
        """Return whether a cell is written as a number, with either decimal mark."""
        return bool(_NUMBER.fullmatch(self.text(column).replace(",", ".")))

    def number(self, column: str) -> float:
        """Return a cell's number, or raise ValueError with a sentence for the user."""
        text = self.text(column)
        if text.isdecimal() and len(text) < 10:  # Nearly all of a million cells.
            return float(text)
        if not text:
            raise ValueError(f"{column} is empty.")
        # The other mark may group digits.
        mark, grouping = self.decimal_mark, "." if self.decimal_mark == "," else ","
        if mark and re.fullmatch(rf"[1-9]\d{{0,2}}[{grouping}]\d{{3}}", text):
            either = f"{text.replace(grouping, '')} or {text.replace(grouping, mark)}"
            raise ValueError(f"{column} = {text!r} could be a decimal or thousands. Write {either}.")
        if not _NUMBER.fullmatch(decimal := text.replace(",", ".")):
            raise ValueError(f"{column} = {text!r} is not a number.")
        if abs(number := float(decimal)) >= MOST_NUMBER:
            raise ValueError(f"{column} = {number:.3g} is too large to be meant.")
        return number + 0.0

    def count(self, column: str) -> int:
        """Return a cell's whole number from 0, or raise ValueError with a sentence for the user."""
        if (text := self.text(column)).isdecimal() and len(text) < 10:
            return int(text)
        number = self.number(column)
        if number < 0 or not number.is_integer() or re.fullmatch(r"[1-9]\d{0,2}[.,]000", self.text(column)):
            raise ValueError(f"{column} = {self.text(column)!r} is not a plain whole number from 0.")
        return int(number)


@dataclass(frozen=True)
class Table:
    """Holds the header and the rows of a table that was read."""

    header: list[str]
    """Column names: the known ones in their proper spelling, the others as they were typed."""
    typed_header: list[str]
    rows: list[Row]
    header_line: int


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str],
    problems: Problems,
    *,
    bare: bool = False,
) -> Table:
    """Read the rows below the first line that names the `required` columns.

    Titles and empty rows are skipped. With `bare`, the header may be lacking, or have other names, if the
    first column holds numbers.
    """
    known = {plain(name): name for name in (*required, *optional)}
    grids = read_grids(path)

    def spelt(cells: list[str]) -> list[str]:
        return [known.get(plain(cell), cell) for cell in cells]

    def table(grid: Grid, typed: list[str], header_line: int) -> Table:
        header = spelt(typed)
        for name in (*required, *optional):
            if header.count(name) > 1:
                problems.add(header_line, f"there are two columns called {name}.")
        rows = list(rows_below(grid, header_line, header, problems))
        return Table(header, typed, rows, header_line)

    def named(grid: Grid) -> tuple[list[str], int] | None:
        for line, cells in first_records(grid):
            if set(required) <= set(spelt(cells)):
                return cells, line
        return None

    fitting = ((grid, *header) for grid in grids if (header := named(grid)))
    if found := next(fitting, None):
        if isinstance(found[0], Sheet) and next(fitting, None):
            raise InputError(f"{shown(path)} has several sheets with such a table. Keep one.")
        return table(*found)
    for grid in grids if bare else ():
        for line, cells in islice(grid.records(), 2):
            if _NUMBER.fullmatch(cells[0]):
                if sum(map(bool, cells)) == len(required):
                    return table(grid, list(required), line - 1)
                break
    without = ", and does not start with a row of them" if bare else ""
    raise NoHeader(f"{shown(path)} has no header line with the columns {', '.join(required)}{without}.")


def first_records(grid: "Grid") -> Iterator[Record]:
    """Yield the lines among which a header is looked for."""
    return islice(grid.records(), _HEADER_WITHIN)


def rows_below(grid: "Grid", header_line: int, header: Sequence[str], problems: Problems) -> Iterator[Row]:
    """Yield the rows below a header, with their cells under these names."""
    for line, values in grid.records(below=header_line):
        # In text, a value too many means that a decimal comma has split a number.
        if any(values[len(header) :]) and grid.decimal_mark:
            problems.add(line, f"{len(values)} values stand under {len(header)} column names.")
        else:
            yield Row(line, dict(zip(header, values, strict=False)), grid.decimal_mark)


@dataclass(frozen=True)
class Sheet:
    """Holds the rows of one sheet of a workbook that are not empty."""

    name: str
    rows: list[Record]
    decimal_mark = ""

    def records(self, below: int = 0) -> Iterable[Record]:
        """Yield the number and the cells of each row below that one."""
        return (record for record in self.rows if record[0] > below)


@dataclass(frozen=True)
class _Delimited:
    path: Path
    text: str
    delimiter: str
    name = ""

    @property
    def decimal_mark(self) -> str:
        """Return the decimal mark. Spreadsheets write semicolons where the comma is the decimal mark."""
        return "," if self.delimiter == ";" else "."

    def records(self, below: int | None = None) -> Iterator[Record]:
        """Yield the number and the cells of each line that is neither empty nor a comment.

        Below a header, quotes must be in order: one that is never closed would swallow the later rows.
        """
        lines = islice(_lines(self.text), below, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=below is not None)
        line = first = (below or 0) + 1
        try:
            for record in reader:
                cells = list(map(str.strip, record))
                if any(cells) and not (cells[0] + self.delimiter).startswith("# "):
                    yield line, cells
                line = first + reader.line_num
        except csv.Error as error:
            raise InputError(
                f"{shown(self.path)}, line {line}: check the quotation marks ({error})."
            ) from None


Grid = Sheet | _Delimited


def read_grids(path: Path) -> Sequence[Grid]:
    """Return the ways in which a file could hold a table: each sheet, or each delimiter."""
    if path.suffix.casefold() == ".xlsx":
        from surgtwin.inputs.tables.workbook import read_sheets

        return [Sheet(*each) for each in read_sheets(path).items()]
    text = read_text(path)
    if text.count("\n") > MOST_ROWS:
        raise InputError(f"{shown(path)} has more rows than the limit of {MOST_ROWS:,}.")
    lengths = (line.end() - line.start() for line in _LINE.finditer(text))
    if len(text) > MOST_ROW_LENGTH and max(lengths) > MOST_ROW_LENGTH:
        raise InputError(f"{shown(path)} has a row longer than the limit of {MOST_ROW_LENGTH:,} characters.")
    return [_Delimited(path, text, delimiter) for delimiter in _DELIMITERS]


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in _LINE.finditer(text))
