import shutil
from dataclasses import replace

import pytest
import torch

from support import edit, result, work_through
from surgtwin.experiments import fitting, training
from surgtwin.experiments.recipes import RECIPES
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.study import Study
from surgtwin.models.architecture import TwinShape
from surgtwin.models.dt_former import DTFormer
from surgtwin.stages.model_card import read_card

BRIEF = replace(RECIPES["light"], epochs=3)


def train(root):
    return training.train(Study.load(root), BRIEF)


def test_width_and_depth_come_from_the_settings_and_a_seed_gives_the_same_weights(copy):
    edit(copy / "surgtwin.toml", "[training]", "[training]\nwidth = 24\ndepth = 1\nheads = 3")
    replaced = read_card(copy / "models/dt-former")
    card = train(copy)
    assert (card.architecture.width, card.architecture.depth) == (24, 1)
    assert train(copy).weights == card.weights
    assert {path.name for path in (copy / "models/dt-former").iterdir()} == {"card.json", card.weights}
    assert read_card(copy / "models/dt-former-previous") == replaced
    assert (copy / "models/dt-former-previous" / replaced.weights).exists()
    work_through(copy, ["phase"], ["unseen"])
    assert result(copy, "unseen", "phase").sizes["neuron"] == 48


def test_the_best_validation_epoch_is_kept_and_the_stage_predicts_as_training_did(copy):
    edit(copy / "surgtwin.toml", 'test = ["unseen"]', "test = []")
    edit(copy / "surgtwin.toml", "val = []", 'val = ["unseen"]')
    edit(copy / "surgtwin.toml", "# epochs = 10", "epochs = 10")
    card = train(copy)
    work_through(copy, ["phase"], ["unseen"])
    phase = result(copy, "unseen", "phase")
    rows = (copy / "labels/unseen-phase.txt").read_text().split()[3::2]
    right = phase["phase"][phase["predicted"]] == [rows[n] for n in phase["source_frame"].to_numpy()]
    best = max(epoch.val_accuracy for epoch in card.curve)
    assert float(right.mean()) == card.curve[card.kept_epoch - 1].val_accuracy == best


def test_a_training_that_dies_while_saving_leaves_the_previous_model(copy, monkeypatch):
    before, write = read_card(copy / "models/dt-former"), training.replace_file

    def die_before_the_card(path, content):
        if path == copy / "models/dt-former/card.json":
            raise KeyboardInterrupt
        write(path, content)

    monkeypatch.setattr(training, "replace_file", die_before_the_card)
    with pytest.raises(KeyboardInterrupt):
        train(copy)
    assert read_card(copy / "models/dt-former") == before
    assert work_through(copy) == []


def test_one_recording_under_two_names_cannot_be_on_both_sides_of_the_split(copy):
    shutil.copy(copy / "videos/seen.mp4", copy / "videos/unseen.mp4")
    with pytest.raises(SettingsError, match="seen and unseen, which are one recording"):
        train(copy)


@pytest.mark.parametrize(
    ("lost", "message"), [("labels/seen-phase.txt", "cannot be read"), ("prompts/seen.csv", "yet")]
)
def test_training_names_the_file_that_it_lacks(copy, lost, message):
    (copy / lost).unlink()
    with pytest.raises(InputError, match=f"{lost} {message}"):
        train(copy)


def test_the_paper_recipe_has_the_published_schedule_and_decay():
    paper = RECIPES["paper"]
    rates = [fitting.learning_rate(paper, epoch / 30) for epoch in (0, 2.5, 5, 30)]
    assert rates == pytest.approx([0, 3.125e-5, 6.25e-5, 1.25e-7])
    with torch.device("meta"):
        network = DTFormer(paper.architecture, TwinShape(10, 256, 384, 64), 7)
    groups = {
        id(p): (g["scale"], g["weight_decay"])
        for g in fitting.parameter_groups(network, paper)
        for p in g["params"]
    }
    backbone = network.backbone
    assert groups[id(backbone.pos_embed)] == (0.75**13, 0)
    assert groups[id(backbone.blocks[0].mlp.fc1.weight)] == (0.75**12, 0.05)
    assert groups[id(backbone.norm.weight)] == (1, 0)
    assert groups[id(backbone.head.weight)] == (1, 0.05)
