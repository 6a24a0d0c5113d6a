import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgtwin.models import surgx
from surgtwin.models.windows import look_back


def test_clips_at_one_frame_a_second_are_surgformers():
    rows, _ = look_back(np.arange(100.0), np.arange(100), 16, 4.0)
    assert rows.tolist() == [[max(t - 4 * (15 - j), t % 4) for j in range(16)] for t in range(100)]


@pytest.mark.parametrize(("spacing_s", "expected"), [(0.5, [14, 22, 30]), (4.0, [28, 29, 30])])
def test_windows_are_set_in_seconds_not_rows(spacing_s, expected):
    assert look_back(900 + np.arange(40) * spacing_s, np.array([30]), 3, 4.0)[0].tolist() == [expected]


@given(st.lists(st.floats(0.01, 20), min_size=2, max_size=30), st.floats(0.01, 10))
def test_a_window_ends_at_its_target_and_ignores_later_frames(gaps, step_s):
    time_s = np.cumsum(gaps)
    rows, _ = look_back(time_s, np.arange(len(gaps)), 5, step_s)
    for target in range(len(gaps)):
        assert rows[target].max() == rows[target, -1] == target
        assert (
            rows[target].tolist()
            == look_back(time_s[: target + 1], np.array([target]), 5, step_s)[0][0].tolist()
        )


def test_eq_1_equals_the_mean_cosine_over_example_frames_and_a_dead_neuron_gets_nothing():
    random = np.random.default_rng(0)
    activation = random.random((70, 4)) * [1, 1, 1, 0]
    frames, concepts = (v / np.linalg.norm(v, axis=1, keepdims=True) for v in random.normal(size=(2, 70, 8)))
    weights = surgx.example_weights(
        surgx.select_frames(activation), *look_back(np.arange(70.0), np.arange(70), 10, 5.0)
    )
    scores = surgx.concept_scores(weights.T @ frames, weights.sum(0), concepts)

    for neuron, a in enumerate(activation.T[:3]):
        peaks = np.flatnonzero(a >= a.max() - 0.05 * (a.max() - a.min()))
        examples = [t - 5 * k for t in peaks for k in range(10) if t - 5 * k >= 0]
        expected = [np.mean([frames[t] @ concept for t in examples]) for concept in concepts]
        np.testing.assert_allclose(scores[neuron], expected, atol=1e-6)
    assert surgx.assign_concepts(scores).any(axis=1).tolist() == [True, True, True, False]


def test_the_threshold_reproduces_the_authors_64(data):
    published = json.loads((data / "surgx/neuron_concepts.json").read_text())
    ranges = np.array([[neuron["min"], neuron["max"]] for neuron in published])
    np.testing.assert_allclose(
        surgx.threshold(ranges, 1)[:, 0], [n["threshold"] for n in published], atol=1e-6
    )


def test_a_neuron_that_speaks_against_the_phase_is_important_but_gives_no_reason():
    contribution = np.array([[1.9, -2.0, 1.7], [0, 0, 0]])
    important = surgx.important_neurons(contribution)
    assert important.tolist() == [[True, True, False], [False, False, False]]
    assigned = np.array([[1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]], bool)
    assert surgx.concept_weights(contribution, important, assigned).tolist() == [
        [0.95, 0.95, 0, 0],
        [0, 0, 0, 0],
    ]
