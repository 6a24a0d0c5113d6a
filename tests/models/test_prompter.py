import numpy as np
import torch
from torch.nn import functional as F
from transformers import Dinov2Model, Dinov2WithRegistersConfig, Dinov2WithRegistersModel

from support import scrambled
from surgtwin.methods.detection.spots import GRID, SIDE
from surgtwin.models.prompter.classifier import PatchClassifier
from surgtwin.models.prompter.encoder import PatchEncoder
from surgtwin.models.runtime import hub
from surgtwin.models.runtime.device import Placement, normalised
from surgtwin.stages.sightings import PrompterSettings


def assert_patches_match(stock, folder, layers):
    picture = np.random.default_rng(0).integers(0, 255, (3, SIDE, SIDE), np.uint8)
    outputs = []
    for n in layers:
        stock.encoder.layer[n - 1].register_forward_hook(lambda _, __, output: outputs.append(output))
    with torch.no_grad():
        stock(normalised(torch.tensor(picture))[None])
    expected = torch.cat([F.layer_norm(each[:, -(GRID**2) :], each.shape[2:]) for each in outputs], dim=2)
    torch.testing.assert_close(
        PatchEncoder(folder, Placement.choose("float32"))([picture]), expected, atol=1e-3, rtol=0
    )


def test_the_patches_are_those_of_transformers_own_dinov2():
    folder = hub.cached(PrompterSettings().model) or hub.download(PrompterSettings().model)
    assert_patches_match(Dinov2Model.from_pretrained(folder), folder, (8, 10, 12))


def test_so_are_those_of_a_dinov2_with_registers(tmp_path):
    config = Dinov2WithRegistersConfig(
        hidden_size=16, num_attention_heads=2, num_hidden_layers=6, patch_size=14
    )
    torch.manual_seed(0)
    (stock := scrambled(Dinov2WithRegistersModel(config))).save_pretrained(tmp_path)
    assert_patches_match(stock, tmp_path, (4, 5, 6))


def test_the_classifiers_output_is_each_categorys_share_of_a_softmax_with_the_background():
    head, patches = PatchClassifier(6, "abc", {}).eval(), torch.randn(2, 5, 6)
    head.centre, head.spread = torch.randn(6), torch.rand(6) + 0.5
    raw = head.output(F.gelu(head.hidden((patches - head.centre) / head.spread)))
    torch.testing.assert_close(head(patches).sigmoid().mT, F.pad(raw, (0, 1)).softmax(2)[..., :3])
