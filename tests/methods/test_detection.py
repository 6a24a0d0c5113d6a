import numpy as np
import pytest
from PIL import Image, ImageDraw

from stock import iou
from surgtwin.inputs.settings import Procedure
from surgtwin.methods.detection.regions import (
    apart_by_type,
    instrument_regions,
    organ_region,
    region_logits,
    rejoined,
)
from surgtwin.methods.detection.spots import GRID, count_in_view, find_spots
from surgtwin.methods.tracking.pose import pose_of
from surgtwin.methods.tracking.sides import assign_sides, categories

GRASPERS = {1: "left", 2: "top", 3: "right"}


def rod(start, end):
    picture = Image.new("1", (100, 100))
    ImageDraw.Draw(picture).line([start, end], 1, width=7)
    return np.array(picture)


def maps(*blobs):
    """Each blob is a category, a row, a column and a logit, and covers 3×3 patches."""
    logit = np.full((2, GRID, GRID), -8.0)
    for category, row, column, value in blobs:
        logit[category, row - 1 : row + 2, column - 1 : column + 2] = value
    return logit


def test_separate_objects_are_found_in_order_with_their_middles_and_boxes():
    (first, second, third), _ = find_spots(maps((0, 4, 14, 1), (0, 15, 3, 3)), ["masks", "masks"], 3)
    assert [first[0], second[0], third[0]] == pytest.approx([0.953, 0.731, 0], abs=1e-3)
    np.testing.assert_allclose(first[1] * GRID, [3.5, 15.5, 2, 14, 5, 17])
    np.testing.assert_allclose(second[1][:2] * GRID, [14.5, 4.5])


@pytest.mark.parametrize(
    ("taught", "column", "yields"), [("boxes", 8, True), ("boxes", 15, False), ("masks", 8, False)]
)
def test_of_two_opinions_about_one_tip_the_weaker_yields(taught, column, yields):
    (stronger,), (weaker,) = find_spots(maps((0, 5, 5, 4), (1, 5, column, 2)), [taught] * 2, 1)
    assert stronger[0] > 0.98
    assert (weaker[0] < 0.1) == yields
    assert np.isnan(weaker[1][2:]).all() == (taught == "boxes")


def test_doubt_neither_starts_an_object_nor_ends_it():
    probability = np.array([0.5, 0.95, 0.5, 0.5, 0.01, 0.5, np.nan])[:, None, None]
    assert count_in_view(probability)[:, 0].tolist() == [0, 1, 1, 1, 0, 0, 0]


def test_instances_that_differ_in_their_side_are_one_category():
    families = categories(Procedure().instances)
    assert families["grasper"] == {"left_grasper": "left", "top_grasper": "top", "right_grasper": "right"}
    assert list(categories(["lobe", "left_lobe", "left"])) == ["lobe", "left_lobe", "left"]


@pytest.mark.parametrize(
    ("start", "end", "side"),
    [
        ((0, 50), (85, 45), "left"),  # Its tip reaches far to the right.
        ((99, 70), (30, 50), "right"),
        ((25, 0), (20, 60), "top"),
        ((30, 15), (36, 40), "top"),  # The jaws alone, left of the middle.
        ((65, 20), (90, 24), "right"),
        ((20, 99), (40, 60), "left"),
    ],
)
def test_a_grasper_is_named_by_where_it_enters(start, end, side):
    assert assign_sides([rod(start, end)], GRASPERS.values()) == (side,)


def test_a_grasper_from_a_corner_leaves_the_top_to_one_that_has_no_other_side():
    assert assign_sides([rod((8, 0), (40, 40)), rod((70, 0), (60, 30))], GRASPERS.values()) == ("left", "top")


@pytest.mark.parametrize(("start", "end"), [((0, 80), (60, 40)), ((99, 20), (20, 70)), ((40, 0), (45, 80))])
def test_an_instruments_tip_is_the_end_away_from_the_rim_and_its_axis_points_there(start, end):
    pose = pose_of(rod(start, end))
    np.testing.assert_allclose(100 * pose.tip, end, atol=3)
    along = np.subtract(end, start) / np.linalg.norm(np.subtract(end, start))
    assert along @ (pose.tip - pose.shaft) / np.linalg.norm(pose.tip - pose.shaft) > 0.995


def test_a_stub_that_is_wider_than_long_points_away_from_the_rim():
    stub = np.zeros((100, 100), bool)
    stub[40:60, 84:] = True
    assert pose_of(stub).tip[0] == pytest.approx(0.85, abs=0.02)


def cone(*corners):
    picture = Image.new("1", (112, 112))
    ImageDraw.Draw(picture).polygon(corners, 1)
    return np.array(picture)


def test_two_instruments_that_touch_at_their_tips_are_two_regions():
    left, right = cone((0, 30), (0, 50), (57, 57), (57, 55)), cone((111, 60), (111, 90), (55, 57), (55, 55))
    regions = instrument_regions(left | right)
    assert [iou(found, drawn) > 0.9 for found, drawn in zip(regions, (right, left), strict=True)] == [
        True
    ] * 2


def test_a_tip_that_tissue_cuts_off_stays_with_its_shaft_and_a_speck_is_dropped():
    instrument = cone((111, 60), (111, 90), (40, 57), (40, 50))
    instrument[:, 60:63] = False
    (region,) = instrument_regions(instrument | cone((20, 20), (22, 20), (22, 22)))
    np.testing.assert_array_equal(region, instrument)


def test_an_organ_keeps_its_large_pieces_only():
    pieces = cone((10, 10), (60, 10), (60, 60)) | cone((70, 70), (100, 70), (100, 100))
    speck = cone((5, 100), (8, 100), (8, 103))
    np.testing.assert_array_equal(organ_region(pieces | speck), pieces)
    assert organ_region(speck) is None


def test_a_region_is_named_by_its_own_patches_alone():
    logits = region_logits(
        maps((0, 5, 5, 4), (1, 15, 15, 6), (1, 5, 5, -2)), cone((17, 17), (45, 17), (45, 45), (17, 45))
    )
    assert logits.tolist() == [4, -2]


def test_instruments_are_told_by_their_names_unless_the_study_lists_them():
    assert [name for name in Procedure().instances if not Procedure().is_instrument(name)] == [
        "gallbladder",
        "specimen_bag",
    ]
    assert Procedure(instances=("prostate", "Needle driver")).is_instrument("Needle driver")
    listed = Procedure(instances=("hook", "Maryland"), instruments=("Maryland",))
    assert list(filter(listed.is_instrument, listed.instances)) == ["Maryland"]
    with pytest.raises(ValueError, match="hok"):
        Procedure(instruments=("hok",))


def test_two_instruments_that_cross_are_parted_where_each_type_is_sure():
    crossed = cone((0, 45), (111, 45), (111, 60), (0, 60))
    left, right = apart_by_type(crossed, maps((0, 9, 3, 3), (1, 9, 16, 2)))
    assert (left[50, :50].all(), right[50, 62:].all()) == (True, True)
    assert len(apart_by_type(crossed, maps((0, 9, 3, 3), (1, 9, 16, -1)))) == 1


def test_two_long_jaws_are_one_instrument_but_two_instruments_from_two_ports_are_not():
    upper, lower, other = (
        cone((0, 40), (50, 45), (50, 49), (0, 46)),
        cone((0, 52), (50, 52), (50, 56), (0, 58)),
        cone((52, 44), (111, 20), (111, 30), (52, 50)),
    )
    jaws, alone = rejoined([upper, lower, other], np.zeros((1, GRID, GRID)))
    np.testing.assert_array_equal([jaws, alone], [upper | lower, other])
