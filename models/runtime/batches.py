"""Keeps a device busy with images: a GPU with batches of them, and a CPU with one for each core.

Cores that share one image wait for each other after every layer, and stall when another process takes one.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain, islice
from threading import Barrier
from typing import TypeVar

import torch
from torch import Tensor

from surgtwin.methods.parallel import ahead

In = TypeVar("In")
Out = TypeVar("Out")

_CUDA_BATCH = 16
_CUDA_THREADS = 3
"""One prepares a batch, one waits for the GPU, and one puts the results away."""
_AHEAD = 3
"""Batches for each thread, so that none stands idle while a block is written."""


class AdaptiveBatcher:
    """Applies a function in batches, and halves their size whenever the GPU runs out of memory."""

    def __init__(self, device: torch.device) -> None:
        self.size = _CUDA_BATCH if device.type == "cuda" else 1
        self._is_cpu = device.type == "cpu"
        # torch cannot feed Apple's GPU from two threads.
        self._threads = {"cpu": torch.get_num_threads(), "cuda": _CUDA_THREADS}.get(device.type, 0)

    def ahead(self, function: Callable[[list[In]], Iterable[Out]], items: Iterable[In]) -> Iterator[Out]:
        """Yield the result for each of `items` in order. Threads work on several batches at once."""
        rest = iter(items)
        batches = iter(lambda: list(islice(rest, self.size)), [])
        if not self._threads:
            return chain.from_iterable(map(function, batches))
        pool, most = _pool(self._threads, "ahead"), self._threads * (_AHEAD if self.size == 1 else 1)
        return chain.from_iterable(ahead(lambda batch: list(function(batch)), batches, pool, most))

    def apart(self, function: Callable[..., Sequence[Tensor]], *batched: Tensor) -> Sequence[Tensor]:
        """Return `function(*batched)`. A CPU gives each row a core, without waiting for what runs `ahead`."""
        if not self._is_cpu:
            return function(*batched)
        rows = _pool(self._threads, "apart").map(
            torch.inference_mode()(function), *(each.split(1) for each in batched)
        )
        return [torch.cat(parts) for parts in zip(*rows, strict=True)]

    def all(self, function: Callable[[list[In]], Sequence[Out]], items: Sequence[In]) -> Iterator[Out]:
        """Yield the result for each of `items`, in order, from batches of one size.

        A short batch is filled up with copies. Kernels are chosen by shape, so an item's last bits would
        otherwise depend on how many items come after it.
        """
        while items:
            batch = list(items[: (size := self.size)])
            try:
                results = function(batch + batch[-1:] * (size - len(batch)))
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
                self.size = size // 2
                continue
            yield from results[: len(batch)]
            items = items[len(batch) :]


@cache
def _pool(threads: int, name: str) -> ThreadPoolExecutor:
    """Return threads in each of which torch uses one core. They last, as each keeps its compiled kernels."""

    def use_one_core(_: int) -> None:
        torch.get_num_threads()  # A thread takes up the default on first use.
        torch.set_num_threads(1)
        started.wait()

    default, started, pool = torch.get_num_threads(), Barrier(threads), ThreadPoolExecutor(threads, name)
    list(pool.map(use_one_core, range(threads)))
    torch.set_num_threads(default)  # Each of those calls has also changed the default for new threads.
    return pool
