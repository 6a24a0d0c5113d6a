"""No result depends on a later frame or a later prompt."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from stock import iou
from support import edit, new_study, result, work_through, write_lossless
from surgtwin.demo.operation import INSTANCES, Operation
from surgtwin.demo.phantom import Phantom
from surgtwin.inputs.video.file import VideoFile
from surgtwin.stages.base.registry import STAGES


@pytest.mark.parametrize("name", ["unseen", "bare"])
def test_the_first_half_of_a_video_gives_the_first_half_of_every_array(clickless_copy, name):
    root = clickless_copy
    video = VideoFile(root / f"videos/{name}.mp4")
    half_s = round(video.timeline.time_s[-1] / 2)
    positions = np.flatnonzero(video.timeline.time_s < half_s).tolist()
    write_lossless(root / "videos/half.mp4", video.pictures(positions, video.size), rate=4)
    if name == "unseen":
        prompts = pd.read_csv(root / "prompts/unseen.csv")
        prompts[prompts["time_s"] < half_s].to_csv(root / "prompts/half.csv", index=False)

    # Nothing but the report and the film reads the redaction, which looks ahead.
    per_video = [stage for stage, kind in STAGES.items() if kind.per_video and stage != "redaction"]
    assert {f"half: {stage}" for stage in per_video} <= set(work_through(root, per_video, ["half", name]))
    for stage in per_video:
        half, whole = result(root, "half", stage), result(root, name, stage)
        assert 1 < half.sizes["frame"] < whole.sizes["frame"]
        xr.testing.assert_equal(half, whole.isel({dim: slice(size) for dim, size in half.sizes.items()}))


def test_a_later_prompt_changes_nothing_before_it(copy):
    before = {name: result(copy, "unseen", name) for name in ("masks", "phase", "explanation")}
    edit(copy / "prompts/unseen.csv", "y2\n", "y2\n4,scissors,point,450,60\n4,gallbladder,negative,300,180\n")

    stages = ("prompts", "masks", "scene", "quality", "phase", "counterfactual", "explanation")
    assert work_through(copy) == [f"unseen: {name}" for name in stages]
    for name, old in before.items():
        xr.testing.assert_equal(result(copy, "unseen", name).isel(frame=slice(4)), old.isel(frame=slice(4)))
    assert result(copy, "unseen", "masks")["present"].sel(instance="scissors")[4]


@pytest.mark.parametrize("longest_side", [1024, 320])
def test_a_prompt_between_samples_is_applied_to_its_own_picture_at_any_working_size(tmp_path, longest_side):
    view = Phantom(Operation(3, (5, 5))).view(16)
    gallbladder = view.label_map == 1 + INSTANCES.index("gallbladder")
    y, x = np.argwhere(gallbladder).mean(0)
    # On the picture that is clicked, the gallbladder lies far from where it is in the samples.
    root = new_study(tmp_path, f"[frames]\nlongest_side = {longest_side}")
    write_lossless(root / "videos/v.mp4", [view.rgb, np.roll(view.rgb, 200, axis=1), view.rgb], rate=2)
    (root / "prompts/v.csv").write_text(
        f"frame,instance,x,y\n1,gallbladder,{x + 200},{y}\n1,gallbladder,{x + 230},{y + 20}"
    )
    work_through(root, ["masks"])

    mask = result(root, "v", "masks")["mask"].sel(instance="gallbladder")
    assert mask.sizes["x"] == min(longest_side, 640)
    assert not mask[0].any()
    assert (
        iou(
            mask[1].to_numpy(),
            gallbladder[mask["y"].to_numpy().astype(int)][:, mask["x"].to_numpy().astype(int)],
        )
        > 0.8
    )
