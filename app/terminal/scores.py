"""Scores as people read them."""

import pandas as pd
from rich.table import Column, Table
from rich.text import Text

from surgtwin.experiments.explaining import audit as explaining
from surgtwin.experiments.robustness.tables import Robustness
from surgtwin.experiments.scoring.sheets import TITLES, Sheets, cells
from surgtwin.terminal import console


def print_sheets(sheets: Sheets) -> None:
    """Every table of one model, or a row for each of several."""
    console.print(sheets.caption)
    scores, *others = sheets.models.values()
    if others:
        intervals = ", with 95% intervals from resampling the videos" * (len(scores.videos) > 1)
        _print(f"Models{intervals}", sheets.comparison)
    else:
        for name, title in TITLES.items():
            table = getattr(scores, name)
            _print(title, _numbered(table) if name == "confusion" else table)
    for note in sheets.notes:
        console.print(f"\n{note}")


def print_robustness(robustness: Robustness) -> None:
    console.print(robustness.caption)
    for title, table in robustness.printed().items():
        _print(title, table)
    for note in robustness.notes:
        console.print(f"\n{note}")


def print_audit(audit: explaining.Audit) -> None:
    console.print(f"\nExplanations of {audit.model}", style="bold underline")
    console.print("\n".join(audit.notes), soft_wrap=True)
    for name, table in audit.tables.items():
        _print(explaining.TITLES[name], table, explaining.DIGITS)


def _numbered(confusion: pd.DataFrame) -> pd.DataFrame:
    """The phases' names are too wide to head columns."""
    rows = pd.Index([f"{n} {phase}" for n, phase in enumerate(confusion.index)], name=confusion.index.name)
    return pd.DataFrame(confusion.to_numpy(), rows, [str(n) for n in range(len(rows))])


def _print(title: str, frame: pd.DataFrame, digits: int = 2) -> None:
    (first, *header), *rows = cells(frame, digits)
    table = Table(
        first,
        *(Column(name.replace(": ", "\n"), justify="right") for name in header),
        box=None,
        pad_edge=False,
    )
    for row in rows:
        table.add_row(*map(Text, row))
    console.print(f"\n{title}", style="bold")
    _print_whole(table)


def _print_whole(table: Table) -> None:
    """A narrow terminal may wrap a row, but no cell is cut short."""
    table.width = console.measure(table, options=console.options.update_width(1000)).maximum
    console.print(table, crop=False)
