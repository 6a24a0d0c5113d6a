import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
import xarray as xr

from support import SMALL, add_settings, edit, result, steps, train, work_through, write_video
from surgtwin.evaluation.comparison import evaluate
from surgtwin.evaluation.scoring.protocol import Protocol
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.cards import PhaseCard
from surgtwin.methods.model_inputs import sequences
from surgtwin.stages.base.registry import load_study
from surgtwin.training import checkpoint, loop, registry
from surgtwin.training.phase import augmentation
from surgtwin.training.phase.recipes import RECIPES, recipe_for

pytestmark = pytest.mark.usefixtures("without_prefect")
VARIANTS = "^dt-former$|-(shapes|tokens|presence)|tcn-depth|features-offline"
"""They differ too little from another to be trained here."""


def accuracy(root, model, part="test"):
    tables = evaluate(load_study(root), [model], part, Protocol())
    return tables.models[model].summary.loc["accuracy", "value"]


def weights(root, name):
    folder = root / "models" / name
    return safetensors.torch.load_file(folder / PhaseCard.read(folder).weights)


@pytest.mark.parametrize("model", [name for name in RECIPES if not re.search(VARIANTS, name)])
def test_every_model_learns_the_phantom_and_is_explained(copy, model):
    """From one short operation. Chance is 1 in 7, and the demo has trained dt-former."""
    # Bare pixels take the longest.
    epochs = {"surgformer": 100, "surgformer-kca": 70}.get(model, 30 if "dt" in model else 4)
    edit(copy / "surgtwin.toml", "# epochs = 10", f"epochs = {epochs}")
    train(copy, model)
    assert accuracy(copy, model) > 40
    edit(copy / "surgtwin.toml", 'model = "dt-former"', f'model = "{model}"')
    work_through(copy)
    # The neuron that is named is the one whose silence costs the network's own answer most.
    phase, important = result(copy, "unseen", "phase"), result(copy, "unseen", "explanation")["important"]
    bias = phase["logit"] - xr.dot(phase["activation"], phase["weight"], dim="neuron")
    assert bias.std("frame").max() < 1e-3
    cost = abs(phase["activation"] * phase["weight"][phase["predicted"]])
    np.testing.assert_array_equal(important, cost >= 0.9 * cost.max("neuron"))


def test_twin_tcn_needs_no_clicks_and_its_counterfactual_is_its_answer_without_the_instance(
    clickless_copy, monkeypatch
):
    monkeypatch.setattr(sequences, "_PERIOD_S", 3)
    edit((root := clickless_copy) / "surgtwin.toml", "# epochs = 10", "epochs = 4")
    edit(root / "surgtwin.toml", 'model = "dt-former"', 'model = "twin-tcn"')
    reads = train(root, "twin-tcn").reads
    work_through(root, ["counterfactual"], ["bare"])
    inputs = {stage: result(root, "bare", stage) for stage in reads}
    stored = result(root, "bare", "counterfactual")["logit_without"].to_numpy()
    network = steps(root, ["phase"])["bare: phase"].job.stage.network

    in_view, row = inputs["scene"]["area"].to_numpy() > 0, 7
    np.testing.assert_array_equal(np.isfinite(stored[row, :, 0]), in_view[3 : row + 1].any(0))
    tool = np.flatnonzero(in_view[3 : row + 1].any(0))[-1]
    inputs["scene"]["area"][3:, tool] = 0
    expected = network.predict({"feature": sequences.SequenceInput(inputs, ["twin-tokens"]).vectors}).logit[
        row
    ]
    np.testing.assert_allclose(stored[row, tool], expected, atol=1e-5)
    assert not np.allclose(expected, result(root, "bare", "phase")["logit"][row])
    with pytest.raises(SettingsError, match="only the light recipe"):
        train(root, "twin-tcn", "paper")


def test_sizes_come_from_the_settings_a_seed_gives_the_same_weights_and_the_old_model_is_kept(toy):
    add_settings(toy, SMALL)
    first = train(toy, "tecno")
    assert (first.architecture["width"], first.architecture["depth"], len(first.training.curve)) == (8, 1, 2)
    assert train(toy, "tecno").weights == first.weights
    add_settings(toy, "seed = 1")
    second = train(toy, "tecno")
    assert {path.name for path in (toy / "models/tecno").iterdir()} == {"card.json", second.weights}
    assert PhaseCard.read(toy / "models/tecno-previous") == first != second
    assert (toy / "models/tecno-previous" / first.weights).exists()
    assert not any(toy.glob("store/work/training/*"))


@pytest.mark.parametrize("model", ["tecno", "surgformer"])
def test_the_best_validation_epoch_is_kept_and_the_stage_predicts_as_training_did(toy, model):
    add_settings(toy, SMALL.replace("epochs = 2", "epochs = 5"))
    # These labels run backwards, so the validation accuracy does not simply rise.
    header, *rows = (toy / "labels/c-phase.txt").read_text().splitlines()
    backwards = [f"{n}\t{row.split()[1]}" for n, row in enumerate(reversed(rows))]
    (toy / "labels/c-phase.txt").write_text("\n".join([header, *backwards]))
    (toy / "labels/d-phase.txt").unlink()  # Test videos play no part.
    fit = train(toy, model).training
    best = max(epoch.val_accuracy for epoch in fit.curve)
    assert fit.curve[fit.kept_epoch - 1].val_accuracy == best
    assert accuracy(toy, model, "val") == pytest.approx(100 * best)


@pytest.mark.parametrize(("model", "dies_at"), [("tecno", 31), ("surgformer", 4)])
def test_a_killed_training_carries_on_to_the_same_weights(toy, monkeypatch, model, dies_at):
    add_settings(toy, SMALL)
    step, taken = loop.Trainer.step, []

    def mortal(*arguments):
        taken.append(None)
        if len(taken) == last:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(loop.Trainer, "step", mortal)
    monkeypatch.setattr(checkpoint, "_EVERY_S", 0)
    monkeypatch.setattr(checkpoint, "_MOST_OF_THE_TIME", np.inf)
    last = None
    whole, all_steps = train(toy, model, name="whole"), len(taken)
    last = all_steps + dies_at
    with pytest.raises(KeyboardInterrupt):
        train(toy, model)
    resumed = train(toy, model)
    assert (resumed.weights, resumed.training) == (whole.weights, whole.training)
    assert len(taken) == 2 * all_steps + 1


def test_two_processes_under_torchrun_learn_what_one_does(toy):
    add_settings(toy, f"{SMALL}\nchunk = 4")
    alone = train(toy, "surgformer", name="alone").training
    torchrun = [sys.executable, "-P", "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    local = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    command = [*torchrun, *local, "-m", "surgtwin", "train", toy, "surgformer"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("Wrote") == 1
    together = PhaseCard.read(toy / "models/surgformer").training
    assert [each.loss for each in together.curve] == pytest.approx([each.loss for each in alone.curve])
    torch.testing.assert_close(weights(toy, "surgformer"), weights(toy, "alone"), atol=1e-3, rtol=0)


def test_batches_prepared_in_other_processes_are_the_same(toy, monkeypatch):
    add_settings(toy, SMALL)
    here = train(toy, "tecno")
    monkeypatch.setattr(loop, "reader_processes", lambda *_: 1)
    assert train(toy, "tecno").weights == here.weights


def test_a_training_that_dies_while_saving_leaves_the_previous_model(toy, monkeypatch):
    add_settings(toy, SMALL)
    before, write = train(toy, "tecno"), registry.replace_file
    work_through(toy, ["phase"])

    def die_before_the_card(path, content):
        if path == toy / "models/tecno/card.json":
            raise KeyboardInterrupt
        write(path, content)

    monkeypatch.setattr(registry, "replace_file", die_before_the_card)
    add_settings(toy, "seed = 1")
    with pytest.raises(KeyboardInterrupt):
        train(toy, "tecno")
    assert PhaseCard.read(toy / "models/tecno") == before
    assert work_through(toy, ["phase"]) == []


@pytest.mark.parametrize("name", ["../x", "tecno-previous"])
def test_a_name_cannot_lead_out_of_models_or_onto_a_kept_model(toy, name):
    with pytest.raises(SettingsError, match="cannot name a model"):
        train(toy, "tecno", name=name)


def test_one_recording_under_two_names_cannot_be_on_both_sides_of_the_split(toy):
    shutil.copy(toy / "videos/a.mp4", toy / "videos/d.mp4")
    with pytest.raises(SettingsError, match="a and d, which are one recording"):
        train(toy, "tecno")


@pytest.mark.parametrize(
    ("lost", "message"), [("labels/a-phase.txt", "cannot be read"), ("own/c.npy", "yet")]
)
def test_training_names_the_file_that_it_lacks(toy, lost, message):
    (toy / lost).unlink()
    with pytest.raises(InputError, match=f"{lost} {message}"):
        train(toy, "tecno")


def test_a_model_refuses_another_frame_rate_whether_the_setting_or_the_source_has_it(toy):
    add_settings(toy, SMALL)
    train(toy, "tecno")
    write_video(toy / "videos/sparse.mp4", [np.zeros((64, 64, 3), np.uint8)] * 3, rate=1, ticks=[0, 4, 8])
    np.save(toy / "own/sparse.npy", np.zeros((3, 8)))
    with pytest.raises(InputError, match="a frame every 4 s, not every 1 s"):
        work_through(toy, ["phase"], ["sparse"])
    add_settings(toy, "[frames]\nfps = 0.5")
    assert "trained with another [frames] fps" in steps(toy, ["phase"])["a: phase"].reason


def test_a_users_own_module_is_trained_and_its_code_is_part_of_the_key(toy):
    (toy / "gru.py").write_text(
        "import torch\n\nclass Gru(torch.nn.GRU):\n"
        "    def __init__(self, width):\n        super().__init__(width, 32)\n\n"
        "    def forward(self, features):\n        return super().forward(features, torch.zeros(1, 32))[0]\n"
    )
    add_settings(toy, "epochs = 6\n[models]\ngru = 'gru.py:Gru'")
    edit(toy / "surgtwin.toml", "'tecno'", "'gru'")
    train(toy, "gru")
    assert accuracy(toy, "gru") > 60
    work_through(toy, ["phase"])
    assert result(toy, "d", "phase").sizes["neuron"] == 64
    edit(toy / "gru.py", "import torch", "import torch  # A remark.")
    assert steps(toy, ["phase"])["d: phase"].state == "stale"
    edit(toy / "gru.py", "[0]", "[0] * 2")
    assert "The code of gru.py:Gru has changed" in steps(toy, ["phase"])["d: phase"].reason


def test_a_frozen_layer_stays_as_it_was(toy):
    (toy / "net.py").write_text(
        "import torch\n\nclass Net(torch.nn.Linear):\n    def __init__(self, width):\n"
        "        super().__init__(width, 8)\n        self.weight.requires_grad_(False).fill_(1)\n"
    )
    add_settings(toy, "epochs = 2\n[models]\nnet = 'net.py:Net'")
    train(toy, "net")
    assert weights(toy, "net")["module.weight"].unique().tolist() == [1]


def test_a_size_reaches_only_the_models_that_it_is_meant_for(toy):
    add_settings(
        toy, "depth = 4\nepochs = 3\n[training.tecno]\nwidth = 8\nlearning_rate = 0.06\nbatch_size = 5"
    )
    study = load_study(toy)
    depths = {model: recipe_for(model, "light", study).architecture.depth for model in RECIPES}
    assert [depths[model] for model in ("dt-former", "twin-tcn", "tecno", "asformer")] == [4, 11, 11, 11]
    assert recipe_for("asformer", "light", study).schedule.rate == 3e-3
    card = train(toy, "tecno")
    assert (card.architecture["width"], len(card.training.curve)) == (8, 3)
    assert [card.training.recipe[key] for key in ("rate", "final_rate", "batch")] == pytest.approx(
        [0.06, 1e-4, 5]
    )


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("[training.twin-tnc]\nepochs = 1", "Did you mean 'twin-tcn'"),
        ("[training.tecno]\nheads = 2", "has no heads"),
        ("[training.tecno]\nbatch = 2", r"key of \[training.tecno\]. Did you mean 'batch_size'"),
        ("learning_rate = 0.1", r"Set it under \[training.MODEL\]"),
        ("epoch = 1", "Did you mean 'epochs'"),
    ],
)
def test_a_training_setting_that_would_do_nothing_is_refused(toy, lines, message):
    add_settings(toy, lines)
    with pytest.raises(SettingsError, match=message):
        train(toy, "tecno")


def test_the_paper_recipes_of_the_clip_models_augment_and_start_from_random_weights_aloud(
    copy, monkeypatch, capfd
):
    edit(copy / "surgtwin.toml", "[training]\n", f"[training]\n{SMALL}\n")
    used = set()
    for name in ("rand_augment", "flip", "erase", "mix"):
        change = getattr(augmentation, name)
        monkeypatch.setattr(augmentation, name, lambda *a, f=change, **k: used.add(f.__name__) or f(*a, **k))
    # Beside a twin, the pixels must stay where the masks are.
    expected = {"surgformer": {"rand_augment", "flip", "erase", "mix"}, "surgformer-dt": {"rand_augment"}}
    for model, changes in expected.items():
        paper = RECIPES[model]["paper"]
        monkeypatch.setitem(
            RECIPES[model], "paper", replace(paper, architecture=replace(paper.architecture, side=32))
        )
        used.clear()
        train(copy, model, "paper")
        assert used == changes
        assert "starts from random weights" in capfd.readouterr().err
