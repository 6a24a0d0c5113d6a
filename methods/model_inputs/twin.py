"""The twin of a frame in one vector: for each instance its `MEASURES`, and then its mask token."""

import numpy as np

from surgtwin.inputs.card_fields import InputShape

MEASURES = ("present", "size", "x", "y", "disparity", "distance", "motion")
"""All are 0 for an instance that is absent."""


def describe(
    time_s: np.ndarray,
    token: np.ndarray,
    area: np.ndarray,
    centre: np.ndarray,
    distance: np.ndarray,
    disparity: np.ndarray,
    content: np.ndarray,
) -> np.ndarray:
    """Return the twin as (frames, width) vectors, from the arrays of the masks, scene and relief stages.

    `content` is the (frames, 4) content boxes. Lengths are relative to the content box, so that the width of
    a recorder's border does not count.
    """
    first, extent = content[:, None, :2], content[:, None, 2:] - content[:, None, :2]
    place = 2 * (centre - first) / extent - 1
    moved = np.linalg.norm(np.diff(place, axis=0, prepend=np.nan), axis=2)
    measures = (
        area > 0,
        np.sqrt(area / extent.prod(2)),
        *np.moveaxis(place, 2, 0),
        disparity,
        distance / extent[..., 1],
        np.sqrt(moved / np.diff(time_s, prepend=np.nan)[:, None]),
    )
    instances = np.dstack([np.nan_to_num(np.stack(measures, 2, dtype=np.float32)), token])
    return (instances * (area > 0)[..., None]).reshape(len(time_s), -1)


def of_presence(present: np.ndarray) -> np.ndarray:
    """Return the (frames, width) vectors of a twin that says only which (frames, instances) are in view."""
    return (present[..., None] * np.eye(len(MEASURES), dtype=np.float32)[0]).reshape(len(present), -1)


def instances_of(vectors: np.ndarray, shape: InputShape) -> np.ndarray:
    """Return a (frames, instances, numbers) view of the twin at the start of (frames, width) vectors."""
    return vectors[:, : width(shape)].reshape(len(vectors), shape.instances, -1)


def without(vectors: np.ndarray, shape: InputShape, instance: int) -> np.ndarray:
    """Return the vectors as they would be if the instance had not been seen."""
    recent = instances_of(changed := vectors.copy(), shape)
    recent[:, instance] = 0
    if instance == 0:  # Distances are to the first.
        recent[:, :, MEASURES.index("distance")] = 0
    return changed


def width(shape: InputShape) -> int:
    """Return how many numbers of a frame's vector describe the twin."""
    return shape.instances * (len(MEASURES) + shape.mask_token)
