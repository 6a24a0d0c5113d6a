"""Scores as tables for people, and as JSON, CSV and Markdown. Each names its protocol."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import pandas as pd

from surgtwin.evaluation.scoring import label_use
from surgtwin.evaluation.scoring.protocol import ABSENT, Protocol
from surgtwin.evaluation.scoring.scores import FEWEST_VIDEOS, RATES, TOO_FEW, Scores
from surgtwin.evaluation.scoring.timing import CAPTION, TimingScores
from surgtwin.inputs.tables.writer import to_csv
from surgtwin.storage_schema.outputs import SIGNATURE

TITLES = {
    "summary": "Summary, with 95% intervals from resampling the videos",
    "averages": "Every order of averaging",
    "phases": "Phases",
    "videos": "Videos",
    "confusion": "Frames by true phase (rows) and predicted phase, never relaxed",
}
TIMING_TITLES = {
    "timing": "Errors in time",
    "reliability": "How often the frames of each level of confidence are right",
}
_HEADLINE = ("accuracy", *RATES, "edit", "f1@50")


@dataclass(frozen=True)
class ScoreTables:
    """Holds the scores of one or more models, and gives them as tables, JSON, CSV and Markdown."""

    models: Mapping[str, Scores]
    """All under one protocol."""
    notes: Sequence[str] = ()
    problems: Sequence[str] = ()
    """Why other models could not be scored."""
    timing: Mapping[str, TimingScores] = field(default_factory=dict)
    modes: Mapping[str, str] = field(default_factory=dict)
    """Whether each model is `online` or `offline`.

    Files of predictions tell neither this nor their timing.
    """
    labels: label_use.LabelUse = field(default_factory=label_use.LabelUse)

    @property
    def caption(self) -> str:
        """Return the text that names the figures' unit, the number of videos and the protocol."""
        scores = next(iter(self.models.values()))
        count = len(scores.videos)
        return (
            (
                f"In percent, on {count} video{'s' * (count > 1)}. Protocol: {scores.protocol}. "
                "Accuracy is a mean over videos. So are the edit score and segmental F1 (f1@overlap), "
                "which are never relaxed."
            )
            + f" {TOO_FEW}" * (count < FEWEST_VIDEOS)
            + f" {CAPTION}" * bool(self.timing)
        )

    @property
    def comparison(self) -> pd.DataFrame:
        """Return a row of headline figures for each model, as a paper would print it."""
        rows = {
            model: self._mode(model)
            | {name: with_interval(scores.summary.T[name]) for name in _HEADLINE}
            | {"pooled jaccard": f"{scores.averages['jaccard']['pooled']:.1f}"}
            for model, scores in self.models.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")

    @property
    def timing_comparison(self) -> pd.DataFrame:
        """Return a row for each model, with its errors in time and its calibration."""
        rows = {model: self._mode(model) | each.headline for model, each in self.timing.items()}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")

    def tables_of(self, model: str) -> dict[str, pd.DataFrame]:
        """Return one model's tables, by their names in `TITLES` and `TIMING_TITLES`."""
        timed = {name: getattr(self.timing[model], name) for name in TIMING_TITLES if self.timing}
        return {name: getattr(self.models[model], name) for name in TITLES} | timed

    @property
    def figures(self) -> pd.DataFrame:
        """Return a row for each model. Each metric's 95% interval is in `METRIC_low` and `METRIC_high`."""
        rows = [
            {"model": model}
            | self._mode(model)
            | {metric: row["value"] for metric, row in scores.summary.iterrows()}
            | {
                f"{metric}_{end}": row[end]
                for metric, row in scores.summary.iterrows()
                for end in ("low", "high")
            }
            | self._timed(model)
            for model, scores in self.models.items()
        ]
        return pd.DataFrame(rows)

    def as_json(self, *, by_model: bool = True) -> str:
        """Return every table as JSON. With `by_model=False`, the first model's tables are the top level."""
        models = {model: self._plain_values(model) for model in self.models}
        body = {"models": models} if by_model else next(iter(models.values()))
        body |= {"labels": self.labels.table.to_dict("index")} if len(self.labels.table) else {}
        return json.dumps(body | {"notes": list(self.notes)} | SIGNATURE, indent=1, allow_nan=False)

    def as_markdown(self) -> str:
        """Return the comparison and every model's tables as one Markdown document."""
        parts = ["# Scores", self.caption, *map(escaped, self.notes), markdown(self.comparison)]
        parts += [markdown(self.timing_comparison, 3)] if self.timing else []
        parts += [f"{label_use.TITLE}:", markdown(self.labels.table)] if len(self.labels.table) else []
        for model in self.models:
            parts.append(f"## {escaped(model)}")
            for name, table in self.tables_of(model).items():
                parts += [f"### {(TITLES | TIMING_TITLES)[name]}", markdown(table)]
        return "\n\n".join(parts) + "\n"

    def files(self, *, by_model: bool) -> dict[str, bytes]:
        """Return every table in every form, by file name."""
        files = {
            "scores.json": self.as_json(by_model=by_model).encode(),
            "scores.md": self.as_markdown().encode(),
        }
        protocol = next(iter(self.models.values())).protocol
        tables = {model: self.tables_of(model) for model in self.models}
        for name in next(iter(tables.values())):
            table = pd.concat(
                {model: each[name].assign(**self._mode(model)) for model, each in tables.items()},
                names=["model"],
            )
            table = table.assign(protocol=_protocol_of(name, protocol), notes=" ".join(self.notes))
            files[f"scores-{name}.csv"] = to_csv(table.reset_index())
        return files | (
            {"scores-labels.csv": to_csv(self.labels.table.reset_index())} if len(self.labels.table) else {}
        )

    def _mode(self, model: str) -> dict[str, Any]:
        return {"mode": self.modes[model]} if self.modes else {}

    def _timed(self, model: str) -> dict[str, float]:
        return self.timing[model].headline if self.timing else {}

    def _plain_values(self, model: str) -> dict[str, Any]:
        tables = {
            name: json.loads(each.to_json(orient="index")) for name, each in self.tables_of(model).items()
        }
        protocol = asdict(self.models[model].protocol) | {"description": str(self.models[model].protocol)}
        figures = {name: row["value"] for name, row in tables["summary"].items()}
        figures |= json.loads(pd.Series(self._timed(model), dtype=float).to_json())
        return figures | self._mode(model) | {"protocol": protocol} | tables


def with_interval(figure: pd.Series) -> str:
    """Return a figure's `value` as text, with its interval from `low` to `high` if it has one."""
    value, low, high = figure[["value", "low", "high"]]
    return f"{value:.1f}" + ("" if pd.isna(low) else f" ({low:.1f}{' to ' if low < 0 else '–'}{high:.1f})")


def _protocol_of(table: str, protocol: Protocol) -> str:
    match table:
        case "confusion":
            return "strict; counts of frames"
        case "timing" | "reliability":
            return f"strict. {CAPTION}"
        case "averages":
            return f"{protocol.boundaries}; {ABSENT[protocol.absent]}"
        case "videos":
            return str(replace(protocol, average="video"))
        case "phases" if protocol.average != "pooled":
            return str(replace(protocol, average="phase"))
    return str(protocol)


def cells(table: pd.DataFrame, digits: int = 2) -> list[list[str]]:
    """Return a table's header and rows as text, rounded as papers round."""

    def text(value: Any) -> str:
        return "" if pd.isna(value) else f"{value:.{digits}f}" if isinstance(value, float) else str(value)

    return [[str(table.index.name), *table.columns], *([text(v) for v in row] for row in table.itertuples())]


def markdown(table: pd.DataFrame, digits: int = 2) -> str:
    """Return a table as Markdown."""
    header, *rows = ([escaped(cell) for cell in row] for row in cells(table, digits))
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def escaped(text: str) -> str:
    """Return text on one line, with Markdown's special characters escaped."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
