import argparse
import json
import re

import pytest
import timm
import torch
from transformers import Dinov2Model, Dinov2WithRegistersModel

from surgtwin.models import ModelError
from surgtwin.models.prompter.checkpoint import load_dinov2

SIDE = 42


def random_network(name="vit_small_patch14_dinov2", **options):
    """A narrow ViT from timm. No weight keeps its initial value, so that two cannot be swapped unnoticed."""
    torch.manual_seed(0)
    shape = {"img_size": SIDE, "embed_dim": 128, "num_heads": 2, "depth": 4, "num_classes": 0}
    network = timm.create_model(name, **shape | options).eval().requires_grad_(False)
    for weight in network.parameters():
        weight.add_(torch.randn_like(weight) * 0.1)
    return network


@pytest.fixture(scope="module")
def network():
    return random_network()


def loaded(saved, tmp_path):
    torch.save(saved, tmp_path / "surgical.pth")
    return load_dinov2(tmp_path / "surgical.pth")


def assert_same_features(model, network, side=SIDE):
    pixels = torch.randn(2, 3, side, side)
    features = model(pixels).last_hidden_state
    torch.testing.assert_close(features, network.forward_features(pixels), atol=1e-4, rtol=1e-4)


def prefixed(prefix, weights):
    return {prefix + name: value for name, value in weights.items()}


def as_trained(weights):
    """As DINOv2's training saves a network: blocks in chunks of two, a mask token, and a head beside it."""
    chunked = {
        re.sub(r"^blocks\.(\d+)", lambda n: f"blocks.{int(n[1]) // 2}.{n[1]}", name): value
        for name, value in weights.items()
    }
    head = {"dino_head.mlp.0.weight": torch.ones(8, 128)}
    return prefixed("backbone.", chunked | {"mask_token": torch.ones(1, 128)}) | head


def zeroed(weights):
    return {name: torch.zeros_like(value) for name, value in weights.items()}


WRAPPINGS = {
    "bare": lambda w: w,
    "with a mask token and a classifier": lambda w: (
        w | {"mask_token": torch.ones(1, 128), "head.weight": torch.ones(7, 128)}
    ),
    "teacher": lambda w: {"student": as_trained(zeroed(w)), "teacher": as_trained(w), "epoch": 50},
    "student and teacher in one": lambda w: {
        "model": prefixed("student.", as_trained(zeroed(w))) | prefixed("teacher.", as_trained(w))
    },
    "parallel": lambda w: {"state_dict": prefixed("module.backbone.", w), "args": argparse.Namespace(lr=1)},
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_a_checkpoint_gives_timms_features(network, wrapping, tmp_path):
    model = loaded(WRAPPINGS[wrapping](network.state_dict()), tmp_path)
    assert type(model) is Dinov2Model
    assert not model.training and not any(weight.requires_grad for weight in model.parameters())
    assert_same_features(model, network)


def test_width_depth_and_positions_come_from_the_weights(tmp_path):
    network = random_network(img_size=70, embed_dim=192, num_heads=3, depth=11)
    assert_same_features(loaded(network.state_dict(), tmp_path), network, 70)


def test_half_precision_becomes_float32(network, tmp_path):
    model = loaded({name: value.half() for name, value in network.state_dict().items()}, tmp_path)
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}
    assert model(torch.zeros(1, 3, 28, 56)).last_hidden_state.shape == (1, 9, 128)


def test_registers_are_kept(tmp_path):
    network = random_network("vit_small_patch14_reg4_dinov2")
    weights = network.state_dict()
    # timm adds the class token's position to the token itself, where the makers keep the two apart.
    position = torch.randn(1, 1, 128)
    weights["pos_embed"] = torch.cat([position, weights["pos_embed"]], dim=1)
    weights["cls_token"] = weights["cls_token"] - position
    weights["register_tokens"] = weights.pop("reg_token")
    model = loaded(weights, tmp_path)
    assert type(model) is Dinov2WithRegistersModel
    assert_same_features(model, network)


def test_the_gated_layers_of_the_largest_size_are_read(tmp_path):
    network = random_network("vit_giant_patch14_dinov2", embed_dim=192, num_heads=3)
    weights = {k.replace("fc1", "w12").replace("fc2", "w3"): v for k, v in network.state_dict().items()}
    assert_same_features(loaded(weights, tmp_path), network)


@pytest.mark.parametrize("name", ["vit_small_patch16_224", "vit_small_patch16_dinov3"])
def test_dinov1_and_dinov3_are_refused(name, tmp_path):
    with pytest.raises(ModelError, match=r"surgical\.pth does not hold a DINOv2"):
        loaded(random_network(name, img_size=32).state_dict(), tmp_path)


def test_other_files_are_refused(network, tmp_path):
    with pytest.raises(ModelError, match="does not hold a DINOv2"):
        loaded(torch.nn.Linear(2, 2).state_dict(), tmp_path)
    with pytest.raises(ModelError, match=r"(?s)as its makers save it.*norm2\.bias"):
        loaded({k: v for k, v in network.state_dict().items() if k != "blocks.1.norm2.bias"}, tmp_path)
    (tmp_path / "page.pth").write_text("<html>")
    with pytest.raises(ModelError, match="cut short"):
        load_dinov2(tmp_path / "page.pth")


@pytest.mark.parametrize("architecture", [Dinov2Model, Dinov2WithRegistersModel])
def test_a_folder_is_loaded_as_what_it_is(architecture, tmp_path):
    shape = {"hidden_size": 64, "num_attention_heads": 1, "num_hidden_layers": 1, "image_size": SIDE}
    stock = architecture(architecture.config_class(patch_size=14, **shape)).eval()
    stock.save_pretrained(tmp_path)
    model, pixels = load_dinov2(tmp_path), torch.randn(1, 3, SIDE, SIDE)
    assert type(model) is architecture
    torch.testing.assert_close(model(pixels).last_hidden_state, stock(pixels).last_hidden_state)


@pytest.mark.parametrize(("kind", "patch"), [("vit", 14), ("dinov2", 16), ("dinov3_vit", 16)])
def test_a_folder_of_another_model_is_refused(kind, patch, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind, "patch_size": patch}))
    with pytest.raises(ModelError, match=r"model must be a DINOv2, such as facebook/dinov2-small\."):
        load_dinov2(tmp_path)
