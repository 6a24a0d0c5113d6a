import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from torch.nn import functional as F
from transformers import Dinov2Model

from surgtwin.inputs.settings import Procedure
from surgtwin.methods.tracking.matching import DetectionMatcher
from surgtwin.methods.tracking.prompts import Detections, Prompt, PromptedImage
from surgtwin.methods.tracking.sides import assign_sides, categories
from surgtwin.methods.tracking.spots import GRID, SIDE, count_in_view, find_spots
from surgtwin.models.prompter.network import PatchEncoder, PrompterHead
from surgtwin.models.runtime import hub
from surgtwin.models.runtime.device import normalised
from surgtwin.stages.sightings import PrompterSettings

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


def verdict(points, in_view, sides=GRASPERS, users=(), sure=3, free=None, others=()):
    proposal = Detections(sides, frozenset(free or sides), [Prompt((point,)) for point in points], sure)
    rival = Detections({9: ""}, frozenset([9]), [Prompt((point,)) for point in others], len(others))
    moment = PromptedImage(np.full((100, 100, 3), 128, np.uint8), 0, detections=[proposal, rival])
    return DetectionMatcher(moment, proposal, in_view, set(users))


def test_the_patches_are_those_of_transformers_own_dinov2():
    folder = hub.cached(PrompterSettings().model) or hub.download(PrompterSettings().model)
    picture = np.random.default_rng(0).integers(0, 255, (3, SIDE, SIDE), np.uint8)
    with torch.no_grad():
        stock = Dinov2Model.from_pretrained(folder)(
            normalised(torch.tensor(picture))[None], output_hidden_states=True
        )
    expected = torch.cat([F.layer_norm(stock.hidden_states[n][:, 1:], [384]) for n in (8, 10)], dim=2)
    torch.testing.assert_close(PatchEncoder(folder, "float32")([picture]), expected, atol=1e-3, rtol=0)


def test_the_heads_output_is_each_categorys_share_of_a_softmax_with_the_background():
    head, patches = PrompterHead(6, 3).eval(), torch.randn(2, 5, 6)
    head.centre, head.spread = torch.randn(6), torch.rand(6) + 0.5
    raw = head.output(F.gelu(head.hidden((patches - head.centre) / head.spread)))
    torch.testing.assert_close(head(patches).sigmoid().mT, F.pad(raw, (0, 1)).softmax(2)[..., :3])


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


def test_a_track_that_holds_the_point_is_left_alone_and_a_second_grasper_gets_its_own_name():
    weighed = verdict([(0.2, 0.5), (0.8, 0.3)], {1: rod((0, 50), (40, 50))})
    assert [prompt.points for prompt in weighed.unmatched_detections()] == [((0.8, 0.3),)]
    assert weighed.assign_instance(rod((10, 50), (30, 50))) is None
    assert weighed.assign_instance(rod((99, 30), (70, 30))) == 3
    assert weighed.tracks_to_end({1}) == []


@pytest.mark.parametrize(
    ("options", "is_prompted"),
    [
        ({"in_view": {}}, True),
        ({"in_view": {5: rod((0, 90), (40, 90))}}, True),
        ({"in_view": {5: rod((0, 50), (99, 50))}, "others": [(0.9, 0.5)]}, True),
        ({"in_view": {5: rod((0, 50), (99, 50))}}, False),
        ({"in_view": {5: rod((0, 90), (40, 90))}, "users": [5]}, False),
        ({"in_view": {}, "sure": 0}, False),
    ],
    ids=["lost", "adrift", "spread onto another", "sound", "the user's", "in doubt"],
)
def test_when_a_track_is_prompted_again(options, is_prompted):
    assert bool(list(verdict([(0.2, 0.5)], sides={5: ""}, **options).unmatched_detections())) == is_prompted


def test_a_surplus_track_ends_unless_it_is_the_users():
    in_view = {1: rod((0, 50), (40, 50)), 2: rod((50, 0), (50, 30)), 3: rod((99, 80), (70, 80))}
    weighed = verdict([(0.2, 0.5)], in_view, users=[3])
    assert list(weighed.unmatched_detections()) == []
    assert weighed.tracks_to_end({1, 2, 3}) == [2]


def test_a_grasper_that_the_user_called_gone_does_not_return_under_another_name():
    assert verdict([(0.2, 0.5)], {}, free=[2, 3]).assign_instance(rod((0, 50), (40, 50))) is None
