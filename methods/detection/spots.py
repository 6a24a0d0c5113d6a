"""From the prompter's maps to objects: how sure each is, where to click, and whether it is in view."""

from collections.abc import Sequence

import numpy as np

from surgtwin.inputs.card_fields import Supervision

GRID = 20
"""Patches along each side of the content box, which is squashed to a square."""
SIDE = 14 * GRID
STRONGEST = 3
"""An object is as sure as the mean logit of this many of its patches."""
PARTS = ("x", "y", "left", "top", "right", "bottom")

SURE = 0.8
"""From this probability an object has appeared, and may be prompted."""
_STILL_THERE = 0.08
"""Below this one it has left."""
_ONE_TIP = 0.2
"""Of the picture. Two tips that seem nearer than this are two opinions of one."""

_NEIGHBOURS = np.eye(GRID, k=-1) + np.eye(GRID) + np.eye(GRID, k=1)
_EIGHT_WAYS = np.ones((3, 3), bool)


Spot = tuple[float, np.ndarray]
"""A probability, and the `PARTS` as fractions of the picture. The box is NaN if the extent is unknown."""


def find_spots(maps: np.ndarray, taught: Sequence[Supervision], most: int) -> list[list[Spot]]:
    """Return each category's `most` likeliest objects in order, from (categories, GRID, GRID) logits."""
    found = [_objects(logit, most, kind == "masks") for logit, kind in zip(maps, taught, strict=True)]
    tips = [spot for spots, kind in zip(found, taught, strict=True) if kind == "boxes" for spot in spots]

    def weighed(spot: Spot, kind: Supervision) -> Spot:
        confidence, parts = spot
        rivals = (other for other, at in tips if np.linalg.norm(at[:2] - parts[:2]) < _ONE_TIP)
        rival = max(rivals) if kind == "boxes" else 0
        return confidence * (1 - rival) if rival > confidence else confidence, parts

    return [
        sorted((weighed(spot, kind) for spot in spots), key=lambda spot: -spot[0])
        for spots, kind in zip(found, taught, strict=True)
    ]


def _objects(logit: np.ndarray, most: int, is_outlined: bool) -> list[Spot]:
    from scipy import ndimage

    logit, spots = logit.astype(float), []
    for _ in range(most):
        probability = _sigmoid(logit)
        around = _NEIGHBOURS @ probability @ _NEIGHBOURS
        # The middle of a likely area is safer to click than a single likely patch.
        peak = np.unravel_index((around / 9 + probability / 2).argmax(), logit.shape)
        regions, _ = ndimage.label(probability >= probability[peak] / 2, _EIGHT_WAYS)
        region = regions == regions[peak]
        confidence = float(
            _sigmoid(np.sort(logit[ndimage.binary_dilation(region, _EIGHT_WAYS)])[-STRONGEST:].mean())
        )
        near = np.outer(*(_NEIGHBOURS[at] for at in peak)) * (probability + 1e-9)
        point = np.array([near.sum(0), near.sum(1)]) @ (np.arange(GRID) + 0.5) / near.sum()
        cells = np.argwhere(region)[:, ::-1]
        box = np.r_[cells.min(0), cells.max(0) + 1] if is_outlined else np.full(4, np.nan)
        spots.append((confidence, np.r_[point, box] / GRID))
        logit[ndimage.binary_dilation(region, _EIGHT_WAYS, iterations=2)] = -30
    return spots


def count_in_view(probability: np.ndarray) -> np.ndarray:
    """Return how many objects are in view, as (frames, categories).

    `probability` is (frames, categories, ranks). One between the two thresholds leaves the count as it was.
    """
    least, most = (probability >= SURE).sum(2), (probability >= _STILL_THERE).sum(2)
    counts = least.copy()
    for row in range(1, len(counts)):
        counts[row] = counts[row - 1].clip(least[row], most[row])
    return counts


def _sigmoid(logit: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logit / 2)) / 2
