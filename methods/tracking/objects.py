"""Objects, whatever their names: which candidates in a frame are one, and which were in the frame before."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from surgtwin.methods.tracking.appearance import cosine, similarity
from surgtwin.methods.tracking.prompts import Detection
from surgtwin.methods.tracking.segmenter import Segment
from surgtwin.methods.tracking.state import State

NO_NAME = INSTRUMENT = -1
CELLS = 128
"""Masks are compared on a square grid of this side."""
LINKED = 0.22

_MOSTLY = 0.5
_SLACK = 13
"""In cells: masks are widened by a square of this side, since instruments move far between frames."""


def on_grid(mask: np.ndarray) -> np.ndarray:
    """Return a (height, width) bool mask as (CELLS, CELLS)."""
    return mask[np.ix_(*(((np.arange(CELLS) + 0.5) * size / CELLS).astype(int) for size in mask.shape))]


@dataclass(eq=False)
class TrackedObject:
    """Holds an object as it was last seen, and what its frames so far say that it is."""

    mask: np.ndarray
    """(CELLS, CELLS) bool."""
    kind: int
    """`INSTRUMENT`, or else the number of the instance that it would be. Only instruments trade names."""
    entry: np.ndarray
    """As in its `Pose`."""
    patches: np.ndarray
    """(patches, width); there are none if the frame was not encoded."""
    seen_s: float
    evidence: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """(instances,): the mean log-odds of each name."""
    sureness: float = 0
    """The recent log-odds that it has any name."""
    sides: np.ndarray = field(default_factory=lambda: np.zeros(2))
    """Its mean entry."""
    frames: int = 0
    missed: int = 0
    """In how many frames since then it was not found."""
    name: int = NO_NAME
    is_held: bool = False
    """Whether it keeps its name whatever the evidence, as it does while the user's track is unbroken."""
    is_detected: bool = False

    @classmethod
    def restore(cls, saved: State) -> Self:
        """Return the object whose `state` that was."""
        values: dict[str, Any] = {name: each if each.ndim else each.item() for name, each in saved.items()}
        return cls(**values)

    def state(self) -> dict[str, np.ndarray]:
        """Return the fields as arrays."""
        return {each.name: np.asarray(getattr(self, each.name)) for each in fields(self)}

    @property
    def is_instrument(self) -> bool:
        """Say whether it is an instrument of any type."""
        return self.kind == INSTRUMENT

    @cached_property
    def _surroundings(self) -> np.ndarray:
        from scipy.ndimage import maximum_filter

        return maximum_filter(self.mask, _SLACK)

    def is_one_with(self, other: Self) -> bool:
        """Say whether two masks of one frame show one object. An organ's may enclose an instrument."""
        if self.is_instrument and other.is_instrument:
            return bool((self.mask & other.mask).sum() > _MOSTLY * min(self.mask.sum(), other.mask.sum()))
        return _iou(self.mask, other.mask) > _MOSTLY

    def continuity(self, earlier: Self) -> float:
        """Return how well it continues an object of an earlier frame. Above `LINKED`, it may be that one."""
        if self.kind != earlier.kind:
            return -1
        score = _iou(self._surroundings, earlier._surroundings)
        if (
            not self.is_instrument
        ):  # It may lie anywhere once the camera has moved, and there is no second one.
            return 1 + score
        # An instrument's port stays where it is.
        score += 0.3 * (cosine(self.entry, earlier.entry) - 0.5)
        if len(self.patches) and len(earlier.patches):
            score += 0.5 * (similarity(self.patches, [earlier.patches]) - 0.4)
        return float(score)


@dataclass(eq=False)
class Candidate:
    """Holds something that may be an object of this frame, and where it came from."""

    object: TrackedObject
    segment: Segment | None = None
    source: int = NO_NAME
    """The instance whose prompt or memory gave the segment."""
    detection: Detection | None = None
    """Beside a segment, it is the prompter's opinion of the same object."""
    earlier: TrackedObject | None = None


def distinct(candidates: Sequence[Candidate], certain: int) -> list[Candidate]:
    """Return one candidate for each object: the first. The first `certain` are objects in any case."""
    kept = list(candidates[:certain])
    for candidate in candidates[certain:]:
        rivals = (each for each in kept if each.segment or candidate.segment)  # Detections never overlap.
        if same := next((each for each in rivals if each.object.is_one_with(candidate.object)), None):
            same.detection = same.detection or candidate.detection
        else:
            kept.append(candidate)
    return kept


def link(candidates: Sequence[Candidate], earlier: Sequence[TrackedObject]) -> None:
    """Give the candidates that have no earlier object the ones that they continue best, all together."""
    from scipy.optimize import linear_sum_assignment

    new = [each for each in candidates if not each.earlier]
    free = [each for each in earlier if all(each is not other.earlier for other in candidates)]
    scores = np.reshape(
        [[each.object.continuity(old) for old in free] for each in new], (len(new), len(free))
    )
    for row, column in zip(*linear_sum_assignment((scores - LINKED).clip(0), maximize=True), strict=True):
        if scores[row, column] > LINKED:
            new[row].earlier = free[column]


def _iou(first: np.ndarray, second: np.ndarray) -> float:
    return float((first & second).sum() / (first | second).sum())
