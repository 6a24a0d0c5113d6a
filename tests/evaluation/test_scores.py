from functools import cache
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgtwin.evaluation.scoring.files import score_files
from surgtwin.evaluation.scoring.protocol import Protocol
from surgtwin.evaluation.scoring.scores import PhasePair, Scores
from surgtwin.evaluation.scoring.segment_metrics import edit_score, segmental_f1
from surgtwin.inputs.settings import Procedure


def scores(videos, step_s=1, **protocol):
    pairs = {
        str(n): PhasePair(np.array(true), np.array(found), step_s) for n, (true, found) in enumerate(videos)
    }
    return Scores(pairs, Procedure().phases, Protocol(**protocol))


def value(name, videos, **options):
    return scores(videos, **options).summary.loc[name, "value"]


@pytest.mark.parametrize(
    ("relaxed", "row"),
    [
        ("published", "85.81 67.64 81.49 81.44"),
        ("corrected", "86.73 70.47 84.98 84.96"),
        (None, "85.25 65.77 79.19 79.09"),
    ],
)
def test_the_published_table_is_reproduced_to_the_last_digit(data, relaxed, row):
    files = (data / "published-scores" / name for name in ("truth.txt", "predicted.txt"))
    found = score_files(*files, Protocol.choose(relaxed, None, "skip")).scores.summary["value"]
    assert " ".join(f"{found[name]:.2f}" for name in ("accuracy", "jaccard", "precision", "recall")) == row


TRUTH = [0] * 30 + [1] * 30
LATE, EARLY = [0] * 35 + [1] * 25, [0] * 25 + [1] * 35


@pytest.mark.parametrize(
    ("predicted", "right"),
    [(LATE, [55, 60, 60]), (EARLY, [55, 55, 60]), ([*EARLY[:5], 6, 6, 6, *EARLY[8:]], [52, 55, 57])],
)
def test_the_check_vectors(predicted, right):
    found = [
        value("accuracy", [(TRUTH, predicted)], relaxed=form) for form in (None, "published", "corrected")
    ]
    assert found == pytest.approx([100 * frames / 60 for frames in right])


def test_relaxed_rates_are_clipped_and_the_tolerance_is_in_seconds():
    assert scores([(TRUTH, LATE)], relaxed="corrected").phases[["precision", "recall"]].max(axis=None) == 100
    assert value("accuracy", [(TRUTH, LATE)], relaxed="corrected", step_s=5) == pytest.approx(100 * 57 / 60)


@pytest.mark.parametrize(
    ("absent", "jaccard"), [("skip", 87.5), ("penalise", 175 / 3), ("reward", 575 / 7), ("zero", 25)]
)
def test_a_phase_that_is_absent_counts_as_the_protocol_says(absent, jaccard):
    video = [0, 0, 0, 0, 1, 1, 1, 1], [0, 0, 0, 2, 1, 1, 1, 1]
    assert value("jaccard", [video], absent=absent) == pytest.approx(jaccard)


FRAMES = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=14)


@given(st.lists(FRAMES, min_size=1, max_size=3))
def test_every_order_of_averaging_equals_the_obvious_formula(videos):
    def f1(frames, phase):
        in_truth, found = (sum(frame[side] == phase for frame in frames) for side in (0, 1))
        return 200 * frames.count((phase, phase)) / (in_truth + found) if in_truth else None

    def mean(values):
        kept = [each for each in values if each is not None]
        return sum(kept) / len(kept) if kept else None

    expected = {
        "video": mean(mean(f1(video, phase) for phase in range(7)) for video in videos),
        "phase": mean(mean(f1(video, phase) for video in videos) for phase in range(7)),
        "cells": mean(f1(video, phase) for video in videos for phase in range(7)),
        "pooled": mean(f1([frame for video in videos for frame in video], phase) for phase in range(7)),
    }
    found = scores([list(zip(*video, strict=True)) for video in videos]).averages["f1"]
    assert found.to_dict() == pytest.approx(expected)


@given(FRAMES)
def test_the_edit_score_equals_the_recursive_definition(frames):
    truth, predicted = np.array(frames).T
    a, b = ([phase for phase, _ in groupby(each)] for each in (truth, predicted))

    @cache
    def distance(i, j):
        if not i or not j:
            return i + j
        substituted = distance(i - 1, j - 1) + (a[i - 1] != b[j - 1])
        return min(distance(i - 1, j) + 1, distance(i, j - 1) + 1, substituted)

    assert edit_score(truth, predicted) == pytest.approx(1 - distance(len(a), len(b)) / max(len(a), len(b)))


def test_segmental_f1_counts_each_true_run_once():
    # The predicted runs overlap the true ones by 0.3, 0, 0.6 and 1.
    truth, predicted = np.repeat([0, 1], 10), np.repeat([0, 1, 0, 1], [3, 1, 6, 10])
    assert segmental_f1(truth, predicted) == pytest.approx(
        {10: 4 / 6, 25: 4 / 6, 50: 4 / 6, 75: 2 / 6, 90: 2 / 6}
    )


@pytest.mark.parametrize("average", ["video", "phase", "cells", "pooled"])
def test_the_interval_comes_from_resampling_videos_and_one_video_has_none(average):
    right = np.random.default_rng(0).integers(50, 100, 60)
    videos = [([0] * 100, [0] * n + [1] * (100 - n)) for n in right]
    recall = scores(videos, average=average).summary.loc["recall"]
    reach = 1.96 * right.std() / np.sqrt(60)
    assert recall[["low", "high"]].tolist() == pytest.approx(
        right.mean() + np.array([-reach, reach]), abs=0.4
    )
    assert scores(videos[:1], average=average).summary[["low", "high"]].isna().all(axis=None)
