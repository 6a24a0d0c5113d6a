"""Matches the prompter's detections of one category in a frame with the existing tracks."""

from collections.abc import Iterator, Mapping, Set

import numpy as np

from surgtwin.methods.tracking.prompts import Detections, Point, Prompt, PromptedImage
from surgtwin.methods.tracking.sides import assign_sides

_NEAR = 0.03
"""Of the picture. The prompter's patches are coarse, so its point may lie just beside a thin tool."""
_MOSTLY = 0.5


class DetectionMatcher:
    """Decides which of one category's detections in a frame start a track, and which tracks end."""

    def __init__(
        self, image: PromptedImage, detections: Detections, in_view: Mapping[int, np.ndarray], users: Set[int]
    ) -> None:
        """`in_view` has the masks of the category's tracks. Those of `users` are never touched."""
        self._image, self._detections, self._masks = image, detections, dict(in_view)
        self._matched = set(users)

    def unmatched_detections(self) -> Iterator[Prompt]:
        """Yield the sure detections that no track matches: the object is new, or its track has drifted."""
        left = []
        for rank, prompt in enumerate(self._detections.prompts):
            if matching := [n for n, mask in self._masks.items() if self._matches(mask, prompt)]:
                self._matched.add(matching[0])
            elif rank < self._detections.sure:
                left.append(prompt)
        return (prompt for prompt in left if self._detections.free - self._matched)

    def assign_instance(self, mask: np.ndarray) -> int | None:
        """Return the instance whose track starts from a detection's mask, if any."""
        if not mask.any() or any(mask[self._masks[n]].sum() > _MOSTLY * mask.sum() for n in self._matched):
            return None
        sides = {side: n for n, side in self._detections.sides.items() if n not in self._matched}
        (side,) = assign_sides([mask], sides, self._image.content) if len(sides) > 1 else sides
        if (instance := sides[side]) not in self._detections.free:
            return None
        self._matched.add(instance)
        self._masks[instance] = mask
        return instance

    def tracks_to_end(self, tracked: Set[int]) -> list[int]:
        """Return those of the automatic tracks that no detection matched in this frame.

        One unmatched track is spared for each unmatched detection, since it may be the same object.
        """
        unmatched = sorted(
            (tracked & self._detections.free) - self._matched, key=lambda n: (n not in self._masks, n)
        )
        return unmatched[max(0, len(self._detections.prompts) - len(self._matched)) :]

    def _matches(self, mask: np.ndarray, prompt: Prompt) -> bool:
        if prompt.box and _within(mask, *prompt.box, _NEAR).sum() < _MOSTLY * mask.sum():
            return False
        others = (
            each.points[0]
            for other in self._image.detections
            if other is not self._detections
            for each in other.prompts[: other.sure]
        )
        return touches(mask, prompt.points[0]) and not any(_within(mask, at, at, 0).all() for at in others)


def touches(mask: np.ndarray, point: Point) -> bool:
    """Return whether a (height, width) bool mask lies at or just beside a point."""
    return bool(_within(mask, point, point, _NEAR).any())


def _within(mask: np.ndarray, first: Point, last: Point, margin: float) -> np.ndarray:
    """Return the part of a mask between two corners; never empty."""
    last_pixel = np.subtract(mask.shape[::-1], 1)
    (left, top), (right, bottom) = (
        (np.add(corner, shift) * mask.shape[::-1]).astype(int).clip(0, last_pixel)
        for corner, shift in ((first, -margin), (last, margin))
    )
    return mask[top : bottom + 1, left : right + 1]
