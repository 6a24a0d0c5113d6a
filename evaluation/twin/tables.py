"""The twin's scores as tables."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from surgtwin.evaluation.scoring.tables import escaped, markdown
from surgtwin.inputs.tables.writer import to_csv
from surgtwin.storage_schema.outputs import SIGNATURE

DIGITS = 3
INSTRUMENTS = "instruments"
"""Names the row of all named instruments together."""


class PresenceCounts(NamedTuple):
    """Counts the frames of one video in which a category is labelled, in the twin, and both."""

    video: str
    category: str
    labelled: int
    found: int
    both: int


class MaskScore(NamedTuple):
    """Compares a category's mask in one frame with the drawn one."""

    video: str
    source_frame: int
    category: str
    iou: float
    """NaN if the frame does not show it."""
    is_invented: bool
    """Whether the twin has it although the frame does not show it."""


@dataclass(frozen=True)
class TwinTables:
    """Holds how far the twins agree with tool labels and with drawn masks."""

    counts: Sequence[PresenceCounts]
    scores: Sequence[MaskScore]
    notes: Sequence[str]
    problems = ()
    caption = (
        "Presence is scored over the frames of all videos together. IoU is the mean over the frames that "
        "show the thing; invented counts those that do not, but where the twin has it."
    )

    @property
    def presence(self) -> pd.DataFrame:
        """Return precision, recall and F1 for each category, then their mean, and then for all pooled."""
        counts = (
            pd.DataFrame(self.counts).groupby("category", sort=False)[["labelled", "found", "both"]].sum()
        )
        counts.loc["pooled"] = counts.sum()
        table = pd.DataFrame(
            {
                "precision": counts["both"] / counts["found"],
                "recall": counts["both"] / counts["labelled"],
                "f1": 2 * counts["both"] / (counts["found"] + counts["labelled"]),
            }
        )
        table.loc["mean"] = table.iloc[:-1].mean()
        return table.assign(frames=counts["labelled"].astype("Int64"))

    @property
    def masks(self) -> pd.DataFrame:
        """Return the mean IoU of each category."""
        scores = pd.DataFrame(self.scores).groupby("category", sort=False)
        return scores.agg(iou=("iou", "mean"), frames=("iou", "count"), invented=("is_invented", "sum"))

    def printed(self) -> dict[str, pd.DataFrame]:
        """Return those of the two tables that there was truth for, by title."""
        return ({"Presence": self.presence} if self.counts else {}) | (
            {"Masks": self.masks} if self.scores else {}
        )

    @property
    def figures(self) -> pd.DataFrame:
        """Return a row for each table, category and metric, with its `value`."""
        tables = {title.lower(): table.astype(float) for title, table in self.printed().items()}
        wide = pd.concat(tables, names=["table"]).reset_index()
        return wide.melt(["table", "category"], var_name="metric").dropna(ignore_index=True)

    def as_json(self) -> str:
        """Return the tables as JSON, with the protocol and the notes."""
        tables = {
            title.lower(): json.loads(each.to_json(orient="index")) for title, each in self.printed().items()
        }
        return json.dumps(
            {"protocol": self.caption, "notes": list(self.notes)} | SIGNATURE | tables, indent=1
        )

    def files(self) -> dict[str, bytes]:
        """Return every table in every form, and the rows behind them, by file name."""
        parts = ["# Twin", self.caption, *map(escaped, self.notes)]
        for title, table in self.printed().items():
            parts += [f"## {title}", markdown(table, DIGITS)]
        rows = {"twin-presence.csv": self.counts, "twin-masks.csv": self.scores}
        return {
            "twin.md": ("\n\n".join(parts) + "\n").encode(),
            "twin.json": self.as_json().encode(),
            "twin-figures.csv": to_csv(
                self.figures.assign(protocol=self.caption, notes=" ".join(self.notes))
            ),
            **{name: to_csv(pd.DataFrame(each)) for name, each in rows.items() if each},
        }
