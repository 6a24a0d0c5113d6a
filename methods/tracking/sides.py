"""Instances that look alike, such as the graspers, are told apart by where they enter the picture."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from surgtwin.methods.imaging.content_box import WHOLE

_OUTWARDS = {"left": (-1, 0), "top": (0, -1), "right": (1, 0), "bottom": (0, 1)}
_ELONGATED = 1.5


def categories(instances: Sequence[str]) -> dict[str, dict[str, str]]:
    """Return each category's instances, each with its side or an empty string.

    `left_grasper` and `top_grasper` make up `grasper`.
    """
    families: dict[str, dict[str, str]] = defaultdict(dict)
    for instance in instances:
        side, _, rest = instance.partition("_")
        has_side = side in _OUTWARDS and rest and rest not in instances
        families[rest if has_side else instance][instance] = side if has_side else ""
    return dict(families)


def assign_sides(
    masks: Sequence[np.ndarray], sides: Iterable[str], content: np.ndarray = WHOLE
) -> tuple[str, ...]:
    """Return one of `sides` for each instrument's (height, width) mask, so that together they fit best."""
    from scipy.optimize import linear_sum_assignment

    names = list(sides)
    fit = [[entry @ _OUTWARDS[side] for side in names] for entry in (_entry(mask, content) for mask in masks)]
    return tuple(
        names[n] for n in linear_sum_assignment(np.reshape(fit, (len(masks), len(names))), maximize=True)[1]
    )


def _entry(mask: np.ndarray, content: np.ndarray) -> np.ndarray:
    """Return where an instrument enters, as x and y from −1 to 1 across the `content` box.

    The mask may be a tip alone, so its long axis is followed.
    """
    centre, reach = (content[2:] + content[:2]) / 2, (content[2:] - content[:2]) / 2
    points = ((np.argwhere(mask)[:, ::-1] + 0.5) / mask.shape[::-1] - centre) / reach
    middle = points.mean(0)
    (across, along), axes = np.linalg.eigh(np.cov(points.T, bias=True))
    entry = middle
    if along > _ELONGATED**2 * across:
        extent = (points - middle) @ axes[:, 1]
        ends = (middle + distance * axes[:, 1] for distance in (extent.min(), extent.max()))
        outwards = max(ends, key=np.linalg.norm) - middle
        with np.errstate(divide="ignore"):
            entry = middle + outwards * np.abs((np.copysign(1, outwards) - middle) / outwards).min()
    return entry
