import json

import pandas as pd
import pytest

from support import add_settings, edit, result, result_path, surgtwin, train, work_through
from surgtwin.experiments.evaluation import evaluate
from surgtwin.experiments.export import export_phases
from surgtwin.experiments.scoring.protocol import Protocol
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.study import Study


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

    surgtwin("export", toy, "--model", "asformer", "--video", "d", check=True)
    scored = json.loads(surgtwin("score", toy / "labels", toy / "export/asformer", "--json").stdout)
    assert scored["summary"] == models["asformer"]["summary"]


@pytest.fixture
def trained(toy, without_prefect):
    add_settings(toy, "width = 8\ndepth = 1\nepochs = 2")
    train(toy, "tecno")
    return toy


def test_evaluating_another_model_displaces_none_of_the_studys_results(trained):
    work_through(trained, ["phase"])
    before = result_path(trained, "d", "phase")
    train(trained, "asformer")
    sheets, problems = evaluate(Study.load(trained), [], "test", Protocol())
    assert (list(sheets.models), problems) == (["asformer", "tecno"], [])
    assert result_path(trained, "d", "phase") == before


def test_a_model_is_not_scored_on_a_video_that_it_learnt_from_under_any_name(trained):
    for old, new in [("videos/a.mp4", "videos/e.mp4"), ("labels/a-phase.txt", "labels/e-phase.txt")]:
        (trained / old).rename(trained / new)
    edit(trained / "surgtwin.toml", "['d']", "['d', 'e']")
    with pytest.raises(InputError, match="Its training used e"):
        evaluate(Study.load(trained), [], "test", Protocol())


def test_durations_add_up_to_the_video_and_a_new_export_replaces_the_old(trained):
    study, folder = Study.load(trained), trained / "export"
    export_phases(study, "tecno", study.videos, folder)
    durations = pd.read_csv(folder / "durations.csv").query("video == 'd'").set_index("phase")["duration_s"]
    frames = pd.read_csv(folder / "d-phase.txt", sep="\t")["Phase"]
    assert durations[durations > 0].to_dict() == frames.value_counts().to_dict()
    assert len(durations) == 7
    export_phases(study, "tecno", ["d"], folder)
    assert {path.name for path in folder.iterdir()} == {"d-phase.txt", "durations.csv", "export.json"}


def test_an_export_never_overwrites_the_labels(trained):
    with pytest.raises(SettingsError, match="holds other files"):
        export_phases(Study.load(trained), "tecno", [], trained / "labels")
