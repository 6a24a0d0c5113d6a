"""Weighs what the prompter sees of one category in a frame against the tracks that there are."""

from collections.abc import Iterator, Mapping, Set

import numpy as np

from surgtwin.models.sam2.prompt import Moment, Point, Prompt, Proposal
from surgtwin.models.sides import by_entry

_NEAR = 0.03
"""Of the picture. The prompter's patches are coarse, so its point may lie just beside a thin tool."""
_MOSTLY = 0.5


class Verdict:
    def __init__(
        self, moment: Moment, proposal: Proposal, in_view: Mapping[int, np.ndarray], users: Set[int]
    ) -> None:
        """`in_view` has the masks of the category's tracks. Those of `users` are never touched."""
        self._moment, self._proposal, self._masks = moment, proposal, dict(in_view)
        self._settled = set(users)

    def unanswered(self) -> Iterator[Prompt]:
        """The sure prompts that no track answers to: the object is new, or its track is lost or adrift."""
        left = []
        for rank, prompt in enumerate(self._proposal.prompts):
            if holders := [n for n, mask in self._masks.items() if self._answers(mask, prompt)]:
                self._settled.add(holders[0])
            elif rank < self._proposal.sure:
                left.append(prompt)
        return (prompt for prompt in left if self._proposal.free - self._settled)

    def seat(self, mask: np.ndarray) -> int | None:
        """The instance that a prompt's mask starts a track of, if any."""
        if not mask.any() or any(mask[self._masks[n]].sum() > _MOSTLY * mask.sum() for n in self._settled):
            return None
        sides = {side: n for n, side in self._proposal.sides.items() if n not in self._settled}
        (side,) = by_entry([mask], sides, self._moment.content) if len(sides) > 1 else sides
        if (instance := sides[side]) not in self._proposal.free:
            return None
        self._settled.add(instance)
        self._masks[instance] = mask
        return instance

    def ended(self, tracked: Set[int]) -> list[int]:
        """Of these proposed tracks, those that nothing speaks for, as far as they outnumber the objects."""
        doubtful = sorted(
            (tracked & self._proposal.free) - self._settled, key=lambda n: (n not in self._masks, n)
        )
        return doubtful[max(0, len(self._proposal.prompts) - len(self._settled)) :]

    def _answers(self, mask: np.ndarray, prompt: Prompt) -> bool:
        if prompt.box and _within(mask, *prompt.box, _NEAR).sum() < _MOSTLY * mask.sum():
            return False
        others = (
            each.points[0]
            for other in self._moment.proposals
            if other is not self._proposal
            for each in other.prompts[: other.sure]
        )
        return touches(mask, prompt.points[0]) and not any(_within(mask, at, at, 0).all() for at in others)


def touches(mask: np.ndarray, point: Point) -> bool:
    return bool(_within(mask, point, point, _NEAR).any())


def _within(mask: np.ndarray, first: Point, last: Point, margin: float) -> np.ndarray:
    """The part of a mask between two corners; never empty."""
    last_pixel = np.subtract(mask.shape[::-1], 1)
    (left, top), (right, bottom) = (
        (np.add(corner, shift) * mask.shape[::-1]).astype(int).clip(0, last_pixel)
        for corner, shift in ((first, -margin), (last, margin))
    )
    return mask[top : bottom + 1, left : right + 1]
