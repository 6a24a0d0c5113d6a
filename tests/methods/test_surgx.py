import json
from typing import get_args

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from surgtwin.evaluation.explanations.faithfulness import faithfulness
from surgtwin.evaluation.explanations.sentences import FrameSentences
from surgtwin.methods.surgx import equations as surgx
from surgtwin.methods.surgx.adaptation import EmbeddingSpace
from surgtwin.methods.surgx.probe import ExampleSelection, ProbeSet
from surgtwin.methods.time_series import look_back


def video(activation, embedding):
    time_s = {"time_s": ("frame", np.arange(len(activation), dtype=float))}
    return {
        "phase": xr.Dataset({"activation": (("frame", "neuron"), activation)}, time_s),
        "embeddings": xr.Dataset({"embedding": (("frame", "feature"), embedding)}),
    }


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


@pytest.mark.parametrize("selection", get_args(surgx.Selection))
@pytest.mark.parametrize(("length", "step_s"), [(1, 5), (10, 1), (10, 5)])
def test_eq_1_is_the_mean_cosine_over_example_frames_and_a_dead_neuron_gets_nothing(
    selection, length, step_s
):
    random = np.random.default_rng(0)
    activations = random.random((3, 70, 4)) * [1, 1, 1, 0] * np.array([1, 0.97, 0.5])[:, None, None]
    *frames, concepts = (v / np.linalg.norm(v, axis=1, keepdims=True) for v in random.normal(size=(4, 70, 8)))
    probe = ProbeSet([video(a, each) for a, each in zip(activations, frames, strict=True)])
    (examples,) = probe.examples([ExampleSelection(selection, length, step_s)], EmbeddingSpace.unadapted(8))
    scores = surgx.concept_scores(examples, concepts)

    for neuron in range(3):
        a = activations[..., neuron]
        least = {
            "video-threshold": a.max(1) - 0.05 * np.ptp(a, axis=1),
            "video-top": a.max(1),
            "global-threshold": [a.max() - 0.05 * np.ptp(a)] * 3,
            "global-top": [sorted(a.flat)[-40]] * 3,
        }[selection]
        peaks = [(v, t) for v in range(3) for t in range(70) if a[v, t] >= least[v]]
        chosen = [frames[v][t - step_s * k] for v, t in peaks for k in range(length) if t >= step_s * k]
        np.testing.assert_allclose(scores[neuron], np.mean(chosen @ concepts.T, axis=0), atol=1e-6)
    assert surgx.assign_concepts(scores).any(axis=1).tolist() == [True, True, True, False]


def test_the_metrics_weigh_frames_equally_then_neurons_by_contribution_then_concepts_equally():
    assigned = np.array([[1, 1, 0], [0, 0, 1], [0, 0, 0]], bool)
    cosines = np.array([[0.2, 0.4, 0.9], [0.0, 0.0, 0.5]])
    contribution = np.array([[10.0, 9.5, 0], [0, 1, 0.1], [0, 0, 7]])
    shares = surgx.prediction_shares(contribution, assigned.any(1))
    by_phase = np.array([shares[0] + shares[2], shares[1]])
    expected = ((10 * 0.3 + 9.5 * 0.9) / 19.5 + 0.5) / 2  # The third frame has no concept, and is skipped.
    assert surgx.mean_cosine(by_phase, assigned, cosines) == pytest.approx(expected)
    assert surgx.mean_cosine(np.eye(2), assigned[:2], cosines) == pytest.approx((0.3 + 0.5) / 2)


def test_faithfulness_tells_a_decisive_neuron_from_idle_ones():
    weight, activation = np.zeros((2, 40)), np.ones((500, 40))
    weight[1, 7] = 3
    arrays = {
        "logit": activation @ weight.T + [1, 0],
        "activation": activation,
        "contribution": activation * weight[1],
    }
    phase = xr.Dataset({name: (("frame", name[0]), values) for name, values in arrays.items()})
    table = faithfulness([phase.assign(weight=(("l", "a"), weight), predicted=("frame", [1] * 500))])
    assert table["predictions changed: top"].tolist() == [1, 1, 1]
    assert table["predictions changed: random"].tolist() == pytest.approx([1 / 40, 3 / 40, 10 / 40], abs=0.04)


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


@pytest.mark.parametrize(
    ("without_clipper", "sentence"),
    [
        ([0.45, 0.5, 0.05], "If the clipper were hidden from it here, the model would answer “Other phase”."),
        ([0.34, 0.33, 0.33], "If the clipper were hidden from it here, the model would be less sure."),
        ([np.nan] * 3, ""),
    ],
)
def test_a_counterfactual_that_changes_the_phase_is_told_first(without_clipper, sentence):
    phase = {"logit": (("frame", "phase"), np.log([[0.5, 0.3, 0.2]])), "predicted": ("frame", [0])}
    without = {"logit_without": (list("fip"), np.log([[[0.4, 0.3, 0.3], without_clipper]]))}
    inputs = {
        "phase": xr.Dataset(phase, {"phase": ["This", "OtherPhase", "Last"], "time_s": ("frame", [0.0])}),
        "scene": xr.Dataset({"area": (list("fi"), [[0.1, 0.1]])}),
        "counterfactual": xr.Dataset(without, {"instance": ["hook", "clipper"]}),
    }
    assert FrameSentences(inputs).remarks(0) == sentence
