import numpy as np
import pytest

from stock import iou, stock_tracking
from surgtwin.demo.operation import INSTANCES, Operation
from surgtwin.demo.phantom import Phantom
from surgtwin.models.device import Placement
from surgtwin.models.sam2.network import Sam2
from surgtwin.models.sam2.prompt import Prompt
from surgtwin.models.sam2.tracker import Tracker

FLOAT32 = Placement.choose("float32")
SMALL = 256  # The loop is the same at every size, and this one is quick.


def at(x, y):
    return x / 854, y / 480


# Model-labelled, on the first frame of hook_a.
TWO_POINTS = Prompt(points=(at(530, 130), at(460, 90)))
ONE_POINT = Prompt(points=(at(680, 275),))
BOX_AND_NEGATIVE = Prompt(negatives=(at(330, 330),), box=(at(60, 270), at(420, 460)))


@pytest.fixture(scope="module")
def small(sam_folder):
    return Sam2.load(sam_folder, SMALL, FLOAT32)


@pytest.fixture(scope="module")
def views():
    """Three seconds in which the gallbladder, a grasper and the hook are in view."""
    phantom = Phantom(Operation(3, (5, 5)))
    return [phantom.view(time_s) for time_s in (15, 16, 17)]


def truth(view, name):
    return view.owner == 1 + INSTANCES.index(name)


def box_around(mask):
    y, x = np.nonzero(mask) / np.array(mask.shape)[:, None]
    return Prompt(box=((x.min(), y.min()), (x.max(), y.max())))


@pytest.mark.parametrize(
    ("side", "length", "prompts"),
    [
        pytest.param(1024, 3, {0: TWO_POINTS, 1: ONE_POINT}, id="reference"),
        pytest.param(SMALL, 19, {0: TWO_POINTS, 1: ONE_POINT, 2: BOX_AND_NEGATIVE}, id="past a full memory"),
    ],
)
def test_masks_scores_and_tokens_match_the_stock_tracker(sam_folder, real_frames, side, length, prompts):
    frames = real_frames[:length]
    tracker = Tracker(Sam2.load(sam_folder, side, FLOAT32), len(prompts))
    for number, theirs in enumerate(stock_tracking(sam_folder, side, frames, prompts)):
        ours = tracker.step(frames[number], {} if number else prompts)
        assert ours.mask[0].any()
        assert iou(ours.mask, theirs.mask).min() >= 0.995
        np.testing.assert_allclose(ours.score, theirs.score, atol=0.01)
        np.testing.assert_allclose(ours.token[ours.present], theirs.token[ours.present], atol=0.05)


def test_instances_start_when_prompted_and_end_when_gone(small, views):
    tracker = Tracker(small, 10)
    first = tracker.step(views[0].rgb, {0: box_around(truth(views[0], "gallbladder"))})
    second = tracker.step(views[1].rgb, {5: box_around(truth(views[1], "hook"))})
    third = tracker.step(views[2].rgb, {0: None})

    assert [np.flatnonzero(scene.present).tolist() for scene in (first, second, third)] == [[0], [0, 5], [5]]
    assert iou(second.mask[0], truth(views[1], "gallbladder")) > 0.8
    assert iou(third.mask[5], truth(views[2], "hook")) > 0.7
    for absent in (third.mask[~third.present], third.token[~third.present], third.score[~third.present]):
        assert not absent.any()


def test_ten_instances_on_one_object_never_share_a_pixel(small, views):
    prompts = {n: Prompt(points=((0.33 + 0.004 * n, 0.42),)) for n in range(10)}
    tracker = Tracker(small, 10)
    for scene in (tracker.step(views[0].rgb, prompts), tracker.step(views[1].rgb, {})):
        assert scene.present.all()
        assert scene.mask.sum(0).max() == 1


def test_a_new_prompt_moves_a_track_that_went_wrong(small, views):
    tracker = Tracker(small, 1)
    tracker.step(views[0].rgb, {0: box_around(truth(views[0], "gallbladder"))})
    for _ in range(6):
        tracker.step(views[0].rgb, {})
    tracker.step(views[1].rgb, {0: box_around(truth(views[1], "hook"))})
    assert iou(tracker.step(views[2].rgb, {}).mask[0], truth(views[2], "hook")) > 0.7


def test_a_negative_point_alone_corrects_the_tracked_mask(small, views):
    view = views[0]
    both = truth(view, "gallbladder") | truth(view, "left_grasper")
    on_each = [
        np.argwhere(truth(view, name)).mean(0)[::-1] / (640, 360) for name in ("gallbladder", "left_grasper")
    ]
    tracker = Tracker(small, 1)
    tracker.step(view.rgb, {0: Prompt(tuple(map(tuple, on_each)), box=box_around(both).box)})
    unprompted = Tracker(small, 1, tracker.state()).step(view.rgb, {}).mask[0]
    corrected = tracker.step(view.rgb, {0: Prompt(negatives=(tuple(on_each[1]),))}).mask[0]
    assert corrected[truth(view, "gallbladder")].mean() > 0.8
    assert corrected[truth(view, "left_grasper")].mean() < unprompted[truth(view, "left_grasper")].mean() / 2


def test_a_tracker_made_from_the_state_carries_on_exactly(small, views):
    tracker = Tracker(small, 2)
    tracker.step(
        views[0].rgb, {0: box_around(truth(views[0], "gallbladder")), 1: box_around(truth(views[0], "hook"))}
    )
    tracker.step(views[1].rgb, {})
    resumed = Tracker(small, 2, tracker.state())
    np.testing.assert_equal(resumed.step(views[2].rgb, {}), tracker.step(views[2].rgb, {}))


def test_the_state_is_bounded_however_many_prompts_and_frames_there_are(sam_folder, views):
    tracker = Tracker(Sam2.load(sam_folder, 64, FLOAT32), 1)
    for frame in range(40):
        tracker.step(views[0].rgb, {0: box_around(truth(views[0], "gallbladder"))} if frame < 20 else {})
    state = tracker.state()
    assert (len(state["0.memories"]), len(state["0.pointers"])) == (1 + 6, 1 + 15)


def test_bfloat16_finds_the_same_masks(sam_folder, views):
    """At a tiny size, because a processor without bfloat16 emulates it very slowly."""
    masks = []
    for precision in ("float32", "bfloat16"):
        tracker = Tracker(Sam2.load(sam_folder, 128, Placement.choose(precision)), 1)
        tracker.step(views[0].rgb, {0: box_around(truth(views[0], "gallbladder"))})
        masks.append(tracker.step(views[1].rgb, {}).mask[0])
    assert masks[0].any()
    assert iou(*masks) > 0.95
