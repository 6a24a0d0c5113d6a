"""`FOLDER/NAME.npy`: per-frame features that the user computed elsewhere."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.limits import MOST_FEATURES
from surgtwin.inputs.text import shown


def read_features(path: Path, frames: int) -> np.ndarray:
    """Read features as (frames, width) float32. One row more or fewer at the end is reconciled."""
    try:
        # Mapped, so that the shape in its header is checked before any memory is taken for it.
        with np.errstate(over="ignore"):
            values: np.ndarray = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, OverflowError, TokenError) as error:
        raise InputError(
            f"{shown(path)} is not an array of numbers from numpy.save, or is cut off: {error}."
        ) from None
    if values.ndim == 4 and values.shape[2:] == (1, 1):  # As LoViT's authors save them.
        values = values[:, :, 0, 0].T
    if values.ndim != 2 or not values.size or values.dtype.kind not in "biuf":
        raise InputError(
            f"{shown(path)} holds {values.dtype} {values.shape}, not numbers as (frames, width)."
        )
    if abs(len(values) - frames) > 1:
        raise InputError(
            f"{shown(path)} has {len(values)} rows of {values.shape[1]}, but the video has {frames} "
            "frames at [frames] fps. Give one row for each frame."
        )
    if values.shape[1] > MOST_FEATURES:
        raise InputError(f"{shown(path)} has rows of {values.shape[1]:,}. The limit is {MOST_FEATURES:,}.")
    with np.errstate(over="ignore"):  # What float32 cannot hold becomes infinite, and is refused below.
        features = np.asarray(values[np.arange(frames).clip(max=len(values) - 1)], np.float32)
    if bad := np.flatnonzero(~np.isfinite(features).all(1)).tolist():
        raise InputError(f"{shown(path)}: row {bad[0]} holds NaN or infinity.")
    return features
