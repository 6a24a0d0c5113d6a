"""Unlabelled time teaches no phase and changes no score, and its share is shown."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import surgtwin
from support import SMALL, add_settings, train, work_through
from surgtwin.evaluation.scoring.files import score_files
from surgtwin.evaluation.scoring.protocol import Protocol
from surgtwin.evaluation.scoring.scores import Scores
from surgtwin.evaluation.scoring.timing import CoursePair, TimingScores
from surgtwin.inputs import InputError
from surgtwin.inputs.card_fields import Calibration, InputShape
from surgtwin.inputs.labels.rows import PhaseLabels
from surgtwin.inputs.settings import Procedure
from surgtwin.inputs.video.source import Timeline
from surgtwin.methods.phases.calibration import HeldOut, calibrate
from surgtwin.methods.phases.course import PredictedCourse
from surgtwin.methods.phases.decoding import count_transitions
from surgtwin.models.phase.network import NetworkOutput
from surgtwin.report.site import write_report
from surgtwin.stages.base.registry import load_study
from surgtwin.training.phase.fine_tuning import LoViTFineTuningTask, TeCNOFineTuningTask
from surgtwin.training.phase.label_files import LabelExample
from surgtwin.training.phase.recipes import RECIPES
from surgtwin.training.phase.videos import LabelledVideo, TrainingVideos

PHASES = Procedure().phases
TRUTH = np.repeat([-1, 0, 1, -1, 2, -1, 3], [3, 40, 40, 60, 40, 2, 40])
IN_GAP = TRUTH < 0


def filled(values, seed):
    """With other values in the gaps."""
    other = values[np.random.default_rng(seed).permutation(len(values))]
    return np.where(IN_GAP.reshape(-1, *[1] * (values.ndim - 1)), other, values)


class MeanColour(torch.nn.Linear):
    width = 4

    def forward(self, rgb):
        return super().forward(rgb.float().mean((-1, -2)))


def task_of(kind, videos, seed):
    if kind == "lovit":
        return LoViTFineTuningTask(MeanColour(3, 4), videos, 4)
    if kind == "frames":
        return TeCNOFineTuningTask(MeanColour(3, 4), videos, 4, [filled(TRUTH[:, None] % 2, seed)])
    recipe = RECIPES[kind[0]][kind[1]]
    sizes = {"width": 8, "depth": 1} | ({"heads": 2, "side": 16} if kind[0] == "surgformer" else {})
    recipe = replace(recipe, architecture=replace(recipe.architecture, **sizes))
    return recipe.task(recipe.architecture.build(InputShape(4, feature=5)), videos)


@pytest.mark.parametrize("kind", [("surgformer", "light"), "frames", "lovit"])
def test_a_task_of_images_gives_the_same_batches_loss_and_accuracy_whatever_a_gap_holds(kind):
    def outcome(seed):
        records = np.zeros(len(TRUTH), [("feature", "f4", 5), ("rgb", "u1", (3, 16, 16))])
        for name in records.dtype.names:
            records[name] = filled(np.random.default_rng(0).integers(0, 255, records[name].shape), seed)
        video = LabelledVideo(records, np.arange(float(len(TRUTH))), TRUTH)
        torch.manual_seed(0)
        task = task_of(kind, TrainingVideos([video], [video]), seed)
        batch = task.batch([0] if task.examples < 100 else [0, 80, task.examples - 1])
        if isinstance(task, LoViTFineTuningTask):
            task.layers = torch.nn.Identity()
        with torch.no_grad():
            return [*batch.values(), *task.buffers(), task(batch), torch.tensor(task.eval().accuracy(0))]

    torch.testing.assert_close(outcome(1), outcome(2), rtol=0, atol=0)


@pytest.mark.parametrize("kind", [("tecno", "light"), ("tecno", "paper"), ("asformer", "paper")])
def test_a_sequence_model_reads_a_gap_but_is_taught_no_phase_for_it(kind, monkeypatch):
    records = np.zeros(len(TRUTH), [("feature", "f4", 5)])
    records["feature"] = TRUTH[:, None]
    video = LabelledVideo(records, np.arange(float(len(TRUTH))), TRUTH)
    torch.manual_seed(0)
    task = task_of(kind, TrainingVideos([video], [video]), 0)
    batch = task.batch([0])
    is_gap = batch["phase"] < 0
    assert is_gap.any() and batch["feature"][is_gap].mean() < -0.5

    # Logits that never change have no flicker, so only a label can give them a gradient.
    logits = torch.zeros(1, len(is_gap), 4, requires_grad=True)
    monkeypatch.setattr(task.network, "forward", lambda batch: NetworkOutput(logits, None))
    (loss := task(batch)).backward()
    assert (logits.grad[0].any(1) == ~is_gap).all()
    assert loss.item() == pytest.approx(np.log(4) * (~is_gap).float().mean())


def test_a_twin_that_is_simulated_from_label_files_keeps_their_gaps_unlabelled():
    torch.manual_seed(0)
    phase = LabelExample("v", TRUTH, {"hook": IN_GAP}, ["hook"], 1.0).simulated(1.0)["phase"]
    assert torch.unique_consecutive(phase).tolist() == [-1, 0, 1, -1, 2, -1, 3]


def test_a_change_of_phase_counts_only_across_a_brief_gap():
    counts = np.array(count_transitions([TRUTH], 4).counts)
    assert np.argwhere(counts).tolist() == [[0, 1], [2, 3]]
    corrected_boundary = np.repeat([-1, 0, 1, -1], [90, 3, 3, 90])
    assert count_transitions([TRUTH, corrected_boundary], 4).segment_frames == 40


@pytest.mark.parametrize("offline", [False, True])
def test_no_score_and_no_calibration_depends_on_what_is_predicted_in_a_gap(offline):
    frames = Timeline(np.arange(float(len(TRUTH))), np.arange(len(TRUTH)))
    late = np.maximum.accumulate(np.r_[[0] * 5, TRUTH[:-5]])

    def outcome(seed):
        logit = filled(6 * np.eye(4)[late], seed)
        course = PredictedCourse.of_logits(
            frames.time_s, logit, None, Calibration(1, 0, "", 1), offline=False
        )
        pair = CoursePair(replace(course, is_offline=offline), ~IN_GAP, TRUTH[~IN_GAP])
        timing = TimingScores([pair], "abcd")
        calibration = calibrate(
            [HeldOut.of(frames, logit, PhaseLabels(None, frames.number, TRUTH))], None, ""
        )
        return (
            Scores({"v": pair.frames}, "abcd", Protocol()).videos,
            timing.timing,
            timing.reliability,
            calibration,
        )

    (*tables, calibration), (*others, other_calibration) = outcome(1), outcome(2)
    assert all(map(pd.DataFrame.equals, tables, others)) and calibration == other_calibration
    assert tables[0]["accuracy"]["v"] == pytest.approx(100 * 145 / 160)
    np.testing.assert_array_equal(tables[1]["start_error_s"], [np.nan, 5, np.nan, 5])


def test_files_of_truth_may_leave_frames_unlabelled_and_predictions_may_not(tmp_path):
    for name, phases in (("truth", TRUTH), ("found", TRUTH.clip(0))):
        rows = (f"{frame},{[*PHASES, 'unlabelled'][n]}\n" for frame, n in enumerate(phases))
        (tmp_path / f"{name}.csv").write_text("Frame,Phase\n" + "".join(rows))
    scores, notes = score_files(tmp_path / "truth.csv", tmp_path / "found.csv", Protocol())
    assert scores.videos[["frames", "accuracy"]].to_numpy().tolist() == [[160, 100]]
    assert notes[0].startswith("29% of the frames")
    with pytest.raises(InputError, match="predicts no phase for frame 0"):
        score_files(tmp_path / "found.csv", tmp_path / "truth.csv", Protocol())


@pytest.mark.usefixtures("without_prefect")
def test_a_study_with_gaps_trains_and_says_what_its_scores_rest_on(toy):
    add_settings(toy, SMALL)
    rows = ["0,4,Preparation,", "8,12,ClippingCutting,prediction of old", "12,,unlabelled,"]
    lines = ["Case,Start,End,Phase,Origin", *(f"{name},{row}" for name in "acd" for row in rows)]
    (toy / "labels/all.csv").write_text("\n".join(lines))
    for name in "acd":
        (toy / f"labels/{name}-phase.txt").unlink()
    train(toy, "tecno")

    study = surgtwin.Study(toy)
    share = 1 - 8 / len(np.load(toy / "own/d.npy"))
    left_out, predicted = study.evaluate("tecno").attrs["notes"][:2]
    assert left_out.startswith(f"{share:.0%} of the frames, in 1 of 1 video, are unlabelled")
    assert predicted.startswith("50% of the labelled frames, in 1 of 1 video, began as predictions of old")
    assert pd.read_csv(toy / "evaluation/scores-labels.csv").to_dict("records") == [
        {"video": "d", "unlabelled": pytest.approx(100 * share), "from old": 50}
    ]
    notes = study.evaluate("tecno", folds=2, seeds=1).attrs["notes"]
    assert notes[1].startswith("30% of the labelled frames, in 3 of 4 videos")

    work_through(toy, ["frames"])
    segments = study.segments().query("video == 'd'")
    assert segments[["start_s", "end_s"]].to_numpy().tolist() == [[0, 4], [8, 12]]
    case = study.cases().set_index("video").loc["d"]
    columns = ["unlabelled_share", "predicted_share", *(f"{name}_duration_s" for name in PHASES[:3])]
    np.testing.assert_allclose(case[columns].astype(float), [share, 0.5, 4, np.nan, 4], atol=1e-3)
    assert study.table().query("video == 'd'")["true_phase"].count() == 8

    add_settings(toy, "[privacy]\nblank_outside = false\nblank_overlays = false\n[concepts]\nset = 'twin'")
    (toy / "cases.csv").write_text("video,alias\nd,Delta")
    write_report(load_study(toy), [], toy / "report")
    models, page = ((toy / f"report/{name}.html").read_text() for name in ("models", "video-Delta"))
    assert predicted in models and "<td>Delta</td>" in models and "<td>d</td>" not in models
    shown = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])
    assert [each["truth"] != "" for each in shown["moments"][:13]] == [1] * 4 + [0] * 4 + [1] * 4 + [0]
    assert all(stop <= 4 or 8 <= start < stop <= 12 for start, stop, _ in shown["errors"])
