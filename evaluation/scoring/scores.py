"""One model's scores on a set of videos, in percent."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from surgtwin.evaluation.scoring.frame_metrics import Counts, count, rates, relaxed_correct
from surgtwin.evaluation.scoring.phase_names import fits_cholec80
from surgtwin.evaluation.scoring.protocol import AVERAGES, TOLERANCE_S, Protocol
from surgtwin.evaluation.scoring.segment_metrics import edit_score, segmental_f1
from surgtwin.inputs import SettingsError

RATES = ("precision", "recall", "jaccard", "f1")
FEWEST_VIDEOS = 5
"""For an interval. One from fewer would look surer than it is."""
TOO_FEW = f"Fewer than {FEWEST_VIDEOS} videos give no intervals."
_RESAMPLES = 2000
_SPREAD_OVER = {"video": "videos", "phase": "phases", "cells": "cells", "pooled": "phases"}


class PhasePair(NamedTuple):
    """Holds one video's true and predicted phases, each (frames,), and the seconds between frames."""

    truth: np.ndarray
    predicted: np.ndarray
    step_s: float


class Scores:
    """Computes one model's scores on a set of videos under one protocol, in percent.

    Every mean takes a weight for each video, so that one formula gives a figure and its bootstrap.
    """

    def __init__(self, videos: Mapping[str, PhasePair], phases: Sequence[str], protocol: Protocol) -> None:
        if protocol.relaxed and not fits_cholec80(phases):
            raise SettingsError("Relaxed scores are defined only for Cholec80's seven phases, in its order.")
        self.protocol, self._videos, self._phases = protocol, videos, list(phases)
        self._right = [self._right_frames(pair) for pair in videos.values()]
        counts = [
            count(pair.truth, pair.predicted, right, len(phases))
            for pair, right in zip(videos.values(), self._right, strict=True)
        ]
        self._counts = Counts(*np.stack(counts, axis=1))
        self._cells = rates(self._counts, protocol.absent)
        self._once = np.ones(len(videos))

    def _right_frames(self, pair: PhasePair) -> np.ndarray:
        if self.protocol.relaxed is None:
            return pair.truth == pair.predicted
        return relaxed_correct(
            pair.truth, pair.predicted, round(TOLERANCE_S / pair.step_s), self.protocol.relaxed
        )

    @cached_property
    def videos(self) -> pd.DataFrame:
        """Return a row for each video, with its number of frames and every metric."""
        rows = [
            {
                "accuracy": right.mean(),
                **{name: _mean(self._cells[name][n]) for name in RATES},
                "edit": edit_score(truth, predicted),
                **{f"f1@{k}": value for k, value in segmental_f1(truth, predicted).items()},
            }
            for n, ((truth, predicted, _), right) in enumerate(
                zip(self._videos.values(), self._right, strict=True)
            )
        ]
        table = 100 * pd.DataFrame(rows, pd.Index(list(self._videos), name="video"), dtype=float)
        table.insert(0, "frames", [len(right) for right in self._right])
        return table

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Return each metric's value, sample standard deviation and 95% bootstrap interval over videos."""
        rows = {}
        for name in self.videos.columns[1:]:
            terms, weights = self._terms(name, self._once, self.protocol)
            rows[name] = {
                "value": float(_mean(terms, weights)),
                "sd": pd.Series(terms).std(),
                "sd_over": _SPREAD_OVER[self.protocol.average] if name in RATES else "videos",
                **self._interval(_mean(*self._terms(name, self._resampled, self.protocol))),
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("metric")

    def change_from(self, other: "Scores") -> dict[str, float]:
        """Return the mean change of accuracy from `other` on the same videos, with its 95% interval.

        Each video is compared with itself before they are resampled.
        """
        changes = (self.videos["accuracy"] - other.videos["accuracy"]).to_numpy()
        return {"value": float(changes.mean()), **self._interval(_mean(changes, self._resampled))}

    def of_constant_answer(self) -> "Scores":
        """Return the scores of answering these videos' commonest phase throughout."""
        phase = self._counts.true.sum(0).argmax()
        pairs = {name: p._replace(predicted=np.full_like(p.truth, phase)) for name, p in self._videos.items()}
        return Scores(pairs, self._phases, self.protocol)

    @cached_property
    def _resampled(self) -> np.ndarray:
        return np.random.default_rng(0).multinomial(len(self._once), self._once / len(self._once), _RESAMPLES)

    def _interval(self, draws: np.ndarray) -> dict[str, float]:
        low, high = pd.Series(draws if len(self._once) >= FEWEST_VIDEOS else np.nan).quantile([0.025, 0.975])
        return {"low": low, "high": high}

    @property
    def averages(self) -> pd.DataFrame:
        """Return the rates in every order of averaging, and the inflated F1 some papers make of means."""
        table = pd.DataFrame(
            {
                name: [
                    float(_mean(*self._terms(name, self._once, replace(self.protocol, average=order))))
                    for order in AVERAGES
                ]
                for name in RATES
            },
            pd.Index(list(AVERAGES), name="average"),
        )
        table["f1_of_means"] = _harmonic(table)
        table.loc["video", "f1_of_video_means"] = _harmonic(self.videos).mean()
        return table

    @property
    def phases(self) -> pd.DataFrame:
        """Return a row for each phase, with its rates as means over the videos, or pooled."""
        by_phase = (
            self.protocol if self.protocol.average == "pooled" else replace(self.protocol, average="phase")
        )
        columns = {name: self._terms(name, self._once, by_phase)[0] for name in RATES}
        return pd.DataFrame(
            {"frames": self._counts.true.sum(0)} | columns, pd.Index(self._phases, name="phase")
        )

    @property
    def confusion(self) -> pd.DataFrame:
        """Return the counts of frames by true phase (rows) and predicted phase. They are never relaxed."""
        frames = np.zeros((len(self._phases),) * 2, int)
        for truth, predicted, _ in self._videos.values():
            np.add.at(frames, (truth, predicted), 1)
        return pd.DataFrame(frames, pd.Index(self._phases, name="truth"), self._phases)

    def _terms(
        self, name: str, weights: np.ndarray, protocol: Protocol
    ) -> tuple[np.ndarray, np.ndarray | int]:
        """Return what the last step of averaging takes the mean of, and with what weights."""
        if name not in RATES or protocol.average == "video":
            return self.videos[name].to_numpy(), weights
        if protocol.average == "pooled":
            return 100 * rates(Counts(*(weights @ each for each in self._counts)), protocol.absent)[name], 1
        cells = 100 * self._cells[name]
        if protocol.average == "phase":
            return _mean(cells.T, weights[..., None, :]), 1
        return cells.ravel(), weights.repeat(len(self._phases), axis=-1)


def _mean(values: np.ndarray, weights: np.ndarray | int = 1) -> np.ndarray:
    """Return the weighted mean along the last axis, leaving NaN out."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values * weights, -1) / (~np.isnan(values) * weights).sum(-1)


def _harmonic(table: pd.DataFrame) -> pd.Series:
    return 2 / (1 / table["precision"] + 1 / table["recall"])
