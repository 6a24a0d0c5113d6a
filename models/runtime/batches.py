"""Runs a network over images in batches that shrink when the GPU runs out of memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch

In = TypeVar("In")
Out = TypeVar("Out")

_CUDA_BATCH = 16


class AdaptiveBatcher:
    """Applies a function in batches, and halves their size whenever the GPU runs out of memory."""

    def __init__(self, device: torch.device) -> None:
        """Start at the device's batch size. One image already keeps a CPU busy."""
        self.size = _CUDA_BATCH if device.type == "cuda" else 1

    def all(self, function: Callable[[list[In]], Sequence[Out]], items: Sequence[In]) -> Iterator[Out]:
        """Yield the result for each of `items`, in order."""
        while items:
            yield from (done := self.first(function, items))
            items = items[len(done) :]

    def first(self, function: Callable[[list[In]], Sequence[Out]], items: Sequence[In]) -> list[Out]:
        """Return the results for as many of the first `items` as fit in a batch.

        A short batch is filled up with copies. Kernels are chosen by shape, so an item's last bits would
        otherwise depend on how many items come after it.
        """
        while True:
            batch = list(items[: self.size])
            try:
                return list(function(batch + batch[-1:] * (self.size - len(batch)))[: len(batch)])
            except torch.OutOfMemoryError:
                if self.size == 1:
                    raise
                self.size //= 2
