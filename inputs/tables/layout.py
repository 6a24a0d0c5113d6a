"""Writes a user's table again with other rows, and otherwise as it was typed."""

import csv
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from surgtwin.inputs.tables.reader import Table
from surgtwin.inputs.tables.writer import as_text_cell
from surgtwin.inputs.text import read_text

_END = 0
"""In place of a row's line, for the comments below the last row."""


class NewRow(NamedTuple):
    """Holds the cells to write in one row, by column name. A cell that is not named keeps its text."""

    cells: Mapping[str, str | float]
    line: int | None = None
    """Of the row that it takes the place of, if there is one."""


@dataclass(frozen=True)
class TableLayout:
    """Holds a text table's delimiter, titles, columns and comments, and the cells of its rows."""

    header: Sequence[str]
    typed_header: Sequence[str]
    delimiter: str = ","
    titles: str = ""
    cells: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """By the line of each row."""
    comments: Mapping[int, str] = field(default_factory=dict)
    """The lines above each row that are not rows, by that row's line."""

    @classmethod
    def new(cls, *columns: str) -> Self:
        """Return the layout of a table that does not exist yet."""
        return cls(columns, columns)

    @classmethod
    def of(cls, path: Path, table: Table) -> Self:
        """Return the layout of the text file that `table` was read from."""
        lines, top = io.StringIO(read_text(path)).readlines(), table.header_line - 1

        for delimiter in ",;\t ":
            reader = csv.reader(lines[top:], delimiter=delimiter, skipinitialspace=True)
            if len(next(reader)) == len(table.typed_header):
                break
        rows, cells, comments, above = {row.line for row in table.rows}, {}, {}, ""
        first = top + reader.line_num
        for record in reader:
            if (line := first + 1) in rows:
                cells[line], comments[line], above = record, above, ""
            else:
                above += "".join(lines[first : top + reader.line_num]).removesuffix("\n") + "\n"
            first = top + reader.line_num
        # Between spaces, an empty cell cannot be seen.
        delimiter = delimiter.replace(" ", "\t")
        titles = "".join(lines[:top])
        return cls(table.header, table.typed_header, delimiter, titles, cells, comments | {_END: above})

    def with_rows(self, rows: Sequence[NewRow]) -> bytes:
        """Return the file with these rows. It has the byte-order mark by which Excel knows UTF-8.

        A column is added if a row has a value for it. A removed row's comments go to the next that stays.
        """
        filled = (name for row in rows for name, value in row.cells.items() if value != "")
        added = [name for name in dict.fromkeys(filled) if name not in self.header]
        header, comments = [*self.header, *added], self._comments_above({row.line for row in rows})
        (text := io.StringIO()).write(self.titles)
        writer = csv.writer(text, delimiter=self.delimiter, lineterminator="\n")
        writer.writerow(map(as_text_cell, [*self.typed_header, *added]))
        for row in rows:
            old = dict(enumerate(self.cells.get(row.line or _END, ())[: len(self.header)]))
            text.write(comments.pop(row.line, "") if row.line else "")
            writer.writerow(
                self._cell(row.cells.get(name, old.get(column, ""))) for column, name in enumerate(header)
            )
        return (text.getvalue() + comments[_END]).encode("utf-8-sig")

    def _comments_above(self, staying: set[int | None]) -> dict[int, str]:
        comments, below = defaultdict(str, {_END: self.comments.get(_END, "")}), _END
        for line in sorted(self.cells, reverse=True):
            below = line if line in staying else below
            comments[below] = self.comments[line] + comments[below]
        return comments

    def _cell(self, value: str | float) -> str:
        if isinstance(value, str):
            return as_text_cell(value)
        return repr(float(value)).removesuffix(".0").replace(".", "," if self.delimiter == ";" else ".")
