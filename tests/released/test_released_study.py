"""A study that surgtwin 0.1.0 stored must open whole, and its models must work, in every later release.

It has three 128×72 phantom operations with results of every stage, a prompter and four phase models. Depth is
a stand-in with random weights. Its tables, exports and report are there too, less most of the pictures.
Never make it again with a later release: add another archive.
"""

import json
import shutil

import numpy as np
import pytest
import xarray as xr
import zarr

import surgtwin
from support import result, result_path, steps, work_through
from surgtwin.inputs.study import Experiment
from surgtwin.maintenance.forget import VideoResults
from surgtwin.maintenance.verify import verify_study
from surgtwin.report.site import write_report
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.registry import load_study
from surgtwin.stages.phase import Phase
from surgtwin.storage_schema.keys import ResultRecipe
from surgtwin.storage_schema.manifest import read_manifest, write_manifest
from surgtwin.storage_schema.reader import open_result

VIDEOS = ("first", "second", "unseen")


@pytest.mark.filterwarnings("ignore:.*stale")
def test_every_array_opens_with_the_values_that_were_stored(released):
    assert verify_study(load_study(released)).faults == []
    for video in VIDEOS:
        tree = surgtwin.open(released, video)
        assert len(tree.children) == 15
        for stage, opened in tree.children.items():
            stored = result(released, video, stage)
            assert set(opened.variables) == set(stored.variables)
            for name, values in stored.variables.items():
                xr.testing.assert_equal(opened[name].variable.to_base_variable(), values.to_base_variable())
    assert surgtwin.table(released).groupby("video")["phase"].count().tolist() == [14, 9, 10]


def test_only_what_has_been_mended_since_needs_computing(released):
    due = {(step.id.stage, step.state) for step in steps(released).values() if step.state != "current"}
    twin = ("sightings", "prompts", "masks", "depth", "scene", "quality", "relief")
    explained = ("phase", "counterfactual", "concepts", "explanation")
    assert due == {(stage, "stale") for stage in (*twin, *explained)} | {("redaction", "missing")}


@pytest.mark.parametrize("model", ["twin-tcn", "tecno", "dt-former-depth", "gru"])
def test_a_phase_model_predicts_what_it_did(released, model):
    index = json.loads((released / f"store/experiments/{model}/videos/unseen.json").read_text())
    before = xr.open_zarr(released / "store" / index["phase"])["logit"].load()
    context = Context(load_study(released).with_experiment(Experiment.of(model)))
    stored = {
        stage: open_result(released / "store" / index[stage]) for stage in Phase.needs(context, "unseen")
    }
    blocks = Phase.configure(context, "unseen").blocks(stored, 0, {})
    np.testing.assert_allclose(np.concatenate([each.values["logit"] for each in blocks]), before, atol=1e-4)


def test_the_prompter_sees_what_it_did_and_the_twin_model_reads_the_new_masks(released):
    """The tracker has changed, and another processor has another precision, so both are only close."""
    sightings, masks, phase = (result(released, "unseen", stage) for stage in ("sightings", "masks", "phase"))
    assert "unseen: masks" in work_through(released, ["phase"], ["unseen"])
    assert (sightings["probability"] > 0.8).sum() > 10
    assert (
        abs(result(released, "unseen", "sightings")["probability"] - sightings["probability"]).mean() < 0.02
    )
    assert (result(released, "unseen", "masks")["present"] == masks["present"]).mean() > 0.9
    assert (result(released, "unseen", "phase")["predicted"] == phase["predicted"]).mean() >= 0.8


def test_its_unchecked_explanations_reach_no_table(released):
    path = result_path(released, "unseen", "explanation")
    recipe = ResultRecipe(**read_manifest(path)["recipe"])
    zarr.open_array(path / "concept", mode="r+")[:] = "a hole in the gallbladder"
    shutil.rmtree(path / "manifest")
    write_manifest(path, recipe, {})
    with pytest.warns(match="stale rows"):
        assert set(surgtwin.table(released)["concept"]) == {""}


def test_its_report_is_replaced_and_its_outputs_are_forgotten_but_not_a_users_files(
    released, without_prefect
):
    def outputs():
        files = (
            path for top in ("report", "export", "evaluation") for path in released.glob(f"{top}/**/[!.]*")
        )
        return {path.relative_to(released).as_posix() for path in files if path.is_file()}

    theirs = {"report/video-notes.html", "evaluation/scores-by-surgeon.csv"}
    for name in theirs:
        (released / name).write_text("theirs")
    old_pages = {name for name in outputs() if "/video-" in name or "/pictures/" in name} - theirs
    write_report(load_study(released), ["twin-tcn"], released / "report")
    assert len(old_pages) > 3 and old_pages.isdisjoint(outputs())
    VideoResults(load_study(released), "unseen").erase()
    assert outputs() == theirs | {f"export/twin-tcn/{video}-phase.txt" for video in VIDEOS[:2]}
