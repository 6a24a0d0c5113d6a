"""Labelled videos for training, read from scratch files so that memory does not grow with the study."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from surgtwin.inputs.labels.rows import UNLABELLED
from surgtwin.methods.model_inputs.base import Fields
from surgtwin.training.phase.label_files import LabelExample


@dataclass(frozen=True)
class LabelledVideo:
    """Holds a video's model inputs, with the time and the true phase of each frame.

    Its length and its methods count the labelled frames alone.
    """

    frames: np.ndarray
    """Memory-mapped records, one for each frame."""
    time_s: np.ndarray
    phase: np.ndarray
    """It may be `UNLABELLED`."""

    @classmethod
    def mapped(cls, file: Path, time_s: np.ndarray, phase: np.ndarray) -> Self:
        """Return a video whose frames are memory-mapped from a file that `unpack` wrote."""
        return cls(np.load(file, mmap_mode="r"), time_s, phase)

    @cached_property
    def labelled(self) -> np.ndarray:
        """Return the rows of the labelled frames."""
        return np.flatnonzero(self.phase != UNLABELLED)

    @cached_property
    def truth(self) -> np.ndarray:
        """Return the phase of each labelled frame."""
        return self.phase[self.labelled]

    @cached_property
    def labelled_s(self) -> np.ndarray:
        """Return the time of each labelled frame."""
        return self.time_s[self.labelled]

    def __len__(self) -> int:
        return len(self.labelled)

    def frame(self, number: int) -> Fields:
        """Return one labelled frame's arrays by name."""
        record = self.frames[self.labelled[number]]
        return {name: record[name] for name in record.dtype.names}

    def values(self, name: str, numbers: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Read one array of some labelled frames, by default all."""
        return np.asarray(self.frames[name][self.labelled[numbers]])


class TrainingVideos(NamedTuple):
    """Holds the training videos, the validation videos, and operations that have only label files."""

    train: Sequence[LabelledVideo]
    val: Sequence[LabelledVideo]
    examples: Sequence[LabelExample] = ()
    step_s: float = 1.0
    """From one frame to the next."""


class FrameIndex:
    """Numbers every frame of some videos."""

    def __init__(self, videos: Sequence[Sized]) -> None:
        self._starts = np.cumsum([0, *map(len, videos)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, number: int) -> tuple[int, int]:
        """Return the position of that frame's video, and the frame's row there."""
        video = int(np.searchsorted(self._starts, number, side="right")) - 1
        return video, number - int(self._starts[video])
