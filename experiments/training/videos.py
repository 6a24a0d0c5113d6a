"""Labelled videos for training, read from scratch files so that memory does not grow with the study."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from surgtwin.stages.model_input import Frame
from surgtwin.storage_schema.durable import PARTIAL, rename


@dataclass(frozen=True)
class Video:
    frames: np.ndarray
    """Memory-mapped records, one for each frame."""
    time_s: np.ndarray
    phase: np.ndarray

    @classmethod
    def mapped(cls, file: Path, time_s: np.ndarray, phase: np.ndarray) -> Self:
        return cls(np.load(file, mmap_mode="r"), time_s, phase)

    def __len__(self) -> int:
        return len(self.phase)

    def frame(self, row: int) -> Frame:
        record = self.frames[row]
        return {name: record[name] for name in record.dtype.names}


def unpack(frame: Callable[[int], Frame], length: int, file: Path) -> None:
    """Decompress and shrink each frame once. It is then read for sixteen clips in every epoch."""
    if file.exists():
        return
    record = np.dtype([(name, value.dtype, value.shape) for name, value in frame(0).items()], align=True)
    header = {"descr": np.lib.format.dtype_to_descr(record), "fortran_order": False, "shape": (length,)}
    with (partial := file.with_suffix(PARTIAL)).open("wb") as output:
        np.lib.format.write_array_header_2_0(output, header)
        for row in range(length):
            output.write(np.array(tuple(frame(row).values()), record).tobytes())
        output.flush()
        os.fsync(output.fileno())
    rename(partial, file)


class Parts(NamedTuple):
    train: Sequence[Video]
    val: Sequence[Video]


class Targets:
    """Numbers every frame of some videos."""

    def __init__(self, videos: Sequence[Video]) -> None:
        self._starts = np.cumsum([0, *map(len, videos)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, number: int) -> tuple[int, int]:
        """Its video's position, and its row there."""
        video = int(np.searchsorted(self._starts, number, side="right")) - 1
        return video, number - int(self._starts[video])
