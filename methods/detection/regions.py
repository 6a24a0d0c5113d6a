"""From the outliner's maps to whole objects: one region for each instrument, and one for each organ."""

import math
from collections.abc import Sequence

import numpy as np

from surgtwin.methods.detection.spots import GRID, STRONGEST
from surgtwin.methods.tracking.pose import pose_of

LEAST_SHARE = 0.2
"""A patch lies on an object that covers more than this share of it."""

_EIGHT_WAYS = np.ones((3, 3), bool)
_SMALLEST = 0.003
"""Of the picture. A smaller region is a speck, or a piece of the object beside it."""
_LEAST_PIECE = 0.1
"""Of an organ's largest piece."""
_NECKS = (1.5, 2.5, 4, 6)
"""The half widths, in cells, at which two instruments that touch are tried apart."""
_NARROWING = 0.55
_GAP = 5
"""In cells: how far a piece may lie from its instrument."""
_JAW = 0.012
"""Of the picture. Two pieces this small that lie side by side are the jaws of one instrument."""
_ONE_PORT = 0.5
"""Of the picture's half width: how near two entries are that lead to one port."""
_UNSEEN = -8.0


def instrument_regions(mask: np.ndarray) -> list[np.ndarray]:
    """Split a (cells, cells) bool mask of all instruments into one mask for each, the largest first.

    Two instruments that touch are parted at the neck between them. A piece that tissue has cut off
    joins the instrument next to it.
    """
    from scipy import ndimage

    pieces, count = ndimage.label(mask, _EIGHT_WAYS)
    parts = [part for n in range(1, count + 1) for part in _apart(pieces == n)]
    regions: list[np.ndarray] = []
    for part in sorted(parts, key=lambda part: (_is_adrift(part), -part.sum())):
        gaps = ndimage.distance_transform_edt(~part)
        hosts = [
            each for each in regions if gaps[each].min() <= _GAP and (_is_adrift(part) or each.mean() < _JAW)
        ]
        if hosts:
            min(hosts, key=lambda host: gaps[host].min())[part] = True
        else:
            regions.append(part)
    return sorted((each for each in regions if each.mean() >= _SMALLEST), key=np.sum, reverse=True)


def _apart(region: np.ndarray) -> list[np.ndarray]:
    """Return the parts of a connected region that are much thicker than the necks between them."""
    from scipy import ndimage

    depth = ndimage.distance_transform_edt(region)
    best: list[np.ndarray] = []
    for neck in _NECKS:
        cores, count = ndimage.label(depth > neck, _EIGHT_WAYS)
        thick = [cores == n for n in range(1, count + 1) if _NARROWING * depth[cores == n].max() > neck]
        best = max(best, thick, key=len)
    if len(best) < 2:
        return [region]
    nearest = np.argmin([ndimage.distance_transform_edt(~core) for core in best], axis=0)
    return [region & (nearest == n) for n in range(len(best))]


def apart_by_type(region: np.ndarray, maps: np.ndarray) -> list[np.ndarray]:
    """Split a region that surely holds several types of instrument, by their (types, GRID, GRID) logits."""
    from scipy import ndimage

    if len(sure := np.flatnonzero(region_logits(maps, region) > 0)) < 2:
        return [region]
    patch = np.arange(len(region)) * GRID // len(region)
    seeds = region & (maps[sure][:, patch[:, None], patch] > 0)
    nearest = np.argmin([ndimage.distance_transform_edt(~seed) for seed in seeds], axis=0)
    return [part for n in range(len(sure)) if (part := region & (nearest == n)).any()]


def rejoined(regions: Sequence[np.ndarray], maps: np.ndarray) -> list[np.ndarray]:
    """Join the regions of one type that lie side by side and enter together, as two long jaws do."""
    from scipy import ndimage

    wholes: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    for region in regions:
        best = region_logits(maps, region).argsort()[-1:]
        entry, near = pose_of(region).entry, ndimage.maximum_filter(region, 2 * _GAP + 1)
        for whole, its_best, its_entry in wholes:
            if (best == its_best).all() and math.dist(entry, its_entry) < _ONE_PORT and (near & whole).any():
                whole |= region
                break
        else:
            wholes.append((region.copy(), best, entry))
    return [whole for whole, *_ in wholes]


def _is_adrift(part: np.ndarray) -> bool:
    """Say whether a part stays clear of the picture's rim, be that a circle or its box."""
    y, x = np.abs(2 * (np.argwhere(part) + 0.5) / part.shape - 1).T
    return bool(np.hypot(x, 0.85 * y).max() < 0.9 and y.max() < 0.95)


def organ_region(mask: np.ndarray) -> np.ndarray | None:
    """Return a (cells, cells) bool mask of one organ without its specks; None if it is only specks."""
    from scipy import ndimage

    pieces, _ = ndimage.label(mask, _EIGHT_WAYS)
    sizes = np.bincount(pieces[mask], minlength=1)
    return (
        mask & (sizes >= _LEAST_PIECE * sizes.max())[pieces] if sizes.max() >= _SMALLEST * mask.size else None
    )


def region_logits(maps: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Return the mean of each of the (categories, GRID, GRID) maps' strongest patches in a region."""
    patch = np.arange(len(region)) * GRID // len(region)
    which = (patch[:, None] * GRID + patch).ravel()
    share = np.bincount(which, region.ravel()) / np.bincount(which)
    inside = np.where(share > LEAST_SHARE, maps.reshape(-1, GRID**2), _UNSEEN)
    return np.sort(inside)[:, -STRONGEST:].mean(1)
