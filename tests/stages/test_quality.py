import numpy as np
import xarray as xr

from surgtwin.methods.time_series import stack
from surgtwin.stages.quality import CHECKS, Quality, suspects
from surgtwin.stages.scene import describe


def test_each_planted_fault_is_flagged_where_it_begins_and_the_longest_ranks_first():
    frames, names = 12, ["gallbladder", "hook", "clipper"]
    mask = np.zeros((frames, 3, 40, 40), bool)
    overlap, by = np.zeros((frames, 3)), np.full((frames, 3), "", "U8")
    probability, spot = np.full((frames, 3, 1), np.nan), np.full((frames, 3, 1, 6), 4.0)
    mask[:2, 0, :8, :8] = mask[2:4, 0, 32:, 32:] = True  # A jump,
    mask[4:6, 0, :8, :8], by[4, 0] = True, "user"  # and one that the user asked for.
    mask[8, 0] = True
    mask[:, 1, :8, :8], overlap[1, 1] = True, 0.9
    probability[:, 1] = np.where(np.arange(frames) < 7, 0.9, 0.01)[:, None]
    probability[:, 2] = np.where(np.arange(frames) == 3, 0.99, 0.01)[:, None]

    grid = {"instance": names, "x": np.arange(40.0), "y": np.arange(40.0)}
    inputs = {
        "frames": xr.Dataset(
            {"content_box": (("frame", "edge"), np.tile([0, 0, 40, 40], (frames, 1)))}, grid
        ),
        "masks": xr.Dataset(
            {
                "mask": (("frame", "instance", "y", "x"), mask),
                "unnamed": (("frame", "y", "x"), mask[:, 1] & (np.arange(frames) == 10)[:, None, None]),
                "overlap": (("frame", "instance"), overlap),
                "prompted_by": (("frame", "instance"), by),
            },
            grid,
        ),
        "sightings": xr.Dataset({"probability": (list("fcr"), probability), "spot": (list("fcrp"), spot)}),
    }
    scene = stack(map(describe, mask))
    inputs["scene"] = xr.Dataset(
        {"area": (list("fi"), scene["area"]), "centre": (list("fia"), scene["centre"])}
    )
    (block,) = Quality().blocks(inputs, 0, {})
    suspicion = (("frame", "instance", "check"), block.values["suspicion"])
    first, *others = suspects(
        xr.Dataset(
            {"suspicion": suspicion, "unnamed": ("frame", block.values["unnamed"])},
            {"instance": names, "check": list(CHECKS)},
        )
    )

    assert first[1:] == (7, 5, "hook", "unseen")
    assert {each[1:] for each in others} == {
        (2, 1, "gallbladder", "jump"),
        (8, 1, "gallbladder", "whole"),
        (1, 1, "hook", "duplicate"),
        (3, 1, "clipper", "missed"),
        (10, 1, "", "unnamed"),
    }
