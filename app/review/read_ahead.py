"""Frames that the store lacks, decoded from the recording before the page steps to them."""

from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock

import numpy as np

from surgtwin.stages.frames import Sampler

_ROWS, _BLOCKS = 16, 4


class ReadAhead:
    """Keeps blocks of decoded frames. A frame alone is slow, since decoding starts at a keyframe."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self._lock = sampler, Lock()
        self._blocks: dict[int, Future[np.ndarray]] = {}
        self._decoder = ThreadPoolExecutor(1)

    def picture(self, row: int) -> np.ndarray:
        """Return a frame as (height, width, 3) uint8."""
        block = self._blocks.get(row // _ROWS)
        if block and (block.running() or block.done()):
            return block.result()[row % _ROWS]
        return self._sampler.pictures(np.array([row]))[0]

    def prepare(self, row: int) -> None:
        """Decode the frames on either side of one, and return when they are there."""
        rows = np.arange(len(self._sampler.samples))
        numbers = np.clip([row, row + _ROWS - 1, row - _ROWS + 1], 0, rows[-1]) // _ROWS
        for number in dict.fromkeys(numbers.tolist()):
            with self._lock:
                block = self._blocks.pop(number, None)
                own = rows[number * _ROWS :][:_ROWS]
                self._blocks[number] = block = block or self._decoder.submit(self._sampler.pictures, own)
                if len(self._blocks) > _BLOCKS:
                    del self._blocks[next(iter(self._blocks))]
            block.result()
