"""Only TeCNO's temporal checkpoint is real. The others have the authors' layouts and random weights."""

import argparse
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchvision
from torch.nn import functional as F

from support import edit, new_study, result, scrambled, surgtwin, work_through
from surgtwin.exchange.import_model import TeCNOOptions, import_model
from surgtwin.inputs import SettingsError
from surgtwin.inputs.card_fields import InputShape
from surgtwin.inputs.cards import PhaseCard
from surgtwin.methods.imaging.content_box import WHOLE, square
from surgtwin.models import ModelError, published
from surgtwin.models.phase.dt_former import DTFormerArchitecture
from surgtwin.models.phase.tecno import TeCNOArchitecture
from surgtwin.models.runtime.device import normalised
from surgtwin.models.runtime.weight_files import restore
from surgtwin.stages.base.registry import load_study

SMALL = DTFormerArchitecture(("frames",), width=64, depth=2, heads=1, side=32)
PLAIN = TeCNOOptions()


def imported(root, saved, options=PLAIN, **saving):
    torch.save(saved, root / "theirs.pt", **saving)
    return import_model(load_study(root), root / "theirs.pt", "tecno", 1.0, options)


@pytest.mark.parametrize(("entry", "kca", "is_zip"), [("module", True, True), ("model", False, False)])
def test_surgformer_is_read_beside_its_training_state_and_predicts(toy, entry, kca, is_zip):
    sizes = replace(SMALL, kca=kca)
    weights = scrambled(sizes.build(InputShape(7))).backbone.state_dict()
    saved = {entry: weights, "args": argparse.Namespace(lr=1)}
    card = PhaseCard.read(folder := imported(toy, saved, _use_new_zipfile_serialization=is_zip))
    assert card.architecture == sizes.record()
    torch.testing.assert_close(
        restore(sizes.build(card.shape), folder / card.weights).backbone.state_dict(), weights
    )
    assert work_through(toy, ["phase"], ["d"]) == ["d: frames", "d: phase"]


@pytest.mark.parametrize("is_zip", [True, False])
def test_code_in_a_checkpoint_is_not_run(toy, is_zip):
    class Payload:
        def __reduce__(self):
            return shutil.copytree, (str(toy / "own"), str(toy / "ran"))

    weights = SMALL.build(InputShape(7)).backbone.state_dict()
    saved = {"model": weights, "args": Payload()}
    assert PhaseCard.read(imported(toy, saved, _use_new_zipfile_serialization=is_zip)).imported
    assert not (toy / "ran").exists()


def test_a_checkpoint_that_is_not_whole_or_not_known_writes_nothing(toy):
    weights = SMALL.build(InputShape(7)).backbone.state_dict()
    del weights["norm.bias"]
    with pytest.raises(ModelError, match=r"(?s)not hold a whole surgformer.*norm\.bias"):
        imported(toy, {"model": weights})
    with pytest.raises(ModelError, match="its first weight is called fc"):
        imported(toy, {"fc": torch.zeros(1)})
    assert not any((toy / "models").iterdir())


@pytest.mark.parametrize(
    ("name", "weight", "message"),
    [
        ("stage1.conv_1x1.weight", torch.zeros(10**5, 1, 1), "size mismatch"),  # It implies 120 GB.
        (
            "stage1.conv_1x1.weight",
            torch.zeros(1).expand(9, 10**9, 1),
            "more numbers than the file has bytes",
        ),
        ("stage1.conv_out_classes.weight", torch.zeros(()), "not hold a whole tecno"),
        ("stage1.conv_1x1.bias", torch.zeros(8, device="meta"), "Missing key"),
        ("patch_embed.proj.weight", torch.zeros(64, 3, 0, 0), "not hold a whole surgformer"),
        ("pos_embed", torch.zeros(9), "not hold a whole surgformer"),
    ],
    ids=["wide", "expanded", "scalar", "meta", "empty", "flat"],
)
def test_a_weight_of_an_absurd_shape_is_refused_before_memory_is_taken(tmp_path, name, weight, message):
    tecno, former = (
        TeCNOArchitecture(8, 1).build(InputShape(7, feature=8)),
        SMALL.build(InputShape(7)).backbone,
    )
    weights = dict((tecno if name.startswith("stage") else former).named_parameters())
    with pytest.raises(ModelError, match=message):
        imported(new_study(tmp_path), weights | {name: weight})


@pytest.mark.parametrize("reads", [("frames",), ("masks", "depth"), ("frames", "masks", "depth")])
def test_timesformer_fills_every_window_and_every_input_channel(toy, reads):
    ours = scrambled(SMALL.build(InputShape(7))).backbone.state_dict()
    theirs = {name.replace("_16", ""): w for name, w in ours.items() if "_4" not in name and "_8" not in name}
    theirs |= {"time_embed": torch.ones(1, 8, 64), "head.weight": torch.ones(400, 64)}
    written = imported(toy, {"model_state": {f"model.{name}": value for name, value in theirs.items()}})
    assert written.name == "timesformer.safetensors"

    network = replace(SMALL, reads=reads).build(InputShape(7, 1, 0, 10, 8, 8, 8))
    published.start_from_timesformer(network, published.read(toy / "theirs.pt")[1])
    found, rgb = network.backbone.state_dict(), theirs["patch_embed.proj.weight"]
    for window in (4, 8, 16):
        assert found[f"blocks.1.temporal_attn.qkv_{window}.bias"].equal(
            theirs["blocks.1.temporal_attn.qkv.bias"]
        )
    assert not found["time_embed"].any()
    torch.testing.assert_close(found["patch_embed.proj.weight"].sum(1), rgb.sum(1))
    assert found["patch_embed.proj.weight"][:, :3].equal(rgb) == ("frames" in reads)


def test_a_phase_model_with_timesformers_layers_does_not_replace_timesformer(toy):
    def saved(outputs, value=1):
        return {
            "blocks.0.temporal_attn.qkv.weight": torch.ones(2) * value,
            "head.weight": torch.ones(outputs, 2),
        }

    before = (file := imported(toy, saved(400))).read_bytes()
    with pytest.raises(ModelError, match="surgformer_base"):
        imported(toy, {"model": saved(7)})
    with pytest.raises(SettingsError, match="holds other weights"):
        imported(toy, saved(400, value=2))
    assert imported(toy, saved(400)).read_bytes() == file.read_bytes() == before


class AttributeDict(dict):
    """As Lightning keeps hyper-parameters."""


@pytest.mark.parametrize(
    "kept",
    [dict, AttributeDict, argparse.Namespace, lambda **flags: {"hparams": argparse.Namespace(**flags)}],
)
def test_a_tecno_that_was_trained_to_look_ahead_is_refused(toy, kept, monkeypatch):
    monkeypatch.setattr(AttributeDict, "__module__", "argparse")  # So that it can be saved.
    monkeypatch.setattr(argparse, "AttributeDict", AttributeDict, raising=False)
    weights = dict(TeCNOArchitecture(8, 2, relu=False).build(InputShape(7, feature=8)).named_parameters())
    with pytest.raises(ModelError, match="trained to look ahead"):
        imported(toy, {"state_dict": weights, "hyper_parameters": kept(mstcn_causal_conv=False)})
    assert imported(toy, {"state_dict": weights, "hyper_parameters": kept(mstcn_causal_conv=True)}).exists()


def save_as_lightning_1_0(path, weights, **options):
    """With the entries and the container that Lightning 1.0.3 writes on torch 1.6.0."""
    modules = {"EarlyStopping": "early_stopping", "ModelCheckpoint": "model_checkpoint"}
    callbacks = {}
    with pytest.MonkeyPatch.context() as patch:  # Lightning is there only while the file is written.
        patch.setitem(sys.modules, "pytorch_lightning", SimpleNamespace())
        for name, module in modules.items():
            callback = type(name, (), {"__module__": f"pytorch_lightning.callbacks.{module}"})
            patch.setitem(sys.modules, callback.__module__, SimpleNamespace(**{name: callback}))
            callbacks[callback] = {"best_model_score": torch.tensor(0.5), "best_model_path": ""}
        saved = {
            "epoch": 1,
            "pytorch-lightning_version": "1.0.3",
            "callbacks": callbacks,
            "optimizer_states": [{"state": {0: {"step": 2, "exp_avg": torch.ones(3)}}, "param_groups": []}],
            "state_dict": {f"model.{name}": w for name, w in weights.items()}
            | {"ce_loss.weight": torch.ones(7)},
            "hparams_name": "hparams",
            "hyper_parameters": options,
        }
        torch.save(saved, path, _use_new_zipfile_serialization=False)


@pytest.mark.parametrize("kept", [dict, lambda **flags: {"hparams": argparse.Namespace(**flags)}])
def test_a_tecno_of_lightning_1_0_is_read_and_a_cut_off_one_is_not(toy, kept):
    weights = dict(TeCNOArchitecture(8, 2, relu=False).build(InputShape(7, feature=8)).named_parameters())
    save_as_lightning_1_0(file := toy / "epoch=0.ckpt", weights, **kept(mstcn_causal_conv=False))
    with pytest.raises(ModelError, match="trained to look ahead"):
        published.read(file)

    save_as_lightning_1_0(file, weights, **kept(mstcn_causal_conv=True, output_path=Path("logs")))
    card = PhaseCard.read(folder := import_model(load_study(toy), file, "tecno", 1.0, PLAIN))
    network = restore(TeCNOArchitecture(8, 2, relu=False).build(card.shape), folder / card.weights)
    torch.testing.assert_close(dict(network.named_parameters()), weights)
    for length in (file.stat().st_size - 9, 500, 3):
        file.write_bytes(file.read_bytes()[:length])
        with pytest.raises(ModelError, match="cut short"):
            published.read(file)


def test_the_real_tecno_checkpoint_gives_the_logits_of_its_description(toy, data):
    file = data / "formats/tecno/TeCNO50_epoch_24.pth"
    refused = surgtwin("import-model", toy, file)
    assert (refused.returncode, "14 outputs" in refused.stderr) == (2, True)
    import_model(load_study(toy), file, "tecno", 1.0, TeCNOOptions(first_output=0))
    features = np.random.default_rng(0).random((len(np.load(toy / "own/d.npy")), 2048), np.float32)
    np.save(toy / "own/d.npy", features)
    work_through(toy, ["phase"], ["d"])

    weights = torch.load(file, map_location="cpu", weights_only=True)

    def conv(x, name, dilation=0):
        padded = F.pad(x, (2 * dilation, 0))
        return F.conv1d(padded, weights[f"{name}.weight"], weights[f"{name}.bias"], dilation=dilation or 1)

    def stage(x, name):
        x = conv(x, f"{name}.conv_1x1")
        for i in range(8):
            x = x + conv(
                conv(x, f"{name}.layers.{i}.conv_dilated", 2**i).relu(), f"{name}.layers.{i}.conv_1x1"
            )
        return conv(x, f"{name}.conv_out_classes")

    expected = stage(stage(torch.tensor(features).T, "stage1_phase").softmax(0), "stages.0")[:7].T
    np.testing.assert_allclose(result(toy, "d", "phase")["logit"], expected, atol=1e-3)


def test_tecno_needs_its_own_frame_model_and_then_reads_its_features(toy):
    edit(toy / "surgtwin.toml", "folder = 'own'", "precision = 'float32'")
    temporal = TeCNOArchitecture(8, 2, relu=False).build(InputShape(7, feature=2048))
    saved = {"state_dict": {f"model.{name}": value for name, value in temporal.named_parameters()}}
    with pytest.raises(SettingsError, match="--frame-model"):
        imported(toy, saved)

    resnet = torchvision.models.resnet50().eval().requires_grad_(False)
    resnet.fc = torch.nn.Identity()
    frame_model = {f"model.model.{name}": value for name, value in resnet.state_dict().items()}
    torch.save(
        {"state_dict": frame_model | {"model.fc_phase.weight": torch.zeros(7, 2048)}}, toy / "frame.ckpt"
    )
    imported(toy, saved, TeCNOOptions(toy / "frame.ckpt"))
    work_through(toy, ["phase"], ["d"])
    rgb = torch.tensor(square(result(toy, "d", "frames")["rgb"][0].to_numpy(), WHOLE, 224))
    expected = resnet(normalised(rgb[None], published.TECNO_COLOURS))[0]
    np.testing.assert_allclose(result(toy, "d", "features")["vector"][0], expected, atol=1e-2)
