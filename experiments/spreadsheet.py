"""CSV files in which users' text stays text."""

import re
from typing import Any

import pandas as pd


def to_csv(table: pd.DataFrame) -> bytes:
    """With the byte-order mark by which Excel knows UTF-8."""
    return table.map(_as_text).rename(columns=_as_text).to_csv(index=False).encode("utf-8-sig")


def _as_text(value: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+@-]", value) else value
