import json
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from support import SMALL, add_settings, edit, result, surgtwin, train, work_through
from surgtwin import results
from surgtwin.evaluation.robustness import measure as measuring
from surgtwin.evaluation.robustness.conditions import grid
from surgtwin.evaluation.robustness.drift import drift
from surgtwin.evaluation.robustness.measure import measure, tables_from_store
from surgtwin.evaluation.scoring.protocol import Protocol
from surgtwin.evaluation.scoring.scores import PhasePair, Scores
from surgtwin.flows.plan import make_plan
from surgtwin.inputs import SettingsError
from surgtwin.inputs.study import Experiment
from surgtwin.maintenance.garbage_collection import collect
from surgtwin.maintenance.verify import verify_store
from surgtwin.methods.imaging.corruptions import Corruption
from surgtwin.report.site import write_report
from surgtwin.stages.base.registry import load_study
from surgtwin.storage_schema.reader import open_result
from surgtwin.storage_schema.store import Store


def test_the_twin_is_extracted_again_from_corrupted_frames_and_displaces_nothing(copy, page, without_prefect):
    """Through the command line, Prefect and Dask, with the real networks."""
    index = (copy / "store/videos/unseen.json").read_text()
    done = surgtwin("evaluate", copy, "--severity", "3", "--corruption", "cholec80-c", "--corruption", "blur")
    assert done.returncode == 0, done.stderr
    assert "no default was chosen on" in done.stdout
    found = json.loads((copy / "evaluation/robustness.json").read_text())
    sections = {row["videos"]: row["section"] for row in found["figures"]}
    assert sections == {"clean": "colours", "cholec80-c-3": "colours", "blur-3": "held out"}
    assert all(0.5 < moved[name] < 1 for moved in found["drift"].values() for name in ("mask IoU", "depth"))
    assert (copy / "store/videos/unseen.json").read_text() == index

    study = load_study(copy)
    collect(study, 0, evicts_frames=False, dry_run=False)
    assert len(list(copy.glob("store/results/*/frames-*"))) == 2
    assert not verify_store(study.store)[1]
    assert not make_plan(
        study.with_experiment(Experiment.of("dt-former", "blur-3")), ["phase"], ["unseen"]
    ).pending

    assert write_report(study, [], copy / "report") == []
    page.goto((copy / "report/models.html").as_uri())
    assert page.locator(".plots h3").all_inner_texts() == ["cholec80-c", "blur, held out"]
    accuracy = [row["value"] for row in found["figures"] if row["metric"] == "accuracy"][-1]
    assert page.locator(".plots circle title").last.text_content() == f"dt-former: {accuracy:.1f}%"

    corrupted = results.open(copy, "unseen", "dt-former@blur-3")
    assert corrupted["masks"].attrs["corruption"] == corrupted["phase"].attrs["corruption"] == "blur-3"
    collect(study, 0, evicts_frames=False, dry_run=False, drops_corrupted=True)
    assert len(list(copy.glob("store/results/*/masks-*"))) == 2
    assert tables_from_store(study) is None


def test_marked_pictures_are_corrupted_like_the_frames_and_the_content_box_stays(copy):
    work_through(copy, ["prompts"], ["unseen"], experiment := Experiment.of("dt-former", "cholec80-c-3"))
    store = load_study(copy).with_experiment(experiment).store
    frames, prompts = (open_result(store.path(store.index("unseen")[name])) for name in ("frames", "prompts"))
    clean = result(copy, "unseen", "frames")
    expected = Corruption("cholec80-c", 3).apply(clean["rgb"][0].to_numpy(), 0)
    np.testing.assert_array_equal(frames["rgb"][0], expected)
    np.testing.assert_array_equal(prompts["rgb"][0], expected)
    np.testing.assert_array_equal(frames["content_box"], clean["content_box"])
    assert frames.attrs["corruption"] == "cholec80-c-3"


@pytest.fixture
def of_pixels(toy, without_prefect):
    (toy / "surgtwin.toml").write_text(
        "split.train = ['a']\nsplit.test = ['b', 'c', 'd']\n[training]\nwidth = 8\ndepth = 1\nepochs = 1"
    )
    train(toy, "surgformer")
    return load_study(toy)


def test_corrupted_frames_do_not_pile_up_and_gc_frees_those_of_a_killed_command(of_pixels, monkeypatch):
    def corrupted():
        frames = of_pixels.root.glob("store/results/*/frames-*")
        return sum("corruption" in open_result(path).attrs for path in frames)

    counts, evict = [], Store.evict
    monkeypatch.setattr(measuring, "_VIDEOS_AT_ONCE", 2)
    monkeypatch.setattr(Store, "evict", lambda *given: (counts.append(corrupted()), evict(*given)))
    measure(of_pixels, [], "test", Protocol(), grid(["blur"], [1]))
    assert (counts, corrupted()) == ([2, 1], 0)

    work_through(of_pixels.root, ["frames"], ["b"], Experiment.of("surgformer", "blur-2"))
    assert corrupted() == 1
    collect(of_pixels, 7, evicts_frames=True, dry_run=False)
    assert corrupted() == 0


def test_a_small_trial_does_not_shrink_the_reports_tables_and_the_report_computes_nothing(of_pixels):
    measured = measure(of_pixels, [], "test", Protocol(), grid(["blur"], [1]))
    measure(of_pixels, [], "test", Protocol(), grid(["hue"], [1]), first=1)
    before, recalled = of_pixels.store.results(), tables_from_store(of_pixels)
    pd.testing.assert_frame_equal(recalled.figures, measured.figures)
    assert recalled.problems == ["hue-1 is left out: it lacks current predictions for these videos."]
    shutil.rmtree(of_pixels.store.work)
    tables_from_store(of_pixels)
    assert of_pixels.store.results() == before


@pytest.fixture
def grouped(toy, without_prefect):
    add_settings(toy, f"{SMALL}\n[groups]\n'=Lyon' = ['D*']")
    train(toy, "tecno")
    return toy


def test_a_group_of_one_phase_gets_accuracy_and_recall_beside_the_constant_answer(grouped):
    labels = pd.read_csv(grouped / "labels/d-phase.txt", sep="\t")
    labels.assign(Phase="ClippingCutting").to_csv(grouped / "labels/d-phase.txt", sep="\t", index=False)
    measure(load_study(grouped), [], "test", Protocol(), grid(["none"], []))
    found = tables_from_store(load_study(grouped))
    rows = found.figures.query("section == 'groups'").set_index(["model", "metric"])["value"]
    work_through(grouped, ["phase"], ["d"])
    share = 100 * np.mean(result(grouped, "d", "phase")["predicted"].to_numpy() == 2)
    assert rows["tecno"].to_dict() == pytest.approx({"accuracy": share, "recall": share})
    assert rows["constant answer"].to_dict() == {"accuracy": 100, "recall": 100}
    assert b",'=Lyon," in found.files()["robustness-figures.csv"]


def test_what_cannot_be_scored_fairly_is_named_and_has_no_figure(grouped):
    add_settings(grouped, "seen = ['a', 'd']")
    found = measure(load_study(grouped), [], "test", Protocol(), grid([], [3]))
    assert list(map(str, found.conditions)) == ["clean", "=Lyon"]
    seen, corrupted = found.problems
    assert "Its training used a" in seen
    assert "[features] folder are of the clean video" in corrupted

    edit(grouped / "surgtwin.toml", "'D*'", "'paris_*'")
    with pytest.raises(SettingsError, match=r"\[groups\] =Lyon: .*paris_"):
        measure(load_study(grouped), [], "test", Protocol(), [])


def test_the_grid_is_cholec80_c_unless_told_otherwise():
    assert list(map(str, grid([], []))) == [f"cholec80-c-{n}" for n in range(1, 6)]
    assert len(grid(["all", "smoke"], [3, 3])) == 9
    with pytest.raises(SettingsError, match="low-light"):
        grid(["lowlight"], [])


def test_a_loss_that_is_the_same_in_every_video_has_no_doubt_however_much_they_differ():
    def scores(*right):
        pairs = {str(n): PhasePair(np.zeros(10, int), (np.arange(10) >= n).astype(int), 1) for n in right}
        return Scores(dict(zip("abcde", pairs.values(), strict=True)), ["x", "y"], Protocol())

    assert scores(1, 2, 4, 7, 8).change_from(scores(3, 4, 6, 9, 10)) == pytest.approx(
        {"value": -20, "low": -20, "high": -20}
    )


def test_drift_tells_a_lost_instance_from_a_moved_mask():
    def masks(*rows):
        mask = np.array(rows, bool)[None, :, None]
        arrays = {"mask": (("frame", "instance", "y", "x"), mask)}
        return {"masks": xr.Dataset(arrays | {"present": (("frame", "instance"), mask.any((2, 3)))})}

    moved = drift([(masks([1, 1, 0, 0], [0, 0, 0, 1]), masks([0, 1, 1, 0], [0, 0, 0, 0]))])
    assert moved == pytest.approx({"in view": 2 / 3, "mask IoU": 1 / 3})
