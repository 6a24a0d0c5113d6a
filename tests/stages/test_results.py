import shutil
import tracemalloc

import numpy as np
import pytest

from support import (
    new_study,
    number_in,
    numbered,
    result,
    result_path,
    steps,
    work_through,
    write_lossless,
    write_video,
)
from surgtwin.demo.operation import Operation
from surgtwin.demo.phantom import Phantom
from surgtwin.stages.base.registry import STAGES
from surgtwin.stages.scene import describe


def test_frames_are_stored_with_source_coordinates(tmp_path):
    root = new_study(tmp_path, "[frames]\nfps = 5\nlongest_side = 96")
    write_video(root / "videos/v.mp4", 200)
    work_through(root, ["frames"])
    frames = result(root, "v", "frames")
    assert [number_in(rgb) for rgb in frames["rgb"].to_numpy()] == list(range(0, 200, 5))
    assert frames["source_frame"].to_numpy().tolist() == list(range(0, 200, 5))
    assert frames["x"].to_numpy().tolist() == list(np.arange(0.5, 192, 2))
    assert frames["content_box"][0].to_numpy().tolist() == [0, 0, 192, 96]


def test_memory_does_not_grow_with_the_video(tmp_path):
    peaks = []
    for length in (32, 96, 768):  # The first only warms up the imports.
        root = new_study(tmp_path / str(length))
        write_lossless(root / "videos/v.mp4", [numbered(0, 384, 192)] * length, rate=1)
        tracemalloc.start()
        work_through(root, ["frames"])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_depth_sees_only_the_content_box_and_a_black_frame_gives_no_nan(tmp_path, depth_folder):
    picture = Phantom(Operation(1)).view(6).rgb
    with_text = picture.copy()
    with_text[10:16, 5:40] = 255
    root = new_study(tmp_path, f"[depth]\nmodel = '{depth_folder}'")
    write_lossless(root / "videos/v.mp4", [picture, with_text, 0 * picture], rate=1)
    work_through(root, ["depth"])

    depth = result(root, "v", "depth")
    left, _, right, _ = depth["content_box"][0].to_numpy()
    disparity = depth["disparity"][0]
    assert (left, right) == pytest.approx((320 - 255, 320 + 255), abs=5)
    assert (disparity.min(), disparity.max()) == (0, 1)
    assert not disparity.where((depth["x"] < left - 1) | (depth["x"] > right + 1), 0).any()
    np.testing.assert_array_equal(depth["disparity"][1], disparity)
    assert all(np.isfinite(variable).all() for variable in depth.data_vars.values())


def test_the_stored_phase_is_consistent(finished):
    phase = result(finished, "unseen", "phase")
    assert (phase["predicted"] == phase["logit"].argmax("phase")).all()
    assert phase["activation"].min() == 0
    # What the contributions leave of the predicted logit is that phase's bias: the same in every frame.
    bias = phase["logit"].max("phase") - phase["contribution"].sum("neuron")
    assert bias.groupby(phase["predicted"]).std().max() < 1e-4


def test_a_counterfactual_is_what_the_model_says_of_a_twin_that_never_had_the_instance(copy):
    without = result(copy, "unseen", "counterfactual")["logit_without"]
    before = result(copy, "unseen", "phase")["logit"]
    inputs = {stage: result(copy, "unseen", stage) for stage in ("masks", "depth")}
    for name in ("mask", "token", "present"):
        inputs["masks"][name].loc[{"instance": "clipper"}] = 0
    (block,) = steps(copy)["unseen: phase"].job.stage.blocks(inputs, 0, {})

    np.testing.assert_allclose(
        without.sel(instance="clipper").fillna(before), block.values["logit"], atol=1e-5
    )
    assert np.abs(block.values["logit"] - before).max() > 0.1
    assert without.sel(instance="scissors").isnull().all()


def test_the_scene_gives_areas_centres_and_gaps():
    masks = np.zeros((3, 10, 20), bool)
    masks[0, :4, :5] = masks[1, 2:4, 9:] = True
    scene = describe(masks)
    np.testing.assert_allclose(scene["area"], [0.1, 0.11, 0])
    np.testing.assert_allclose(scene["centre"], [[0.125, 0.2], [0.725, 0.3], [np.nan] * 2])
    np.testing.assert_allclose(scene["distance"], [np.nan, 0.5, np.nan])


def test_whatever_derives_from_a_stand_in_says_so_and_nothing_else_does(released):
    derived = {"depth", "relief", "phase", "counterfactual", "concepts", "explanation"}
    for stage in derived | {"scene", "quality"}:
        shutil.rmtree(result_path(released, "unseen", stage))
    work_through(released, list(STAGES), ["unseen"])
    assert {name for name in STAGES if "stand_in" in result(released, "unseen", name).attrs} == derived
