"""`Study`, `show` and the datasets."""

import inspect
import pickle
import subprocess
import sys
import tomllib

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import surgtwin
from support import ROOT, SMALL, add_settings, edit, result, work_through, write_video
from surgtwin.cli import commands


def test_importing_it_and_making_a_study_load_nothing_heavy(tmp_path):
    script = (
        "import sys, surgtwin as s; s.Study.init('.').plan(); s.stage; print(s.__version__, *sys.modules)"
    )
    version, *modules = subprocess.check_output(
        [sys.executable, "-P", "-c", script], text=True, cwd=tmp_path
    ).split()
    assert version == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert not {"torch", "prefect", "pandas", "scipy"} & set(modules)


def test_every_command_is_a_method_and_the_reference_names_every_public_name():
    groups = (group.typer_instance for group in commands.registered_groups)
    names = {command.callback.__name__ for group in groups for command in group.registered_commands}
    methods = {name for name, _ in inspect.getmembers(surgtwin.Study) if not name.startswith("_")}
    assert len(names) == 19 and names <= methods
    page = (ROOT / "docs/python.md").read_text()
    assert [name for name in (*methods, *surgtwin.__all__) if f"`{name}" not in page] == []


def test_a_study_goes_from_labels_to_scores_in_dataframes(toy, without_prefect):
    add_settings(toy, SMALL)
    study = surgtwin.Study(toy)
    assert study.train("tecno", "asformer")["model"].tolist() == ["tecno", "asformer"]
    scores = study.evaluate().set_index("model")
    assert "strict" in scores.attrs["protocol"]
    exported = study.export(model="tecno", videos="d")
    scored = study.score(toy / "labels", exported.attrs["folder"])
    assert scored["accuracy"].item() == scores.loc["tecno", "accuracy"]

    def phase_state():
        return study.status().set_index(["video", "stage"]).loc[("a", "phase"), "state"]

    assert phase_state() == "missing"
    assert set(study.run("phase", videos=iter(["a"]))["video"]) == {"a"}
    assert phase_state() == "current"
    assert study.verify().models == ["asformer", "tecno"]
    assert study.forget("a").models == ["asformer", "tecno"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda study: study.run(videos=[]), "videos is empty"),
        (lambda study: study.run(to="mask"), "Did you mean 'masks'"),
        (lambda study: study.train("tecno", recipe="lite"), "Did you mean 'light'"),
        (lambda study: study.evaluate(average="videos"), "Did you mean 'video'"),
        (lambda study: study.evaluate(severities=[6]), "not a known severity"),
        (lambda study: study.export("mp3"), "Did you mean 'mp4'"),
        (lambda study: study.forget(["a", "b"]), "one video"),
        (lambda study: study.gc(-1), "grace_days = -1"),
        (lambda study: study.import_model("absent.pt"), "There is no absent.pt"),
    ],
)
def test_a_wrong_argument_is_refused_before_any_work(tmp_path, call, message):
    with pytest.raises(surgtwin.SettingsError, match=message):
        call(surgtwin.Study.init(tmp_path))


def test_on_a_new_study_each_waiting_stage_names_a_step_that_can_be_taken(tmp_path):
    write_video((study := surgtwin.Study.init(tmp_path)).root / "videos/v.mp4", 1)

    def reason(stage):
        return study.status().set_index("stage").loc[stage, "reason"]

    assert "`surgtwin review" in reason("masks")
    assert "label a video's phases in `surgtwin review` or put its labels in labels/" in reason("explanation")
    edit(tmp_path / "surgtwin.toml", "train = []", 'train = ["v"]')
    assert reason("phase").endswith("`surgtwin train STUDY twin-tcn-offline` trains it on [split] train.")


def test_show_tints_exactly_the_masks_of_the_nearest_frame(finished):
    case = surgtwin.open(finished, "unseen")
    shown, frame = np.asarray(surgtwin.show(case, time_s=2.3)), case.isel(frame=2)
    changed = (shown != frame["frames/rgb"].to_numpy()).any(2)
    np.testing.assert_array_equal(changed, frame["masks/mask"].any("instance"))
    np.testing.assert_array_equal(surgtwin.show(frame), shown)
    assert (np.asarray(surgtwin.show(case, 2, names=True)) != shown).any()
    with pytest.raises(ValueError, match="outside the video"):
        surgtwin.show(case, time_s=600)


def test_clips_come_from_loader_workers_as_they_are_stored(finished):
    clips = surgtwin.ClipDataset(
        finished, split="test", reads=["frames", "masks"], frames=3, step_s=2, side=32
    )
    alone = [clips[n] for n in range(len(clips))]  # The workers then inherit open results.
    masks, (batch,) = result(finished, "unseen", "masks"), DataLoader(clips, len(clips), num_workers=2)
    np.testing.assert_array_equal(batch["mask_token"], masks["token"])
    assert torch.equal(batch["rgb"][6, 0], alone[2]["rgb"][-1])
    assert torch.equal(pickle.loads(pickle.dumps(clips))[-1]["label_map"], batch["label_map"][-1])
    rows = dict(line.split("\t") for line in (finished / "labels/unseen-phase.txt").read_text().splitlines())
    assert [clips.phases[n] for n in batch["phase"]] == [rows[str(n)] for n in masks["source_frame"].values]


def test_operations_come_whole_and_a_stale_twin_is_refused(released):
    (released / "labels/unseen-phase.txt").unlink()
    work_through(released, ["scene", "relief"])
    with pytest.warns(match="rest on a stand-in"):
        operations = surgtwin.OperationDataset(released, reads=["twin", "features"])
    first, _, unseen = DataLoader(operations, batch_size=None, num_workers=2)
    area, features = (result(released, "first", stage) for stage in ("scene", "features"))
    np.testing.assert_array_equal(first["feature"][:, :70:7], area["area"] > 0)
    np.testing.assert_array_equal(first["feature"][:, 70:], features["vector"])
    assert (first["phase"].min(), set(unseen["phase"].tolist())) == (0, {-100})
    edit(released / "prompts/first.csv", "y2\n", "y2\n0,scissors,point,50,50\n")
    with pytest.raises(surgtwin.StoreError, match=r"first has no current masks\. Call study\.run"):
        surgtwin.OperationDataset(released)
