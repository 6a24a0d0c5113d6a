"""The scores of a cross-validation, and whether one model's lead over another is more than chance."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from surgtwin.evaluation.scoring import label_use
from surgtwin.evaluation.scoring.scores import FEWEST_VIDEOS, TOO_FEW, Scores
from surgtwin.evaluation.scoring.tables import escaped, markdown, with_interval
from surgtwin.evaluation.scoring.timing import CAPTION, TimingScores
from surgtwin.inputs.tables.writer import to_csv
from surgtwin.storage_schema.outputs import SIGNATURE


class Trial(NamedTuple):
    """Holds one model's scores with one seed, on every video by the fold that left it out."""

    seed: int
    scores: Scores
    timing: TimingScores


@dataclass(frozen=True)
class FoldTables:
    """Holds each model's trials, and gives them as tables, JSON, CSV and Markdown."""

    trials: Mapping[str, Sequence[Trial]]
    modes: Mapping[str, str]
    fold_of: Mapping[str, str]
    notes: Sequence[str]
    problems: Sequence[str] = ()
    labels: label_use.LabelUse = field(default_factory=label_use.LabelUse)

    @property
    def caption(self) -> str:
        """Return the text that names the figures' unit, the videos, the folds, the seeds and the protocol."""
        trials = next(iter(self.trials.values()))
        intervals = (
            "Intervals are 95% t-intervals over the videos. Folds share training videos, so they are "
            "somewhat narrow."
            if len(self.fold_of) >= FEWEST_VIDEOS
            else TOO_FEW
        )
        return (
            f"In percent, on {len(self.fold_of)} videos in {len(set(self.fold_of.values()))} folds, as "
            "means over "
            f"{len(trials)} seed{'s' * (len(trials) > 1)}. Protocol: {trials[0].scores.protocol}. "
            f"{intervals} {CAPTION}"
        )

    @cached_property
    def videos(self) -> pd.DataFrame:
        """Return a row for each model, seed and video, with its fold and every metric."""
        tables = [
            each.scores.videos.reset_index().assign(model=model, mode=self.modes[model], seed=each.seed)
            for model, trials in self.trials.items()
            for each in trials
        ]
        table = pd.concat(tables).assign(fold=lambda rows: rows["video"].map(self.fold_of))
        return table.set_index(["model", "mode", "seed", "fold"]).reset_index()

    @property
    def figures(self) -> pd.DataFrame:
        """Return a row for each model. `accuracy_sd` is over the seeds."""
        rows = []
        for model, trials in self.trials.items():
            by_seed = pd.DataFrame(
                [each.scores.summary["value"].to_dict() | each.timing.headline for each in trials]
            )
            _, low, high = np.clip(mean_with_interval(self._accuracy[model]), 0, 100)
            spread = {"accuracy_low": low, "accuracy_high": high, "accuracy_sd": by_seed["accuracy"].std()}
            rows.append({"model": model, "mode": self.modes[model]} | dict(by_seed.mean()) | spread)
        return pd.DataFrame(rows)

    @property
    def differences(self) -> pd.DataFrame:
        """Return a row for each pair of models: the better one's lead in accuracy, video by video."""
        accuracy, rows = self._accuracy, []
        for better, worse in combinations(
            accuracy.mean().sort_values(ascending=False, kind="stable").index, 2
        ):
            value, low, high = mean_with_interval(leads := accuracy[better] - accuracy[worse])
            verdict = (
                "too few videos to tell" if np.isnan(low) else "a real lead" if low > 0 else "could be chance"
            )
            modes = f"{self.modes[better]} over {self.modes[worse]}"
            rows.append((better, worse, modes, value, low, high, int((leads > 0).sum()), verdict))
        return pd.DataFrame(
            rows, columns=["model", "over", "modes", "value", "low", "high", "videos_ahead", "verdict"]
        )

    def printed(self) -> dict[str, pd.DataFrame]:
        """Return the tables as a paper would print them, by title."""
        figures, pairs = self.figures.set_index("model"), self.differences.set_index("model")
        accuracy = figures[["accuracy", "accuracy_low", "accuracy_high"]].set_axis(
            ["value", "low", "high"], axis=1
        )
        scores = figures[["mode", "accuracy", "accuracy_sd", "jaccard", "f1", "edit"]]
        timing = figures[["mode", *next(iter(self.trials.values()))[0].timing.headline]]
        tables = {
            "Models": scores.assign(accuracy=accuracy.apply(with_interval, axis=1)),
            "Timing and calibration": timing,
            "Accuracy of each fold": self.videos.pivot_table("accuracy", "fold", "model", sort=False),
        }
        if len(pairs):
            leads = pairs.assign(lead=[with_interval(row) for _, row in pairs.iterrows()])
            tables["Paired differences in accuracy"] = leads[
                ["over", "modes", "lead", "videos_ahead", "verdict"]
            ]
        return tables | ({label_use.TITLE: self.labels.table} if len(self.labels.table) else {})

    def as_json(self) -> str:
        """Return every table as JSON, with the protocol and the notes."""
        tables = {name: json.loads(table.to_json(orient="records")) for name, table in self._tables.items()}
        return json.dumps(
            {"protocol": self.caption, "notes": list(self.notes)} | tables | SIGNATURE, indent=1
        )

    def files(self) -> dict[str, bytes]:
        """Return every table in every form, by file name."""
        parts = ["# Cross-validation", self.caption, *map(escaped, self.notes)]
        parts += [
            part for title, table in self.printed().items() for part in (f"## {title}", markdown(table, 3))
        ]
        about = {"protocol": self.caption, "notes": " ".join(self.notes)}
        tables = {f"folds-{name}.csv": to_csv(table.assign(**about)) for name, table in self._tables.items()}
        return {
            "folds.md": ("\n\n".join(parts) + "\n").encode(),
            "folds.json": self.as_json().encode(),
            **tables,
        }

    @property
    def _tables(self) -> dict[str, pd.DataFrame]:
        tables = {"figures": self.figures, "differences": self.differences, "videos": self.videos}
        return tables | ({"labels": self.labels.table.reset_index()} if len(self.labels.table) else {})

    @cached_property
    def _accuracy(self) -> pd.DataFrame:
        """Return each video's (row) accuracy with each model, as a mean over the seeds."""
        return self.videos.pivot_table("accuracy", "video", "model", sort=False)


def mean_with_interval(values: pd.Series) -> tuple[float, float, float]:
    """Return the mean of one value for each video, and its 95% t-interval; NaN for too few videos."""
    from scipy.stats import t

    reach = t.ppf(0.975, len(values) - 1) * values.sem() if len(values) >= FEWEST_VIDEOS else np.nan
    return values.mean(), values.mean() - reach, values.mean() + reach
