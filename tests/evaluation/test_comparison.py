import json
import shutil

import av
import pandas as pd
import pytest

from support import SMALL, add_settings, edit, result, result_path, surgtwin, train, work_through, write_video
from surgtwin.evaluation.comparison import evaluate
from surgtwin.evaluation.scoring.protocol import Protocol
from surgtwin.exchange.export_files import export_phases
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.cards import PhaseCard
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.registry import load_study
from surgtwin.training.leaks import part_of_training


def test_from_videos_to_a_comparison_and_an_export_that_scores_the_same(toy):
    """Through the command line, Prefect and Dask."""
    add_settings(toy, "epochs = 4")
    work_through(toy, ["features"])
    trained = surgtwin("train", toy, "tecno", "asformer")
    assert trained.returncode == 0, trained.stderr
    evaluated = surgtwin("evaluate", toy)
    assert evaluated.returncode == 0, evaluated.stderr
    assert "Protocol: strict" in evaluated.stdout
    models = json.loads((toy / "evaluation/scores.json").read_text())["models"]
    assert list(models) == ["asformer", "tecno"]
    assert all(scores["accuracy"] > 60 for scores in models.values())
    assert result(toy, "d", "phase").attrs["model"] == "tecno"

    surgtwin("export", toy, "--model", "asformer", check=True)
    scored = json.loads(surgtwin("score", toy / "labels", toy / "export/asformer", "--json").stdout)
    assert scored["summary"] == models["asformer"]["summary"]
    assert scored["notes"] == ["Not scored, because the model has learnt from them: a, b, c."]
    durations = pd.read_csv(toy / "export/asformer/durations.csv")
    assert durations.groupby("video")["split"].first().tolist() == ["train", "train", "val", "test"]


@pytest.fixture
def trained(toy, without_prefect):
    add_settings(toy, SMALL)
    train(toy, "tecno")
    return toy


def test_evaluating_another_model_displaces_none_of_the_studys_results(trained):
    work_through(trained, ["phase"])
    before = result_path(trained, "d", "phase")
    train(trained, "asformer")
    tables = evaluate(load_study(trained), [], "test", Protocol())
    assert (list(tables.models), tables.problems) == (["asformer", "tecno"], [])
    assert result_path(trained, "d", "phase") == before


def test_a_model_is_not_scored_on_a_video_that_it_learnt_from_under_any_name(trained):
    for old, new in [("videos/a.mp4", "videos/e.mp4"), ("labels/a-phase.txt", "labels/e-phase.txt")]:
        (trained / old).rename(trained / new)
    edit(trained / "surgtwin.toml", "['d']", "['d', 'e']")
    with pytest.raises(InputError, match="Its training used e"):
        evaluate(load_study(trained), [], "test", Protocol())


def encode_again(source, target, copies=1):
    with av.open(source) as video:
        pictures = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    write_video(target, pictures * copies, rate=1)


def test_a_training_video_that_is_encoded_again_is_no_test_video(trained):
    encode_again(trained / "videos/a.mp4", trained / "videos/a.mp4")
    edit(trained / "surgtwin.toml", "['a', 'b']", "['b']")
    edit(trained / "surgtwin.toml", "['d']", "['a']")
    for _ in ("in the same store", "in a new one"):
        with pytest.raises(InputError, match="Its training used a"):
            evaluate(load_study(trained), [], "test", Protocol())
        shutil.rmtree(trained / "store", ignore_errors=True)


def test_another_studys_video_of_the_same_name_and_another_length_is_a_test_video(trained):
    shutil.rmtree(trained / "store")
    encode_again(trained / "videos/d.mp4", trained / "videos/a.mp4", copies=3)
    card, context = PhaseCard.read(trained / "models/tecno"), Context(load_study(trained))
    assert [part_of_training(context, card, video) for video in "abcd"] == [None, "train", "val", None]


def test_one_operation_under_the_names_of_two_datasets_cannot_be_on_both_sides(toy):
    for old, new in (("a", "VID68"), ("d", "video68")):
        (toy / f"videos/{old}.mp4").rename(toy / f"videos/{new}.mp4")
        edit(toy / "surgtwin.toml", f"'{old}'", f"'{new}'")
    with pytest.raises(SettingsError, match="VID68 and video68"):
        train(toy, "tecno")


def test_durations_add_up_to_the_video_and_a_new_export_replaces_the_old(trained):
    study, folder = load_study(trained), trained / "export"
    export_phases(study, "tecno", study.videos, folder)
    durations = pd.read_csv(folder / "durations.csv").query("video == 'd'").set_index("phase")["duration_s"]
    frames = pd.read_csv(folder / "d-phase.txt", sep="\t")["Phase"]
    assert durations[durations > 0].to_dict() == frames.value_counts().to_dict()
    assert len(durations) == 7
    export_phases(study, "tecno", ["d"], folder)
    assert {path.name for path in folder.glob("[!.]*")} == {"d-phase.txt", "durations.csv", "export.json"}


def test_an_export_never_overwrites_the_labels(trained):
    with pytest.raises(SettingsError, match="holds other files"):
        export_phases(load_study(trained), "tecno", [], trained / "labels")
