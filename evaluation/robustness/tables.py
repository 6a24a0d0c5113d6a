"""The figures under all conditions: as one long table, and as a paper would print them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from surgtwin.evaluation.robustness import drift
from surgtwin.evaluation.robustness.conditions import Condition
from surgtwin.evaluation.scoring.scores import Scores
from surgtwin.evaluation.scoring.tables import ScoreTables, escaped, markdown, with_interval
from surgtwin.inputs.tables.writer import to_csv
from surgtwin.methods.imaging.corruptions import HELD_OUT
from surgtwin.storage_schema.outputs import SIGNATURE

CONSTANT = "constant answer"
SECTIONS = {
    "colours": "Clean, and with the corruptions that surgtwin's defaults were chosen or trained on",
    "held out": "With held-out corruptions, which no default was chosen on",
    "groups": "Groups of videos",
}
DRIFT = "How alike the clean and the corrupted inputs are; 1 if nothing moved"

_METRICS = ("accuracy", "change", "precision", "recall", "jaccard")
_OF_ONE_PHASE = ("accuracy", "change", "recall")
"""Where there is nothing else to mistake for the phase, precision is perfect whatever the model says."""


@dataclass
class RobustnessTables:
    """Holds the models' scores under each condition, and how far each corruption moved their inputs."""

    conditions: dict[Condition, ScoreTables] = field(default_factory=dict)
    """The clean one first."""
    moved: dict[Condition, dict[str, float]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    @property
    def caption(self) -> str:
        """Return the text that names the figures' unit, the number of videos and the protocol."""
        count, protocol = (
            len(next(iter(self.conditions)).videos),
            next(iter(self._clean.models.values())).protocol,
        )
        return (
            f"In percent, on {count} video{'s' * (count > 1)}. Protocol: {protocol}. Accuracy is a mean over "
            "videos. With five or more, brackets hold 95% intervals from resampling them. Change is that of "
            f"accuracy from the clean video, in points. The {CONSTANT} is the set's commonest phase."
        )

    @property
    def notes(self) -> list[str]:
        """Return the notes on the drift measures, the models and each group."""
        notes = [*[drift.MEANING] * bool(self.moved), *self._clean.notes]
        for condition, score_tables in self.conditions.items():
            if condition.group:
                own = (note for note in score_tables.notes if note not in self._clean.notes)
                notes.append(" ".join([f"Videos in {condition}: {len(condition.videos)}.", *own]))
        return notes

    @property
    def figures(self) -> pd.DataFrame:
        """Return a row for each condition, model and metric, with its `value`, `low` and `high`."""
        return pd.DataFrame(row for condition in self.conditions for row in self._rows(condition))

    @property
    def drift(self) -> pd.DataFrame:
        """Return how alike the clean and the corrupted inputs are, with a row for each corruption."""
        rows = pd.Index(list(map(str, self.moved)), name="videos")
        return pd.DataFrame(list(self.moved.values()), rows, drift.MEASURES).dropna(axis=1, how="all")

    def printed(self) -> dict[str, pd.DataFrame]:
        """Return the tables as a paper would print them, by title."""
        figures, tables = self.figures, {}
        figures["cell"] = figures.apply(with_interval, axis=1)
        for section, title in SECTIONS.items():
            if len(rows := figures[figures["section"] == section]):
                table = rows.pivot_table("cell", ["videos", "model"], "metric", "first", sort=False)
                tables[title] = table[[name for name in _METRICS if name in table]].reset_index("model")
        return tables | ({DRIFT: self.drift} if self.drift.size else {})

    def as_json(self) -> str:
        """Return the figures and the drift as JSON, with the protocol, the notes and the problems."""
        about = {"protocol": self.caption, "notes": self.notes, "problems": self.problems} | SIGNATURE
        figures, moved = self.figures.to_json(orient="records"), self.drift.to_json(orient="index")
        return json.dumps(about | {"figures": json.loads(figures), "drift": json.loads(moved)}, indent=1)

    def files(self) -> dict[str, bytes]:
        """Return every table in every form, by file name."""
        parts = ["# Robustness", self.caption, *map(escaped, self.notes + self.problems)]
        for title, table in self.printed().items():
            parts += [f"## {title}", markdown(table)]
        about = {"protocol": self.caption, "notes": " ".join(self.notes)}
        return {
            "robustness.md": ("\n\n".join(parts) + "\n").encode(),
            "robustness.json": self.as_json().encode(),
            "robustness-figures.csv": to_csv(self.figures.assign(**about)),
            "robustness-drift.csv": to_csv(self.drift.reset_index()),
        }

    @property
    def _clean(self) -> ScoreTables:
        return next(iter(self.conditions.values()))

    def _rows(self, condition: Condition) -> Iterator[dict[str, Any]]:
        models = dict(self.conditions[condition].models)
        any_model = next(iter(models.values()))
        kind, severity = condition.corruption or (None, 0)
        if not kind:
            models[CONSTANT] = any_model.of_constant_answer()
        about = {
            "section": "groups" if condition.group else "held out" if kind in HELD_OUT else "colours",
            "videos": str(condition),
            "count": len(condition.videos),
            "corruption": kind,
            "severity": severity,
        }
        has_one_phase = np.count_nonzero(any_model.phases["frames"]) == 1
        for model, scores in models.items():
            figures = self._figures(scores, self._clean.models.get(model) if kind else None)
            for metric in _OF_ONE_PHASE if has_one_phase else _METRICS:
                if metric in figures:
                    yield (
                        about
                        | {"model": model, "mode": self._clean.modes.get(model), "metric": metric}
                        | figures[metric]
                    )

    @staticmethod
    def _figures(scores: Scores, clean: Scores | None) -> dict[Any, Any]:
        figures = scores.summary[["value", "low", "high"]].to_dict("index")
        return figures | ({"change": scores.change_from(clean)} if clean else {})
