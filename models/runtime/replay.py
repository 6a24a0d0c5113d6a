"""Replays a step's kernels as one CUDA graph. Launching them one by one takes longer than running them."""

import warnings
from collections import Counter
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

    With CUDA it records one graph for each set of shapes and flags, and uses it if its first replay gives
    what the function did. Otherwise, and on other devices, it only calls the function.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]], device: torch.device) -> None:
        self._function, self._records = function, device.type == "cuda"
        self._calls = Counter[Hashable]()
        self._recordings: dict[Hashable, _Recording] = {}

    def __call__(self, *arguments: Tensor | bool | None) -> Sequence[Tensor]:
        if not self._records:
            return self._function(*arguments)
        form = tuple((each.shape, each.dtype) if isinstance(each, Tensor) else each for each in arguments)
        with _ONE_AT_A_TIME:
            self._calls[form] += 1
            if form not in self._recordings:
                outputs = self._function(*arguments)
                if self._calls[form] == 1 + _CALLS_BEFORE:
                    self._record(form, arguments, outputs)
                return outputs
            graph, inputs, outputs = self._recordings[form]
            for place, argument in zip(inputs, arguments, strict=True):
                if isinstance(argument, Tensor):
                    place.copy_(argument)
            graph.replay()
            return [each.clone() for each in outputs]

    def _record(self, form: Hashable, arguments: Sequence[Any], expected: Sequence[Tensor]) -> None:
        inputs = [each.clone() if isinstance(each, Tensor) else each for each in arguments]
        # Outputs are copied at once, so all of this function's graphs can work in the same memory.
        pool = next((each.graph.pool() for each in self._recordings.values()), None)
        try:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), pool, capture_error_mode="thread_local"):
                outputs = self._function(*inputs)
            graph.replay()
            torch.testing.assert_close(list(outputs), list(expected), rtol=0.02, atol=0.02)
        except (RuntimeError, AssertionError) as error:
            warnings.warn(f"A step runs without a CUDA graph, and so more slowly: {error}", stacklevel=1)
        else:
            self._recordings[form] = _Recording(graph, inputs, outputs)
