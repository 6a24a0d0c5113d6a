"""CSV files in which users' text stays text."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

_FORMULA = r"\s*(?![+-]\d+([.,]\d+)?$)[=+@-]"


def to_csv(table: pd.DataFrame, above: Sequence[str] = ()) -> bytes:
    """Return a table as CSV, with the byte-order mark by which Excel knows UTF-8.

    The lines `above` become comments.
    """
    lines = (
        re.sub(rf"([,;\t])(?={_FORMULA})", r"\1'", " ".join(line.replace('"', "'").split("\n")))
        for line in above
    )
    comments = "".join(f"# {line}\n" for line in lines)
    return (comments + as_text(table).to_csv(index=False)).encode("utf-8-sig")


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table with an apostrophe before each cell or heading that a spreadsheet would run."""
    return table.map(_as_text).rename(columns=_as_text)


def _as_text(value: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and re.match(_FORMULA, value) else value
