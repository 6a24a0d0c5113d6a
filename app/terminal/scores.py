"""Scores as people read them."""

import pandas as pd
from rich.table import Column, Table
from rich.text import Text

from surgtwin.evaluate import Evaluation
from surgtwin.evaluation.explanations.audit import DIGITS, ExplanationAudit
from surgtwin.evaluation.explanations.audit import TITLES as AUDIT_TITLES
from surgtwin.evaluation.folds.tables import FoldTables
from surgtwin.evaluation.robustness.tables import RobustnessTables
from surgtwin.evaluation.scoring import label_use
from surgtwin.evaluation.scoring.scores import FEWEST_VIDEOS
from surgtwin.evaluation.scoring.tables import TIMING_TITLES, TITLES, ScoreTables, cells
from surgtwin.evaluation.twin.tables import TwinTables
from surgtwin.terminal import console


def print_evaluation(tables: Evaluation) -> None:
    """Print whichever kind of tables `evaluate` has made."""
    if isinstance(tables, ScoreTables):
        print_scores(tables)
    elif isinstance(tables, RobustnessTables):
        _print_titled(tables, digits=2)
    elif isinstance(tables, TwinTables | FoldTables):
        _print_titled(tables, digits=3)
    else:
        for audit in tables.audits:
            print_audit(audit)


def print_scores(score_tables: ScoreTables) -> None:
    """Print every table of one model, or a row for each of several."""
    console.print(score_tables.caption)
    scores, *others = score_tables.models.values()
    if others:
        intervals = ", with 95% intervals from resampling the videos" * (len(scores.videos) >= FEWEST_VIDEOS)
        _print(f"Models{intervals}", score_tables.comparison)
    else:
        for name, table in score_tables.tables_of(*score_tables.models).items():
            if len(table):
                _print((TITLES | TIMING_TITLES)[name], _numbered(table) if name == "confusion" else table)
    if score_tables.timing:
        _print("Timing and calibration", score_tables.timing_comparison, 3)
    if len(score_tables.labels.table):
        _print(label_use.TITLE, score_tables.labels.table, 1)
    for note in score_tables.notes:
        console.print(f"\n{note}")


def _print_titled(tables: RobustnessTables | TwinTables | FoldTables, digits: int) -> None:
    console.print(tables.caption)
    for title, table in tables.printed().items():
        _print(title, table, digits)
    for note in tables.notes:
        console.print(f"\n{note}")


def print_audit(audit: ExplanationAudit) -> None:
    """Print the notes and the tables that test one model's explanations."""
    console.print(f"\nExplanations of {audit.model}", style="bold underline")
    console.print("\n".join(audit.notes), soft_wrap=True)
    for name, table in audit.tables.items():
        _print(AUDIT_TITLES[name], table, DIGITS)


def _numbered(confusion: pd.DataFrame) -> pd.DataFrame:
    """Return a confusion matrix with numbered columns. The phases' names are too wide to head columns."""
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
