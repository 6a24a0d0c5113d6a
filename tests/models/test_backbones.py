"""The backbones here are tiny ones with random weights. The demo runs the real default."""

import numpy as np
import pytest
import timm
import torch
import transformers

from support import add_settings, edit, result, steps, train, work_through
from surgtwin.inputs import InputError
from surgtwin.inputs.own_features import read_features
from surgtwin.models.encoders.backbone import Backbone
from surgtwin.models.runtime.device import normalised

TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def save_resnet(folder):
    network = timm.create_model("test_resnet", pretrained_cfg_overlay={"input_size": (3, 32, 32)}).eval()
    folder.mkdir()
    timm.models._hub.save_for_hf(network, folder, safe_serialization=True)
    return lambda pixels: network.forward_head(network.forward_features(pixels), pre_logits=True)


def save_vit(folder):
    network = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=32, **TINY)).eval()
    network.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"size": 32}')
    return lambda pixels: network.vit(pixels).last_hidden_state[:, 0]


def save_siglip(folder):
    config = transformers.SiglipConfig(text_config=TINY, vision_config=TINY | {"image_size": 32})
    (network := transformers.SiglipModel(config).eval()).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"size": {"height": 32, "width": 32}}')
    return lambda pixels: network.get_image_features(pixels).pooler_output


@pytest.mark.parametrize("save", [save_resnet, save_vit, save_siglip])
def test_a_backbone_gives_its_librarys_own_features_also_after_saving(tmp_path, save):
    own = save(tmp_path / "first")
    backbone, rgb = Backbone(tmp_path / "first"), torch.randint(256, (2, 3, 32, 32))
    (tmp_path / "again").mkdir()
    for name, content in backbone.files().items():
        (tmp_path / "again" / name).write_bytes(content)
    expected = own(normalised(rgb, backbone.colours))
    torch.testing.assert_close(backbone(rgb), expected)
    torch.testing.assert_close(Backbone(tmp_path / "again")(rgb), expected)


@pytest.mark.parametrize(("model", "save"), [("tecno", save_resnet), ("asformer", save_vit)])
def test_a_paper_recipe_fine_tunes_its_backbone_and_then_reads_it(toy, without_prefect, model, save):
    save(toy / "start")
    edit(toy / "surgtwin.toml", "folder = 'own'", "model = 'start'")
    edit(toy / "surgtwin.toml", "'tecno'", f"'{model}'")
    edit(toy / "surgtwin.toml", "['a', 'b']", "['a']")
    add_settings(toy, "backbone = 'start'\nepochs = 2\ntecno.width = 8\nasformer.width = 8")
    frames = len((toy / "labels/a-phase.txt").read_text().splitlines()) - 1
    (toy / "labels/a-tool.txt").write_text(
        "Frame\tHook\n" + "".join(f"{n}\t{n % 2}\n" for n in range(frames))
    )
    work_through(toy, ["features"], ["d"])
    frozen = result(toy, "d", "features")["vector"]

    card = train(toy, model, "paper")
    assert len(card.fine_tuning.curve) == 2
    assert bool(card.fine_tuning.recipe["tool_labels"]) == (model == "tecno")
    assert steps(toy, ["features"])["d: features"].reason == "Its weights changed."
    assert work_through(toy, ["phase"], ["c", "d"]) == ["c: phase", "d: features", "d: phase"]
    assert not result(toy, "d", "features")["vector"].equals(frozen)


@pytest.mark.parametrize("shape", [(5, 3), (4, 3), (6, 3), (3, 5, 1, 1)])
def test_own_features_may_be_a_row_off_or_in_lovits_layout(tmp_path, shape):
    np.save(tmp_path / "v.npy", np.indices(shape)[int(len(shape) > 2)])
    assert read_features(tmp_path / "v.npy", 5).T.tolist() == [[0, 1, 2, 3, 3 if shape[0] == 4 else 4]] * 3


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.zeros((9, 3)), "9 rows of 3, but the video has 5"),
        (np.full((5, 3), np.nan), "row 0 holds NaN"),
        (np.full((5, 3), None), "not an array of numbers"),
    ],
)
def test_own_features_that_do_not_fit_are_refused(tmp_path, values, message):
    np.save(tmp_path / "v.npy", values)
    with pytest.raises(InputError, match=message):
        read_features(tmp_path / "v.npy", 5)
