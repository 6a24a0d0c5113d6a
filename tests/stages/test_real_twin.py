"""The twin on real operations, against their labels."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import surgtwin
from support import new_study, result, work_through
from surgtwin.maintenance.forget import VideoResults
from surgtwin.stages.base.registry import load_study

CLICKS = "frame,instance,x,y\n21600,hook,192,108\n22500,clipper,210,98\n23600,scissors,216,88\n"


@pytest.fixture(scope="module")
def turns(data, tmp_path_factory):
    """Hook, clipper, scissors and hook again, with one click for each and no `gone`."""
    root = new_study(tmp_path_factory.mktemp("turns"), "frames.numbering_fps = 25")
    (root / "videos/case").mkdir()
    for file in (data / "cholec80-five/videos/video04").iterdir():
        if 21600 <= int(file.stem) <= 25500:
            (root / "videos/case" / file.name).symlink_to(file)
    tools = pd.read_csv(data / "cholec80-five/labels/video04-tool.txt", sep="\t").query(
        "21600 <= Frame <= 25500"
    )
    tools[["Frame", "Hook", "Clipper", "Scissors"]].to_csv(
        root / "labels/case-tool.txt", sep="\t", index=False
    )
    (root / "prompts/case.csv").write_text(CLICKS)
    work_through(root, ["quality"])
    return root


def test_instruments_that_take_turns_keep_their_own_names(turns, without_prefect):
    masks = result(turns, "case", "masks")
    in_view = masks["mask"].any(["y", "x"])
    assert (in_view == masks["present"]).all()
    assert 7 <= in_view.sel(instance="clipper").sum() <= 12  # Ten frames show it, and stock SAM 2 finds 31.
    assert in_view.sel(instance="hook")[-12:].sum() >= 9
    assert surgtwin.Study(turns).evaluation_tables(twin=True).presence.loc["pooled", "f1"] > 0.8


def test_the_hooks_tip_and_axis_are_stored(turns):
    """Model-labelled: the shaft that was clicked comes from the upper right, and ends at (172, 128)."""
    first = result(turns, "case", "masks").isel(frame=0)
    np.testing.assert_allclose(first["tip"].sel(instance="hook"), [172, 128], atol=12)
    assert first["direction"].sel(instance="hook").to_numpy() @ [-0.7, 0.7] > 0.9
    assert first["tip"].sel(instance="gallbladder").isnull().all()


def test_the_twin_is_scored_against_a_users_masks_and_tool_labels(turns, without_prefect, tmp_path):
    """Each drawn mask is a rectangle, so that the scores can be worked out here."""
    masks = result(turns, "case", "masks").swap_dims(frame="source_frame")
    square = [[100, 50, 250, 50, 250, 200, 100, 200]]
    drawn = [(21600, "Hook"), (21700, "Hook"), (21700, "liver"), (22700, "instrument"), (22800, "Hook")]
    coco = {
        "images": [{"id": n, "file_name": f"case/{n}.jpg", "width": 250, "height": 250} for n in dict(drawn)],
        "categories": [{"id": name, "name": name} for name in {name for _, name in drawn}],
        "annotations": [{"image_id": n, "category_id": name, "segmentation": square} for n, name in drawn],
    }
    (tmp_path / "masks.json").write_text(json.dumps(coco))
    tables = surgtwin.Study(turns).evaluation_tables(masks=tmp_path / "masks.json")

    def iou(frame, instance):
        mask = masks["mask"].sel(source_frame=frame, instance=instance).to_numpy()
        return mask[50:200, 100:].sum() / (150**2 + mask.sum() - mask[50:200, 100:].sum())

    # The frame that the user clicked on does not count.
    assert tables.masks.loc["hook", ["iou", "frames"]].tolist() == pytest.approx(
        [(iou(21700, "hook") + iou(22800, "hook")) / 2, 2]
    )
    assert tables.masks.loc["instruments", "frames"] == 3
    assert "liver" in tables.notes[-1]
    labelled = pd.read_csv(turns / "labels/case-tool.txt", sep="\t", index_col="Frame")["Clipper"]
    found, truth = (
        masks["present"].sel(instance="clipper").to_numpy(),
        labelled[masks["source_frame"]].to_numpy(),
    )
    assert tables.presence.loc["clipper", "f1"] == pytest.approx(
        2 * (found & truth).sum() / (found.sum() + truth.sum())
    )
    assert json.loads((turns / "evaluation/twin.json").read_text())["masks"]["hook"]["frames"] == 2


def test_forgetting_a_video_removes_its_twins_scores(turns, without_prefect, tmp_path):
    root = shutil.copytree(turns, tmp_path / "copy", symlinks=True)
    surgtwin.Study(root).evaluate(twin=True)
    assert "case" in (root / "evaluation/twin-presence.csv").read_text()
    VideoResults(load_study(root), "case").erase()
    assert list(root.glob("evaluation/twin*")) == []
