"""Replays a step's kernels as one CUDA graph. Launching them one by one takes longer than running them."""

from collections.abc import Callable, Hashable, Sequence
from threading import RLock
from typing import Any, NamedTuple

import torch
from torch import Tensor

_ONE_AT_A_TIME = RLock()
"""A graph has one set of inputs and outputs, and a process can record only one graph at a time."""
_CALLS_BEFORE = 2
"""A shape that comes no more often than this, such as that of a prompt with many points, is not recorded."""


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Any]
    outputs: Sequence[Tensor]


class Replayed:
    """Calls a function of tensors and flags, which gives tensors and never reads a value back from them.

    With CUDA it records one graph for each set of shapes and flags. On another device it only calls it.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]]) -> None:
        self._function = function
        self._calls: dict[Hashable, int] = {}
        self._recordings: dict[Hashable, _Recording] = {}

    def __call__(self, first: Tensor, *others: Tensor | bool | None) -> Sequence[Tensor]:
        arguments = [first, *others]
        if not first.is_cuda:
            return self._function(*arguments)
        form = tuple((each.shape, each.dtype) if isinstance(each, Tensor) else each for each in arguments)
        with _ONE_AT_A_TIME:
            if form not in self._recordings:
                self._calls[form] = self._calls.get(form, 0) + 1
                if self._calls[form] <= _CALLS_BEFORE:
                    return self._function(*arguments)
                self._recordings[form] = self._record(arguments)
            graph, inputs, outputs = self._recordings[form]
            for place, argument in zip(inputs, arguments, strict=True):
                if isinstance(argument, Tensor):
                    place.copy_(argument)
            graph.replay()
            return [each.clone() for each in outputs]

    def _record(self, arguments: Sequence[Any]) -> _Recording:
        inputs = [each.clone() if isinstance(each, Tensor) else each for each in arguments]
        self._function(
            *inputs
        )  # cuDNN and cuBLAS set themselves up for each thread, which no graph can hold.
        # Outputs are copied at once, so all of this function's graphs can work in the same memory.
        pool = next((each.graph.pool() for each in self._recordings.values()), None)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), pool, capture_error_mode="thread_local"):
            return _Recording(graph, inputs, self._function(*inputs))
