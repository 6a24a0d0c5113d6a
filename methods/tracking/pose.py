"""Where an instrument enters the picture, where its tip is, and which way it points."""

from typing import NamedTuple

import numpy as np

from surgtwin.methods.imaging.content_box import WHOLE

_ELONGATED = 1.5
_RIM = 0.08
"""Of the content box's half width: how deep an instrument's outermost part is."""
_TIP_SHARE = 0.015
"""The tip is the middle of this share of the pixels, the foremost."""


class Pose(NamedTuple):
    """Holds three x and y pairs that place a rigid instrument in the picture."""

    tip: np.ndarray
    """In fractions of the picture."""
    shaft: np.ndarray
    """A point on its axis behind the tip, in fractions of the picture."""
    entry: np.ndarray
    """Where its axis leaves the content box, from −1 to 1 across that box."""


def pose_of(mask: np.ndarray, content: np.ndarray = WHOLE) -> Pose:
    """Return the pose of the instrument in a (height, width) bool mask, which may show its tip alone.

    A long mask's axis is its own, and points away from its outer end. A stub points away from the rim.
    """
    centre, reach = (content[2:] + content[:2]) / 2, (content[2:] - content[:2]) / 2
    points = ((np.argwhere(mask)[:, ::-1] + 0.5) / mask.shape[::-1] - centre) / reach
    middle, outer = points.mean(0), _outerness(points)
    (across, along), axes = np.linalg.eigh(np.cov(points.T, bias=True))
    if along > _ELONGATED**2 * across:
        extent = (points - middle) @ axes[:, 1]
        back, front = (outer[side * extent >= 0.7 * (side * extent).max()].mean() for side in (-1, 1))
        forwards = axes[:, 1] * (1 if back > front else -1)
    else:
        forwards = middle - points[outer > outer.max() - _RIM].mean(0) - 1e-3 * middle + 1e-9
        forwards /= np.linalg.norm(forwards)
    extent = points @ forwards
    tip = points[extent >= np.quantile(extent, 1 - _TIP_SHARE)].mean(0)
    with np.errstate(divide="ignore"):
        entry = middle - forwards * np.abs((np.copysign(1, forwards) + middle) / forwards).min()
    return Pose(centre + tip * reach, centre + (tip - forwards) * reach, entry)


def box_and_point(region: np.ndarray) -> np.ndarray:
    """Return the deepest point of a region and the box around it, as three x and y pairs in fractions."""
    from scipy import ndimage

    depth, cells = ndimage.distance_transform_edt(np.pad(region, 1))[1:-1, 1:-1], np.argwhere(region)
    deepest = np.add(np.unravel_index(depth.argmax(), depth.shape), 0.5)
    return (np.array([deepest, cells.min(0), cells.max(0) + 1]) / region.shape)[:, ::-1].ravel()


def _outerness(points: np.ndarray) -> np.ndarray:
    """Return 0 in the middle and about 1 on the rim, which lies between a circle and its box."""
    return np.linalg.norm(points, 3, axis=1)
