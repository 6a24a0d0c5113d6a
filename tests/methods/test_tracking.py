"""The trackers' decisions, over a stand-in segmenter that needs no torch.

Like SAM 2, it follows an instrument onto whichever other is in view once its own has left.
"""

from typing import NamedTuple

import numpy as np
import pytest

from surgtwin.methods.tracking.identity import IdentityTracker
from surgtwin.methods.tracking.prompts import Detection, Prompt, PromptedImage
from surgtwin.methods.tracking.segmenter import Segmentation
from surgtwin.methods.tracking.tracker import Tracker

INSTANCES = {"gallbladder": False, "left_grasper": True, "right_grasper": True, "hook": True, "clipper": True}
NAMES = list(INSTANCES)
TISSUE = (150, 40, 40)
WHITE, GREY, BLUE, GREEN, YELLOW = (
    (250, 250, 250),
    (110, 110, 110),
    (30, 30, 240),
    (60, 200, 90),
    (240, 200, 20),
)
LEFT, RIGHT, MIDDLE = np.s_[28:36, :24], np.s_[28:36, 40:], np.s_[4:24, 20:44]
AT = {"left": (0.1, 0.5), "right": (0.9, 0.5), "middle": (0.5, 0.2)}


class Patch(NamedTuple):
    mask: np.ndarray

    @property
    def in_view(self):
        return bool(self.mask.any())

    def pixels(self):
        return self.mask


class Colours:
    token_width, patience_s = 1, np.inf

    def encode(self, images):
        return iter(images)

    def describe(self, image):
        return image[::2, ::2].astype(np.float32)

    def segment(self, image, prompt, draft=None):
        if prompt.mask is not None:  # With a negative point, which cuts off its upper half.
            return Patch(prompt.mask & (np.arange(64) >= 32)[:, None])
        x, y = (np.multiply(prompt.points[0], 64)).astype(int)
        return Patch((image == image[y, x]).all(2) & (tuple(image[y, x]) != TISSUE))

    def memorise(self, image, segment, frame):
        return image[segment.mask].mean(0) if segment.in_view else np.zeros(3)

    def follow(self, image, memories, frame):
        things = [each for each in np.unique(image.reshape(-1, 3), axis=0) if tuple(each) != TISSUE] or [
            -np.ones(3)
        ]
        nearest = (min(things, key=lambda each: np.abs(each - memory).sum()) for memory in memories)
        return [Patch((image == colour).all(2)) for colour in nearest]

    def remember(self, image, memories, segments):
        pass

    def compose(self, segments, shape):
        masks = np.stack([each.mask for each in segments])
        seen = masks.any((1, 2))
        return Segmentation(masks.any(0) * (masks.argmax(0) + 1), seen[:, None], seen, 0 * seen)

    def save(self, memory):
        return {"colour": memory}

    def restore(self, saved):
        return saved["colour"]


def scene(*things, seen=(), proposing=NAMES, **prompts):
    """A thing is a place and a colour. Each of `seen` is a place and the log-odds of some names."""
    rgb = np.full((64, 64, 3), TISSUE, np.uint8)
    for place, colour in things:
        rgb[place] = colour
    detections = []
    for place, odds in seen:
        (mask := np.zeros((64, 64), bool))[place] = True
        logit = np.array([odds.get(name.split("_")[-1], -6.0) for name in NAMES])
        detections.append(Detection(mask, np.ones(1), logit, logit.max(), np.zeros(2)))
    by_number = {NAMES.index(name): Prompt((AT[at],)) if at in AT else at for name, at in prompts.items()}
    return rgb, by_number, detections, frozenset(map(NAMES.index, proposing if seen else ()))


def video(*scenes):
    return [
        PromptedImage(rgb, 4.0 * n, prompts, True, *rest) for n, (rgb, prompts, *rest) in enumerate(scenes)
    ]


def names(frames):
    """What each frame shows, with ? for an unnamed instrument."""
    return [
        " ".join(
            [
                *(name for name, mask in zip(NAMES, each.mask, strict=True) if mask.any()),
                *"?" * int(each.unnamed.any()),
            ]
        )
        for each in frames
    ]


def tracked(*scenes):
    return names(IdentityTracker(Colours(), INSTANCES).track(video(*scenes)))


TURNS = (
    scene((RIGHT, WHITE), hook="right"),
    scene((RIGHT, WHITE)),
    scene(),
    scene((RIGHT, GREY), clipper="right"),
    scene((RIGHT, GREY)),
    scene(),
    scene(),
    scene((RIGHT, WHITE)),
)


def test_a_track_ends_when_its_instrument_leaves_and_resumes_only_on_that_instrument():
    assert tracked(*TURNS) == ["hook", "hook", "", "clipper", "clipper", "", "", "hook"]


def test_the_stock_tracker_gives_every_instrument_to_every_track():
    frames = list(Tracker(Colours(), len(NAMES)).track(video(*TURNS)))
    assert frames[-1].present[[3, 4]].all()


@pytest.mark.parametrize(
    "tracker",
    [
        lambda *state: Tracker(Colours(), 5, *state),
        lambda *state: IdentityTracker(Colours(), INSTANCES, *state),
    ],
)
@pytest.mark.parametrize("stop", range(1, len(TURNS)))
def test_a_tracker_made_from_the_state_carries_on_exactly(tracker, stop):
    images, first = video(*TURNS), tracker()
    list(first.track(images[:stop]))
    resumed = tracker(first.state())
    np.testing.assert_equal(list(resumed.track(images[stop:])), list(first.track(images[stop:])))


def test_a_new_prompt_takes_its_object_from_an_older_track():
    assert tracked(
        scene((RIGHT, WHITE), hook="right"),
        scene((RIGHT, WHITE), clipper="right"),
        *[scene((RIGHT, WHITE))] * 3,
    ) == ["hook", *["clipper"] * 4]


def test_a_track_does_not_jump_to_an_instrument_across_the_picture():
    assert tracked(scene((RIGHT, WHITE), hook="right"), scene((LEFT, BLUE)))[1] in ("", "?")


def test_gone_holds_until_the_next_prompt():
    hook = (RIGHT, WHITE)
    assert tracked(
        scene(hook, hook="right"), scene(hook, hook=None), scene(hook), scene(hook, hook="right")
    ) == ["hook", "", "", "hook"]


def test_an_organ_does_not_wander_onto_other_tissue_and_is_found_again():
    organ, fat, beside = (MIDDLE, GREEN), (MIDDLE, YELLOW), [(LEFT, YELLOW), (RIGHT, BLUE)]
    later = [scene(each, *beside) for each in (organ, *[fat] * 4, organ)]
    shown = tracked(scene(organ, *beside, gallbladder="middle"), *later)
    assert shown == ["gallbladder"] * 2 + [""] * 4 + ["gallbladder"]


def test_a_prompt_that_marks_nothing_starts_nothing():
    assert tracked(scene(hook="right"), scene((RIGHT, WHITE))) == ["", ""]


def test_an_instruments_type_is_decided_over_its_track():
    sure, odd = (scene(seen=[(RIGHT, odds)]) for odds in ({"hook": 4}, {"hook": -1, "clipper": 1}))
    assert tracked(sure, sure, odd, sure) == ["hook"] * 4
    assert tracked(odd) == ["clipper"]


def test_an_instrument_that_is_exchanged_between_two_frames_gets_its_own_name():
    hook, clipper = (scene(seen=[(RIGHT, {name: 5})]) for name in ("hook", "clipper"))
    assert tracked(hook, hook, hook, clipper) == ["hook"] * 3 + ["clipper"]


def test_two_objects_never_share_a_name_and_one_that_has_none_left_is_unnamed():
    assert tracked(scene(seen=[(RIGHT, {"hook": 4}), (LEFT, {"hook": 2})])) == ["hook ?"]
    assert tracked(scene(seen=[(RIGHT, {"hook": 4}), (LEFT, {"hook": 2, "clipper": 1.5})])) == [
        "hook clipper"
    ]


def test_graspers_are_named_by_their_sides_also_where_the_prompter_may_give_only_one_name():
    both = [(RIGHT, {"grasper": 3}), (LEFT, {"grasper": 3})]
    (frame,) = IdentityTracker(Colours(), INSTANCES).track(video(scene(seen=both)))
    assert frame.mask[1][LEFT].all() and frame.mask[2][RIGHT].all()
    assert tracked(scene(seen=both[:1], proposing=["left_grasper"])) == ["?"]


def test_the_prompter_never_renames_the_users_unbroken_track_but_finds_it_again_afterwards():
    wrong, right = (scene((RIGHT, WHITE), seen=[(RIGHT, {name: 4})]) for name in ("clipper", "hook"))
    images = video(scene((RIGHT, WHITE), hook="right"), wrong, wrong, scene(), scene(), right, right)
    frames = list(IdentityTracker(Colours(), INSTANCES).track(images))
    assert names(frames) == ["hook"] * 3 + [""] * 2 + ["hook"] * 2
    assert [n for n, frame in enumerate(frames) if np.isfinite(frame.proposed_at).any()] == [5]


def test_a_negative_point_corrects_the_prompters_mask():
    image = scene((RIGHT, WHITE), seen=[(RIGHT, {"hook": 4})], hook=Prompt(negatives=((0.9, 0.45),)))
    (frame,) = IdentityTracker(Colours(), INSTANCES).track(video(image))
    assert np.flatnonzero(frame.mask[3].any(1)).tolist() == [32, 33, 34, 35]
