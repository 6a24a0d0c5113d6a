"""The tracker's decisions, over a stand-in segmenter that follows a grey level. It needs no torch."""

from typing import NamedTuple

import numpy as np

from surgtwin.methods.tracking.prompts import Detections, Prompt, PromptedImage
from surgtwin.methods.tracking.segmenter import Segmentation
from surgtwin.methods.tracking.tracker import Tracker

ON_THE_TOOL = Prompt(points=((0.15, 0.5),))


class Patch(NamedTuple):
    mask: np.ndarray

    @property
    def in_view(self):
        return bool(self.mask.any())

    def pixels(self):
        return self.mask


class GreyLevels:
    token_width, patience_s = 1, np.inf

    def encode(self, images):
        return [images[0][..., 0]]

    def segment(self, image, prompt, draft=None):
        x, y = (np.multiply(prompt.points[0], image.shape[::-1])).astype(int)
        return Patch(image == image[y, x])

    def memorise(self, image, segment, frame):
        return image[segment.mask][0]

    def follow(self, image, memories, frame):
        return [Patch(image == level) for level in memories]

    def compose(self, segments, shape):
        masks = np.stack([each.mask for each in segments])
        seen = masks.any((1, 2))
        return Segmentation(masks.any(0) * (masks.argmax(0) + 1), seen[:, None], seen, 0 * seen)

    def save(self, memory):
        return {"level": np.array(memory)}

    def restore(self, saved):
        return saved["level"]


def image(column, **prompts):
    """A tool, one pixel wide, that moves one column each second."""
    rgb = np.zeros((4, 10, 3), np.uint8)
    rgb[:, column] = 200
    return PromptedImage(rgb, column, **prompts)


def columns(frames):
    return [np.flatnonzero(frame.mask[1].any(0)).tolist() for frame in frames]


def test_another_segmenter_is_prompted_followed_resumed_and_ended():
    tracker = Tracker(GreyLevels(), 2)
    assert columns(tracker.track([image(0), image(1, prompts={1: ON_THE_TOOL}), image(2)])) == [[], [1], [2]]
    resumed = Tracker(GreyLevels(), 2, tracker.state())
    assert columns(resumed.track([image(3), image(4, prompts={1: None}), image(5)])) == [[3], [], []]


def test_detections_start_and_end_a_track_but_never_end_the_users():
    seen, gone = (Detections({1: ""}, frozenset([1]), each, len(each)) for each in ([ON_THE_TOOL], []))
    automatic = [image(1, detections=[seen]), image(2), image(3, detections=[gone])]
    assert columns(Tracker(GreyLevels(), 2).track(automatic)) == [[1], [2], []]
    clicked = [image(1, prompts={1: ON_THE_TOOL}), *automatic[1:]]
    assert columns(Tracker(GreyLevels(), 2).track(clicked)) == [[1], [2], [3]]
