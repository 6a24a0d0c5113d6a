"""Accuracy against severity: a plot for each kind of corruption, with a line for each model."""

from typing import Any, NamedTuple

import pandas as pd

from surgtwin.evaluation.robustness.tables import CONSTANT
from surgtwin.methods.imaging.corruptions import HELD_OUT

_TONES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#1b2230", "#7b52ab", "#8c6d31")
_APART = 0.05
"""Of a step of severity, between one model's interval and the next one's."""


class Plots(NamedTuple):
    """Holds what the plots show: each model's colour, the constant answer's accuracy, and the lines."""

    tones: dict[str, str]
    constant: float
    panels: dict[str, dict[str, list[dict[Any, Any]]]]
    """By title and by model: the points from clean to worst, with `at`, `value`, `low` and `high`."""


def severity_plots(figures: pd.DataFrame) -> Plots:
    """Return the plots of accuracy against severity, from `RobustnessTables.figures`."""
    rows = figures[(figures["metric"] == "accuracy") & (figures["section"] != "groups")]
    is_constant = rows["model"] == CONSTANT
    constant, rows = rows["value"][is_constant].item(), rows[~is_constant]
    place = {model: n for n, model in enumerate(rows["model"].unique())}
    rows = rows.assign(at=rows["severity"] + _APART * (rows["model"].map(place) - (len(place) - 1) / 2))
    rows = rows.fillna({"low": rows["value"], "high": rows["value"]})
    panels = {}
    for kind in rows["corruption"].dropna().unique():
        shown = rows[(rows["corruption"] == kind) | (rows["severity"] == 0)]
        lines = {str(model): each.to_dict("records") for model, each in shown.groupby("model", sort=False)}
        panels[kind + ", held out" * (kind in HELD_OUT)] = lines
    return Plots({model: _TONES[n % len(_TONES)] for model, n in place.items()}, constant, panels)
