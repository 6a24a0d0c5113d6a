from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import Sam2VideoModel

from support import new_study, result, work_through, write_lossless
from surgtwin.demo.operation import Operation
from surgtwin.demo.phantom import Phantom
from surgtwin.models import ModelError
from surgtwin.models.runtime.device import Placement
from surgtwin.models.sam2 import checkpoint
from surgtwin.models.sam2.encoder import Encoder
from surgtwin.models.sam2.profile import Profile

# The names of the weights in the makers' own SAM 2.1 Hiera-Tiny.
MAKERS_NAMES = Path(__file__).with_name("sam2_makers_names.txt").read_text().split()


@pytest.fixture(scope="module")
def makers_weights(sam_folder):
    weights = checkpoint.load_model(sam_folder, (256, 256)).state_dict()
    for n, row in enumerate(weights["prompt_encoder.point_embed.weight"]):
        weights[f"prompt_encoder.point_embeddings.{n}.weight"] = row[None]
    return {name: weights[checkpoint.translate(name)] for name in MAKERS_NAMES}


def test_a_study_with_the_makers_file_gets_the_masks_of_the_hub_model(makers_weights, tmp_path):
    root = new_study(tmp_path)
    torch.save({"model": makers_weights, "epoch": 40}, root / "models/tuned.pt")
    write_lossless(root / "videos/v.mp4", [Phantom(Operation(1)).view(n).rgb for n in (1, 2)], rate=1)
    (root / "prompts/v.csv").write_text("time_s,instance,x,y\n0,gallbladder,280,180")
    work_through(root, ["masks"])
    expected = result(root, "v", "masks")

    (root / "surgtwin.toml").write_text("[masks]\nmodel = 'models/tuned.pt'")
    assert work_through(root, ["masks"]) == ["v: masks"]
    assert expected["mask"][1].any()
    assert result(root, "v", "masks").equals(expected)


def test_a_file_that_would_run_code_is_refused_without_running_it(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"model": Payload()}, tmp_path / "tuned.pt")
    with pytest.raises(ModelError, match="could run its code"):
        checkpoint.load_model(tmp_path / "tuned.pt", (256, 256))
    assert not (tmp_path / "ran").exists()


def test_a_file_that_lacks_a_weight_is_refused(makers_weights, tmp_path):
    torch.save(
        {name: value for name, value in makers_weights.items() if name != "no_obj_ptr"}, tmp_path / "t.pt"
    )
    with pytest.raises(ModelError, match=r"(?s)does not hold SAM 2.*no_object_pointer"):
        checkpoint.load_model(tmp_path / "t.pt", (256, 256))


@pytest.mark.parametrize(
    ("blocks", "background"), [(16, 7), (24, 14), (48, 7)], ids=["small", "base+", "large"]
)
def test_the_encoder_equals_the_stock_one_at_the_larger_sizes(blocks, background):
    """With random weights."""
    shapes = {f"{n}.attn.qkv.weight": None for n in range(blocks)}
    shapes["vision_encoder.backbone.pos_embed"] = torch.empty(1, 1, background, background)
    torch.manual_seed(0)
    model = (
        Sam2VideoModel(checkpoint.resized(checkpoint._config_of(shapes), (256, 256)))
        .eval()
        .requires_grad_(False)
    )
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(std=0.1)
    pixels = torch.randn(1, 3, 256, 256)
    expected = model.get_image_features(pixels).fpn_hidden_states
    for ours, theirs in zip(
        Encoder(model, Profile((256, 256)), Placement(pixels.device, pixels.dtype))(pixels),
        expected,
        strict=True,
    ):
        np.testing.assert_allclose(ours.flatten(2).permute(2, 0, 1), theirs, atol=1e-3)
