"""Fits a DataLoader's processes into the shared memory through which they hand over their batches."""

import shutil
from collections.abc import Iterable

from torch import Tensor

_SHARED_MEMORY = "/dev/shm"
_STEPS_PER_READER = 2  # The DataLoader's `prefetch_factor`.
_STEPS_IN_USE = 2  # The step that is being learnt is still held while the next one arrives.


def readers_that_fit(wanted: int, step: Iterable[Tensor], loaders: int) -> int:
    """Return how many of the `wanted` reader processes have room. With 0, a loader reads by itself.

    `step` holds the tensors of one step, and `loaders` share the memory. Docker grants only 64 MB.
    """
    step_bytes = max(1, sum(tensor.nbytes for tensor in step))
    steps = shutil.disk_usage(_SHARED_MEMORY).free // loaders // step_bytes
    return max(0, min(wanted, (steps - _STEPS_IN_USE) // _STEPS_PER_READER))
