"""How far a corruption moves what the models read, so that a loss of accuracy can be traced to its stage."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr

from surgtwin.methods.coordinates import Inputs, content_fractions
from surgtwin.methods.imaging.content_box import window

STAGES = ("masks", "depth", "features")
MEASURES = ("in view", "mask IoU", "depth", "features")
MEANING = (
    "In view: the F1 of the instances that are present, which with proposed "
    "prompts is the prompter's doing. Mask IoU: where an instance is present in both. Depth: the correlation "
    "of the disparities. Features: their cosine, about the clean video's mean."
)

_PICTURES = 1000
"""Masks and depth are compared on about this many frames in all, evenly spread."""


def drift(videos: Sequence[tuple[Inputs, Inputs]]) -> dict[str, float]:
    """Return how alike each video's clean and corrupted results are, by measure, as means over the videos."""
    found = defaultdict(list)
    for clean, corrupted in videos:
        for name, values in _compare(clean, corrupted, max(1, _PICTURES // len(videos))):
            if len(known := np.extract(np.isfinite(values), values)):
                found[name].append(known.mean())
    return {name: float(np.mean(means)) for name, means in found.items()}


def _compare(clean: Inputs, corrupted: Inputs, pictures: int) -> Iterator[tuple[str, np.ndarray]]:
    def both(stage: str, array: str) -> tuple[xr.DataArray, xr.DataArray]:
        return clean[stage][array], corrupted[stage][array]

    def rows(of: xr.DataArray) -> list[int]:
        return np.unique(np.linspace(0, len(of) - 1, pictures).astype(int)).tolist()

    if "masks" in corrupted:
        before, after = (each.to_numpy() for each in both("masks", "present"))
        yield "in view", _ratio(2 * np.sum(before & after), before.sum() + after.sum())
        old, new = both("masks", "mask")
        overlaps = [
            _iou(old[row].to_numpy(), new[row].to_numpy())[before[row] & after[row]] for row in rows(old)
        ]
        yield "mask IoU", np.concatenate(overlaps)
    if "depth" in corrupted:
        (old, new), boxes = both("depth", "disparity"), content_fractions(clean["depth"])
        insides = (
            [each[row].to_numpy()[window(boxes[row], old.shape[1:])].ravel() for each in (old, new)]
            for row in rows(old)
        )
        yield "depth", np.array([_cosine(a - a.mean(), b - b.mean()) for a, b in insides])
    if "features" in corrupted:
        before, after = (each.to_numpy() for each in both("features", "vector"))
        yield "features", _cosine(before - before.mean(0), after - before.mean(0))


def _iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _ratio(np.count_nonzero(a & b, (1, 2)), np.count_nonzero(a | b, (1, 2)))


def _cosine(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _ratio((a * b).sum(-1), np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1))


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.asarray(part / whole)
