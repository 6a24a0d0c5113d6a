"""Decoding, segments, calibration and the twin's simulated errors, against slow or known answers."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgtwin.methods.phases.calibration import HeldOut, calibrate
from surgtwin.methods.phases.course import PredictedCourse
from surgtwin.methods.phases.decoding import change_costs, count_transitions, decode
from surgtwin.methods.phases.familiarity import Traits, differences, range_of
from surgtwin.methods.phases.segments import Segments
from surgtwin.methods.phases.simulation import simulated_presence
from surgtwin.methods.surgx.equations import probabilities

USUAL = count_transitions([np.repeat([0, 1, 2, 3], 300)] * 20, 4)


def sure_of(phase, sureness=0.9):
    return np.where(np.eye(4)[phase] > 0, sureness, (1 - sureness) / 3)


@given(st.integers(0, 10**6), st.integers(1, 7))
def test_decoding_finds_the_best_of_all_paths(seed, frames):
    random = np.random.default_rng(seed)
    probability, costs = (
        random.dirichlet([0.3] * 3, frames),
        random.exponential(1.5, (3, 3)) * (1 - np.eye(3)),
    )
    paths = np.array(list(product(range(3), repeat=frames)))
    scores = np.log(probability + 1e-3)[np.arange(frames), paths].sum(1) - costs[
        paths[:, :-1], paths[:, 1:]
    ].sum(1)
    np.testing.assert_array_equal(decode(probability, costs), paths[scores.argmax()])


@pytest.mark.parametrize(
    "order", [[0, 1, 2, 3], [0, 1, 3], [0, 1, 2, 1, 3]], ids=["usual", "skipped", "recurring"]
)
def test_flicker_goes_and_an_unusual_course_stays(order):
    truth = np.repeat(order, 200)
    flickering = np.where(np.arange(len(truth)) % 50 // 5 == 4, 3, truth)
    np.testing.assert_array_equal(decode(sure_of(flickering), change_costs(USUAL, 4, len(truth))), truth)


def test_a_short_phase_is_kept_only_where_it_usually_comes():
    def decoded(order):
        phase = np.repeat(order, [200, 12, 200])
        return Segments.of(
            np.arange(412.0), decode(sure_of(phase), change_costs(USUAL, 4, 412))
        ).phase.tolist()

    assert (decoded([0, 1, 2]), decoded([0, 3, 1])) == ([0, 1, 2], [0, 1])


def test_segments_leave_out_a_gap_and_give_a_start_the_doubtful_frames_around_it():
    time_s, phase = np.r_[0:6, 100:104].astype(float), np.repeat([0, 1], [4, 6])
    second = np.array([0, 0, 0.2, 0.4, 0.6, 1, 1, 1, 1, 1])
    found = Segments.of(time_s, phase, np.c_[1 - second, second], margin_s=0.5)
    assert (found.start_s.tolist(), found.end_s.tolist(), found.duration_s.tolist()) == (
        [0, 4],
        [4, 104],
        [4, 6],
    )
    assert (found.start_low_s[1], found.start_high_s[1]) == (1.5, 5.5)
    np.testing.assert_allclose(found.probability, [0.85, 5.6 / 6])


def test_an_overconfident_models_temperature_is_found():
    random = np.random.default_rng(0)
    logit = random.normal(0, 2, (3000, 4))
    truth = np.array([random.choice(4, p=each) for each in probabilities(logit)])
    assert calibrate(
        [HeldOut(np.arange(3000.0), 4 * logit, truth)], USUAL, "val"
    ).temperature == pytest.approx(4, 0.1)


def test_a_few_faultless_segments_make_no_model_certain():
    truth = np.repeat([0, 1], 5)
    fitted = calibrate([HeldOut(np.arange(10.0), np.log(sure_of(truth)), truth)], None, "val")
    assert 0.7 < fitted.temperature <= 1


def test_intervals_are_widened_until_they_hold_the_true_starts():
    truth, time_s = np.repeat([0, 1, 2, 3], 300), np.arange(1200.0)
    late = HeldOut(time_s, 30 * np.eye(4)[np.r_[[0] * 20, truth[:-20]]], truth)
    fitted = calibrate([late], USUAL, "val")
    found = PredictedCourse.of_logits(time_s, late.logit, USUAL, fitted, offline=True).segments
    assert (found.start_s[1:].tolist(), found.start_low_s[1:].tolist()) == ([320, 620, 920], [300, 600, 900])


def test_with_no_calibration_there_is_no_probability_and_no_interval():
    course = PredictedCourse.of_logits(
        np.arange(9.0), np.eye(4)[[0] * 4 + [1] * 5], None, None, offline=False
    )
    assert np.isnan([*course.confidence, *course.segments.probability, *course.segments.start_low_s]).all()


def test_simulated_twins_err_in_bursts_and_know_nothing_of_what_has_no_labels():
    hook, random = np.arange(4000) % 1000 < 500, np.random.default_rng(0)
    instances = ["gallbladder", "left_grasper", "top_grasper", "hook"]
    twins = np.array(
        [simulated_presence({"hook": hook, "grasper": ~hook}, instances, 1, random) for _ in range(40)]
    )
    wrong = twins[..., 3] != hook
    assert 0.02 < wrong.mean() < 0.15
    assert wrong[:, 1:][wrong[:, :-1]].mean() > 0.6
    assert (twins[..., 1:3].any(2) == ~hook).mean() > 0.85
    assert abs(twins[:, hook, 0].mean() - twins[:, ~hook, 0].mean()) < 0.05


def test_an_operation_is_unlike_the_training_set_by_its_length_its_instruments_or_its_looks():
    random = np.random.default_rng(0)
    known = range_of([Traits(60 * n, {"hook": n / 60}, random.normal(0, 1, 50)) for n in range(30, 40)])
    assert differences(Traits(2000, {"hook": 0.4}, random.normal(0, 1, 50)), known) == []
    assert differences(Traits(32, {"hook": 0}, random.normal(2, 1, 50)), known) == [
        "It lasts 0:32, and they last from 30:00 to 39:00.",
        "The hook is in view in 0% of it, and in 50% to 65% of them.",
        "Its pictures look different.",
    ]
