"""CSV files and workbooks in which users' text stays text."""

import io
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

_FORMULA = r"\s*(?![+-]\d+([.,]\d+)?$)[=+@-]"


def to_csv(table: pd.DataFrame) -> bytes:
    """Return a table as CSV, with the byte-order mark by which Excel knows UTF-8."""
    return as_text(table).to_csv(index=False).encode("utf-8-sig")


def to_xlsx(sheets: Mapping[str, pd.DataFrame]) -> bytes:
    """Return a workbook with a sheet for each table. Its headings and first column stay in view."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    def storable(value: Any) -> Any:
        return ILLEGAL_CHARACTERS_RE.sub(" ", value) if isinstance(value, str) else value

    with pd.ExcelWriter(content := io.BytesIO(), "openpyxl") as book:
        for name, table in sheets.items():
            table.map(storable).rename(columns=storable).to_excel(
                book, sheet_name=name, index=False, freeze_panes=(1, 1)
            )
            for column in book.sheets[name].columns:
                texts = [cell for cell in column if isinstance(cell.value, str)]
                width = max((len(cell.value) for cell in texts), default=0)
                book.sheets[name].column_dimensions[column[0].column_letter].width = min(100, 3 + width)
                for cell in texts:
                    cell.data_type = "s"  # openpyxl takes whatever starts with = for a formula.
    return content.getvalue()


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table with an apostrophe before each cell or heading that a spreadsheet would run."""
    return table.map(as_text_cell).rename(columns=as_text_cell)


def as_text_cell(value: Any) -> Any:
    """Return a cell with an apostrophe before it, if a spreadsheet would run it as a formula."""
    return f"'{value}" if isinstance(value, str) and re.match(_FORMULA, value) else value
