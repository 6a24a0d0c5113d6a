"""Training as the review page asks for it: on what is labelled, while labels are saved, and by adapting."""

import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

import surgtwin
from support import SMALL, add_settings, edit
from surgtwin.inputs import neurons
from surgtwin.inputs.cards import PhaseCard
from surgtwin.inputs.neurons import KnownNeurons
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import model_states
from surgtwin.stages.base.registry import load_study
from surgtwin.training.phase import fitting

pytestmark = pytest.mark.usefixtures("without_prefect")

SPLIT = "train = ['a', 'b']\nval = ['c']"
LINEAR = (
    "import torch\nclass Net(torch.nn.Linear):\n    def __init__(self, width): super().__init__(width, 4)\n"
)


def states(root):
    return {name: (state, reason) for name, state, reason in model_states(Context(load_study(root)))}


def card(root, name="tecno"):
    return PhaseCard.read(root / "models" / name)


def weights(root, name="tecno"):
    return safetensors.torch.load_file(root / "models" / name / card(root, name).weights)


def during_training(monkeypatch, change):
    def fit(*arguments, fit=fitting.fit):
        change()
        return fit(*arguments)

    monkeypatch.setattr(fitting, "fit", fit)


@pytest.fixture
def small(toy):
    add_settings(toy, SMALL.replace("epochs = 2", "epochs = 1"))
    return toy


def test_labels_that_are_saved_during_the_training_leave_the_model_stale(small, monkeypatch):
    during_training(monkeypatch, lambda: edit(small / "labels/a-phase.txt", "Preparation", "ClippingCutting"))
    surgtwin.Study(small).train("tecno")
    assert states(small) == {"tecno": ("stale", "The labels of a have changed since it was trained.")}


def test_a_module_that_is_edited_during_the_training_is_not_taken_for_the_trained_one(small, monkeypatch):
    (small / "net.py").write_text(LINEAR)
    add_settings(small, "[models]\nnet = 'net.py:Net'")
    during_training(monkeypatch, lambda: edit(small / "net.py", "4)", "4, bias=False)"))
    surgtwin.Study(small).train("net")
    assert "The code of net.py:Net has changed" in states(small)["net"][1]


def test_with_an_empty_split_it_learns_from_what_is_labelled_from_one_video_on(small, tmp_path, capsys):
    edit(small / "surgtwin.toml", SPLIT, "")
    for name in "abc":
        shutil.move(small / f"labels/{name}-phase.txt", tmp_path)
    with pytest.raises(surgtwin.SettingsError, match="no video to learn from"):
        surgtwin.Study(small).train("tecno")
    shutil.move(tmp_path / "b-phase.txt", small / "labels")
    surgtwin.Study(small).train("tecno")
    assert "learns from the labels of b." in capsys.readouterr().err
    assert (list(card(small).train), states(small)) == (["b"], {"tecno": ("current", "")})
    shutil.move(tmp_path / "a-phase.txt", small / "labels")
    assert states(small) == {"tecno": ("stale", "It has not learnt from the labels of a.")}

    shutil.copy(small / "videos/d.mp4", small / "videos/e.mp4")
    shutil.copy(small / "labels/d-phase.txt", small / "labels/e-phase.txt")
    with pytest.raises(surgtwin.SettingsError, match="e and d, which are one recording"):
        surgtwin.Study(small).train("tecno")


def test_in_a_table_of_all_cases_only_a_videos_own_rows_count_and_may_cover_a_part_of_it(small):
    edit(small / "surgtwin.toml", SPLIT, "")
    for name in "abcd":
        (small / f"labels/{name}-phase.txt").unlink()
    rows = ["a,0,4,Preparation", "a,4,6,CalotTriangleDissection", "a,6,14,unlabelled", "d,0,14,Preparation"]
    (table := small / "labels/phases.csv").write_text("\n".join(["case,start,end,phase", *rows]))
    surgtwin.Study(small).train("tecno")
    assert (list(card(small).train), np.sum(card(small).transitions.counts)) == (["a"], 1)
    edit(table, "d,0,14,Preparation", "d,0,14,ClippingCutting")
    assert states(small) == {"tecno": ("current", "")}
    edit(table, "a,6,14,unlabelled", "a,6,14,ClippingCutting")
    assert states(small)["tecno"][0] == "stale"


def test_every_adaptation_starts_from_the_same_weights_and_keeps_what_they_knew(small):
    study = surgtwin.Study(small)
    with pytest.raises(surgtwin.SettingsError, match="no models/tecno to adapt"):
        study.train("tecno", adapt=True)
    study.train("tecno")
    base, before = card(small), weights(small)
    known = tuple({"hook in view": 1.0} for _ in range(8))
    KnownNeurons(weights=base.weights, source="training", neurons=known).write(small / "models/tecno")

    edit(small / "surgtwin.toml", f"{SPLIT}\ntest = ['d']", "train = ['d']\ntest = ['a']")
    study.train("tecno", adapt=True)
    first, after = card(small), weights(small)
    assert (first.adapted_from, card(small, "tecno-unadapted")) == (base.weights, base)
    assert all(torch.equal(before[name], after[name]) for name in ("centre", "spread"))
    assert 0 < max((before[name] - after[name]).abs().max() for name in before) < 0.05
    assert np.diagonal(first.transitions.counts, 1).tolist() == [3] * 6
    assert (first.calibration.method, first.calibration.temperature) == (
        "inherited",
        base.calibration.temperature,
    )
    for file in neurons.FILES:
        assert KnownNeurons.read(small / "models/tecno", first.weights, file).neurons == known
    with pytest.raises(surgtwin.InputError, match="Its training used a"):
        study.evaluate()

    study.train("tecno")
    assert card(small) == first
    assert set(states(small)) == {"tecno"}
    shutil.rmtree(small / "models/tecno-unadapted")
    with pytest.raises(surgtwin.InputError, match="Restore it from a copy"):
        study.train("tecno")
    study.train("tecno", adapt=False)
    assert (card(small).adapted_from, list(card(small).train)) == (None, ["d"])


def test_a_model_that_has_learnt_from_a_video_that_is_gone_is_adapted_only_on_request(small):
    study = surgtwin.Study(small)
    study.train("tecno")
    edit(small / "surgtwin.toml", f"{SPLIT}\ntest = ['d']", "train = ['d']")
    study.train("tecno", adapt=True)
    (small / "videos/a.mp4").unlink()
    with pytest.raises(surgtwin.SettingsError, match="learnt from a, which is no longer in the study"):
        study.train("tecno")
    study.train("tecno", adapt=False)
    assert list(card(small).train) == ["d"]
