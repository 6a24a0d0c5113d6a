"""Instruments, cohorts and errors in time, on operations whose answers can be worked out on paper."""

import numpy as np
import pandas as pd
import pytest

from surgtwin.evaluation.operations import cohort
from surgtwin.evaluation.operations.instruments import InstrumentUse
from surgtwin.evaluation.scoring.timing import CoursePair, TimingScores
from surgtwin.inputs.card_fields import Calibration
from surgtwin.methods.phases.course import PredictedCourse


def use(**stretches):
    time_s = np.arange(300.0)
    flags = [
        np.any([(start <= time_s) & (time_s < stop) for start, stop in each], 0)
        for each in stretches.values()
    ]
    return InstrumentUse(list(stretches), time_s, np.column_stack(flags))


def test_an_exchange_is_a_taking_over_and_not_a_return_or_a_flicker():
    found = use(
        left_grasper=[(0, 100), (130, 280)],
        hook=[(10, 50), (70, 100), (200, 280)],
        clipper=[(30, 31), (120, 150), (153, 180)],
    )
    assert found.exchanges.tolist() == [0, 1, 1]
    assert found.in_view_s.tolist() == [250, 150, 58]


def test_idle_time_is_inside_the_body_and_lasts():
    found = use(hook=[(0, 100), (103, 200)])
    assert (found.idle_s(False), found.idle_s(found.time_s >= 260)) == (100, 60)


def test_a_tip_travels_only_between_frames_that_follow_each_other():
    tip = np.array([[0, 0], [3, 4], [np.nan] * 2, [50, 50], [50, 51], [90, 90]])[:, None]
    found = InstrumentUse(["hook"], np.array([0.0, 1, 2, 3, 4, 60]), np.isfinite(tip[..., 0]))
    assert found.tip_paths(tip).tolist() == [6]


def test_the_unusual_case_is_found_with_its_reason_and_a_rare_instrument_is_none():
    times_s = pd.DataFrame(
        {
            "The operation takes": [2000, 2400, 2200, 2600, 1800, 2300, 2100],
            "Clipping takes": [120, 150, 100, 130, 170, 140, 1500],
            "The bipolar is in view for": [0, 0, 0, 200, 0, 150, 0],
        }
    )
    found = cohort.distances(times_s)
    assert found["unusual"].tolist() == [False] * 6 + [True]
    assert found["why"].iloc[-1] == "Clipping takes 25:00, against a median of 2:20."
    assert cohort.distances(times_s[:4])["cohort_distance"].isna().all()


def test_errors_are_in_seconds_and_confidence_is_set_against_being_right():
    truth, predicted = np.repeat([0, 1, 2], [40, 40, 20]), np.repeat([0, 1, 3], [50, 30, 20])
    logit = np.log(np.where(np.eye(4)[predicted] > 0, 0.91, 0.03))
    course = PredictedCourse.of_logits(
        np.arange(100.0) * 4, logit, None, Calibration(1, 0, "val", 1), offline=True
    )
    scores = TimingScores([CoursePair(course, np.ones(100, bool), truth)], "abcd")
    assert scores.headline == pytest.approx(
        {
            "segments": 1,
            "start_error_s": 40,
            "duration_error_s": 60,
            "starts_in_interval": 0,
            "interval_s": 0,
            "calibration_error": 0.21,
        }
    )
    assert scores.timing[["missed", "invented"]].idxmax().tolist() == ["c", "d"]
