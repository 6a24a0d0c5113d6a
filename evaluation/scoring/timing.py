"""How well a model says when phases start and how long they last, and whether its confidence is true."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from surgtwin.evaluation.scoring.scores import PhasePair
from surgtwin.methods.phases.course import PredictedCourse
from surgtwin.methods.phases.segments import LEVEL, Segments
from surgtwin.methods.time_series import usual_step_s

CAPTION = (
    "Segments are decoded with the whole operation known, also an online model's, and counted for each true "
    "one. Errors are medians in seconds, of each phase's first start and its total duration. Intervals are "
    f"meant to hold {LEVEL:.0%} "
    "of the true starts. The calibration error is the expected one, from 0 to 1."
)
_BINS = 15


class CoursePair(NamedTuple):
    """Holds a model's course of one operation, and the true phases of the frames in `rows`."""

    course: PredictedCourse
    rows: np.ndarray
    truth: np.ndarray

    @property
    def frames(self) -> PhasePair:
        """Return the true and the predicted phase of each labelled frame."""
        return PhasePair(
            self.truth, self.course.predicted[self.rows], usual_step_s(self.course.time_s) or 1.0
        )


class TimingScores:
    """Computes one model's errors in time, and its calibration, on the labelled frames of some videos."""

    def __init__(self, videos: Sequence[CoursePair], phases: Sequence[str]) -> None:
        self._videos, self._phases = (
            [(course.at(rows), truth) for course, rows, truth in videos],
            list(phases),
        )
        self._true = [Segments.of(course.time_s, truth) for course, truth in self._videos]

    @property
    def headline(self) -> dict[str, float]:
        """Return the figures that `CAPTION` describes. Those that need a calibration are otherwise NaN."""
        errors, bins = self._errors, self.reliability
        gaps = (bins["confidence"] - bins["right"]).abs() / 100
        return {
            "segments": sum(len(course.segments) for course, _ in self._videos) / sum(map(len, self._true)),
            "start_error_s": errors["start_error_s"].median(),
            "duration_error_s": errors["duration_error_s"].median(),
            "starts_in_interval": 100 * errors["in_interval"].mean(),
            "interval_s": errors["interval_s"].median(),
            "calibration_error": np.average(gaps, weights=bins["frames"]) if len(bins) else np.nan,
        }

    @property
    def timing(self) -> pd.DataFrame:
        """Return a row for each phase, with its errors and the videos in which it is missed or invented."""
        return self._errors.groupby("phase", sort=False).agg(
            start_error_s=("start_error_s", "median"),
            worst_start_error_s=("start_error_s", "max"),
            duration_error_s=("duration_error_s", "median"),
            missed=("missed", "sum"),
            invented=("invented", "sum"),
        )

    @property
    def reliability(self) -> pd.DataFrame:
        """Return how often the frames of each level of confidence are right, in percent."""
        confidence = np.concatenate([course.confidence for course, _ in self._videos]).astype(float)
        right = np.concatenate([course.predicted == truth for course, truth in self._videos])
        frames = 100 * pd.DataFrame({"confidence": confidence, "right": right.astype(float)}).dropna()
        by_level = frames.groupby((frames["confidence"] * _BINS // 100).clip(upper=_BINS - 1))
        table = by_level.mean().assign(frames=by_level.size())
        return table.set_axis(
            pd.Index(
                [f"{100 * n / _BINS:.0f}–{100 * (n + 1) / _BINS:.0f}" for n in table.index], name="level"
            )
        )

    @cached_property
    def _errors(self) -> pd.DataFrame:
        """Return a row for each video and phase."""
        tables, count = [], len(self._phases)
        for (course, _), truth in zip(self._videos, self._true, strict=True):
            start, low, high, true_start = course.segments.starts_beside(truth, count)
            total, true_total = course.segments.totals_s(count), truth.totals_s(count)
            errors = {
                "phase": self._phases,
                "start_error_s": abs(start - true_start),
                "duration_error_s": np.where(total + true_total > 0, abs(total - true_total), np.nan),
                "in_interval": np.where(
                    np.isnan(low + true_start), np.nan, (low <= true_start) & (true_start <= high)
                ),
                "interval_s": high - low + 0 * true_start,
                "missed": (total == 0) & (true_total > 0),
                "invented": (total > 0) & (true_total == 0),
            }
            tables.append(pd.DataFrame(errors))
        return pd.concat(tables)
