import numpy as np
import pytest

from surgtwin.inputs.card_fields import InputShape
from surgtwin.methods.model_inputs.twin import MEASURES, describe, instances_of, without
from surgtwin.methods.time_series import stack
from surgtwin.stages import scene
from surgtwin.stages.relief import mean_within

SHAPE = InputShape(7, instances=3, mask_token=2)


def described(border=0):
    """An organ that stays, a tool that crosses half the picture in 2 s, and one that never comes."""
    masks = np.zeros((2, 3, 96, 96), bool)
    masks[:, 0, :24, :24] = masks[0, 1, 48:72, :24] = masks[1, 1, 48:72, 48:72] = True
    disparity = np.tile(np.arange(96, dtype=np.float32) >= 48, (96, 1)) * np.float32(0.75)
    masks, disparity = (np.pad(x, [(0, 0)] * (x.ndim - 1) + [(border, border)]) for x in (masks, disparity))
    content = np.tile([border, 0, 96 + border, 96] / np.array([96 + 2 * border, 96] * 2), (2, 1))
    return describe(
        np.array([10.0, 12.0]),
        np.full((2, 3, 2), 5, np.float32),
        **stack(map(scene.describe, masks)),
        disparity=np.stack([mean_within(each, disparity) for each in masks]),
        content=content,
    )


@pytest.mark.parametrize("border", [0, 48])
def test_the_measures_are_those_of_the_scene_however_wide_the_black_border(border):
    _, tool, absent = instances_of(described(border), SHAPE)[1]
    gap = np.hypot(25, 25) / 96
    expected = {
        "present": 1,
        "size": 0.25,
        "x": 0.25,
        "y": 0.25,
        "disparity": 0.75,
        "distance": gap,
        "motion": 0.5**0.5,
    }
    assert dict(zip(MEASURES, tool, strict=False)) == pytest.approx(expected)
    assert tool[len(MEASURES) :].tolist() == [5, 5]
    assert not absent.any()


def test_taking_out_the_first_instance_takes_the_distances_to_it_too_and_leaves_the_past():
    before = instances_of(vectors := described(), SHAPE)
    after = instances_of(np.vstack([vectors[:1], without(vectors[1:], SHAPE, 0)]), SHAPE)
    np.testing.assert_array_equal(after[0], before[0])
    assert before[1, 0].any()
    assert not after[1, 0].any()
    assert [MEASURES[n] for n in np.flatnonzero(after[1, 1] != before[1, 1])] == ["distance"]
