"""The corrections that a prediction needs. A letter is a phase for 10 s."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgtwin.methods.phases.labelling import Correction, corrections
from surgtwin.methods.phases.simulation import simulated_presence


def phases(letters):
    return np.array(["ABCD".index(each) for each in letters])


def edits(predicted, truth):
    return corrections(10.0 * np.arange(len(truth)), phases(predicted), phases(truth))


@pytest.mark.parametrize(
    ("predicted", "truth", "expected"),
    [
        ("AABBCC", "AABBCC", []),
        ("AAAABB", "AABBBB", [("moved", 20)]),
        ("ABBBBB", "AAAABB", [("moved", 30)]),
        ("AABBCCCC", "AAABBBBC", [("moved", 10), ("moved", 30)]),
        ("AADDAA", "AAAAAA", [("removed", 20)]),
        ("AADDBB", "AAAABB", [("removed", 20)]),
        ("DAAAAD", "AAAAAA", [("removed", 10), ("removed", 10)]),
        ("AADDCC", "AABBCC", [("changed", 20)]),
        ("DDDDDD", "AAAAAA", [("changed", 60)]),
        ("ADDDCC", "ABBCCC", [("changed", 20), ("moved", 10)]),
        ("AACCBB", "AABBCC", [("changed", 20), ("changed", 20)]),
        ("AAAAAA", "AABBAA", [("inserted", 20)]),
        ("AAACCC", "AABBCC", [("inserted", 20)]),
        ("AAAAAA", "AABBCC", [("inserted", 20), ("inserted", 20)]),
    ],
)
def test_each_mistake_takes_one_edit(predicted, truth, expected):
    assert [(each.kind, each.duration_s) for each in edits(predicted, truth)] == expected


def test_a_gap_in_the_recording_is_not_corrected():
    time_s = np.array([0.0, 10, 20, 500, 510, 520])
    assert corrections(time_s, phases("AAAAAB"), phases("AABBBB")) == [Correction("moved", 1, 20, 520, 30)]


@given(st.lists(st.tuples(*[st.sampled_from("ABCD")] * 2), min_size=2, max_size=12))
def test_the_edits_give_the_truth_and_touch_no_right_frame(frames):
    predicted, truth = zip(*frames, strict=True)
    edited = phases(predicted)
    for each in edits(predicted, truth):
        stretch = edited[int(each.start_s) // 10 : int(each.end_s) // 10]
        assert each.phase not in stretch
        stretch[:] = each.phase
    assert edited.tolist() == phases(truth).tolist()


def test_a_simulated_twin_without_noise_shows_what_is_labelled():
    hook = np.arange(2000) % 500 < 250

    def seen(noise):
        return simulated_presence({"hook": hook}, ["hook"], 1, np.random.default_rng(0), noise)[:, 0]

    assert (seen(0) == hook).all()
    assert (seen(1) != hook).any()
