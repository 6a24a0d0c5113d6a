"""Scores as tables for people, and as JSON, CSV and Markdown. Each names its protocol."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import pandas as pd

from surgtwin.evaluation.scoring.protocol import ABSENT, Protocol
from surgtwin.evaluation.scoring.scores import RATES, Scores
from surgtwin.inputs.tables.writer import to_csv
from surgtwin.storage_schema.outputs import SIGNATURE

TITLES = {
    "summary": "Summary, with 95% intervals from resampling the videos",
    "averages": "Every order of averaging",
    "phases": "Phases",
    "videos": "Videos",
    "confusion": "Frames by true phase (rows) and predicted phase, never relaxed",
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

    @property
    def caption(self) -> str:
        """Return the text that names the figures' unit, the number of videos and the protocol."""
        scores = next(iter(self.models.values()))
        count = len(scores.videos)
        return (
            f"In percent, on {count} video{'s' * (count > 1)}. Protocol: {scores.protocol}. "
            "Accuracy is a mean over videos. So are the edit score and segmental F1 (f1@overlap), "
            "which are never relaxed."
        )

    @property
    def comparison(self) -> pd.DataFrame:
        """Return a row of headline figures for each model, as a paper would print it."""
        rows = {
            model: {name: with_interval(scores.summary.T[name]) for name in _HEADLINE}
            | {"pooled jaccard": f"{scores.averages['jaccard']['pooled']:.1f}"}
            for model, scores in self.models.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")

    @property
    def figures(self) -> pd.DataFrame:
        """Return a row for each model. Each metric's 95% interval is in `METRIC_low` and `METRIC_high`."""
        rows = [
            {"model": model}
            | {metric: row["value"] for metric, row in scores.summary.iterrows()}
            | {
                f"{metric}_{end}": row[end]
                for metric, row in scores.summary.iterrows()
                for end in ("low", "high")
            }
            for model, scores in self.models.items()
        ]
        return pd.DataFrame(rows)

    def as_json(self, *, by_model: bool = True) -> str:
        """Return every table as JSON. With `by_model=False`, the first model's tables are the top level."""
        models = {model: _plain_values(scores) for model, scores in self.models.items()}
        body = {"models": models} if by_model else next(iter(models.values()))
        return json.dumps(body | {"notes": list(self.notes)} | SIGNATURE, indent=1, allow_nan=False)

    def as_markdown(self) -> str:
        """Return the comparison and every model's tables as one Markdown document."""
        parts = ["# Scores", self.caption, *map(escaped, self.notes), markdown(self.comparison)]
        for model, scores in self.models.items():
            parts.append(f"## {escaped(model)}")
            for name, title in TITLES.items():
                parts += [f"### {title}", markdown(getattr(scores, name))]
        return "\n\n".join(parts) + "\n"

    def files(self, *, by_model: bool) -> dict[str, bytes]:
        """Return every table in every form, by file name."""
        files = {
            "scores.json": self.as_json(by_model=by_model).encode(),
            "scores.md": self.as_markdown().encode(),
        }
        protocol = next(iter(self.models.values())).protocol
        for name in TITLES:
            table = pd.concat(
                {model: getattr(each, name) for model, each in self.models.items()}, names=["model"]
            )
            table = table.assign(protocol=_protocol_of(name, protocol), notes=" ".join(self.notes))
            files[f"scores-{name}.csv"] = to_csv(table.reset_index())
        return files


def with_interval(figure: pd.Series) -> str:
    """Return a figure's `value` as text, with its interval from `low` to `high` if it has one."""
    value, low, high = figure[["value", "low", "high"]]
    return f"{value:.1f}" + ("" if pd.isna(low) else f" ({low:.1f}{' to ' if low < 0 else '–'}{high:.1f})")


def _protocol_of(table: str, protocol: Protocol) -> str:
    match table:
        case "confusion":
            return "strict; counts of frames"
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


def _plain_values(scores: Scores) -> dict[str, Any]:
    def plain(table: pd.DataFrame) -> Any:
        return json.loads(table.to_json(orient="index"))

    tables = {name: plain(getattr(scores, name)) for name in TITLES}
    protocol = asdict(scores.protocol) | {"description": str(scores.protocol)}
    return {name: row["value"] for name, row in tables["summary"].items()} | {"protocol": protocol} | tables


def markdown(table: pd.DataFrame, digits: int = 2) -> str:
    """Return a table as Markdown."""
    header, *rows = ([escaped(cell) for cell in row] for row in cells(table, digits))
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def escaped(text: str) -> str:
    """Return text on one line, with Markdown's special characters escaped."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
