import shutil

import numpy as np
import pytest
import safetensors.torch

from stock import stock_disparity
from surgtwin.demo.operation import Operation
from surgtwin.demo.phantom import Phantom
from surgtwin.methods.imaging.content_box import content_box
from surgtwin.models import ModelError
from surgtwin.models.depth import DepthAnything, DepthRequest
from surgtwin.models.runtime.device import Placement


def test_the_reference_profile_matches_the_stock_model(depth_folder, real_frames):
    (theirs,) = stock_disparity(depth_folder, real_frames[:1])
    network = DepthAnything.load(depth_folder, 518, Placement.choose("float32"))
    (ours,) = network([DepthRequest(real_frames[0], theirs.shape)])
    assert theirs.shape == (518, 924)
    assert np.ptp(theirs) > 0.05
    assert np.abs(ours.disparity - theirs).max() < 1e-3 * np.ptp(theirs)
    assert (ours.encoder_token.shape, ours.decoder_token.shape) == ((4, 384), (4, 64))


def test_the_cheaper_head_and_int8_give_nearly_the_same_disparity(depth_folder, real_frames):
    request = [DepthRequest(real_frames[0], (108, 192))]
    ((exact, *_),) = DepthAnything.load(depth_folder, 224, Placement.choose("float32"))(request)
    ((cheap, *_),) = DepthAnything.load(depth_folder, 224, Placement.choose(allow_int8=True), stride=2)(
        request
    )
    assert np.abs(cheap - exact).mean() < 0.03 * np.ptp(exact)
    assert np.corrcoef(cheap.ravel(), exact.ravel())[0, 1] > 0.99


def test_batches_of_pictures_with_different_shapes_give_each_its_own_depth(depth_folder):
    rgb = Phantom(Operation(1)).view(6).rgb
    requests = [DepthRequest(each, (40, 50)) for each in (rgb, rgb[::-1].copy(), rgb[:, :400], rgb)]
    network = DepthAnything.load(depth_folder, 112, Placement.choose("float32"))
    singly = network(requests)
    network.batches.size = 3
    for one, batched in zip(singly, network(requests), strict=True):
        for expected, actual in zip(one, batched, strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_missing_weights_are_not_filled_in_at_random(depth_folder, tmp_path):
    shutil.copy(depth_folder / "config.json", tmp_path)
    weights = safetensors.torch.load_file(depth_folder / "model.safetensors")
    del weights["head.conv3.weight"]
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(ModelError, match=r"lacks 1 weights .* head\.conv3\.weight"):
        DepthAnything.load(tmp_path, 266, Placement.choose())


def test_the_content_box_is_the_lit_circle_without_specks_in_the_border():
    y, x = np.mgrid[:480, :854]
    picture = np.repeat(120 * (np.hypot(x - 400, y - 240) < 300)[..., None], 3, axis=2).astype(np.uint8)
    picture[20:28, 800:840] = 255
    np.testing.assert_allclose(content_box(picture) * (854, 480, 854, 480), (100, 0, 700, 480), atol=4)


@pytest.mark.parametrize("level", [0, 200])
def test_a_picture_with_no_border_or_no_light_is_all_content(level):
    assert content_box(np.full((90, 160, 3), level, np.uint8)).tolist() == [0, 0, 1, 1]
