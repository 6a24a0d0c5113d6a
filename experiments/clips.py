"""Labelled clips for training, read from a scratch file so that memory does not grow with the study."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torchvision.transforms.v2 import InterpolationMode, RandomResizedCrop
from torchvision.transforms.v2.functional import resized_crop

from surgtwin.models.architecture import Architecture
from surgtwin.stages.contract import stack
from surgtwin.stages.twin import Frame, TwinReader, clip


@dataclass(frozen=True)
class Video:
    frames: np.ndarray
    """Memory-mapped records, one per frame, with the fields of a `Frame`."""
    time_s: np.ndarray
    phase: np.ndarray

    @classmethod
    def unpack(cls, twin: TwinReader, phase: np.ndarray, scratch: Path) -> Self:
        """Shrink each frame once. It is then read for sixteen clips in every epoch."""
        record = np.dtype(
            [(name, value.dtype, value.shape) for name, value in twin.frame(0).items()], align=True
        )
        frames = np.memmap(scratch, record, "w+", shape=len(phase))
        for row in range(len(phase)):
            frames[row] = tuple(twin.frame(row).values())
        return cls(frames, twin.time_s, phase)

    def frame(self, row: int) -> Frame:
        record = self.frames[row]
        return {name: record[name] for name in record.dtype.names}


class Clips:
    """Every frame of some videos as the last frame of a clip."""

    def __init__(self, videos: Sequence[Video], architecture: Architecture) -> None:
        self._architecture = architecture
        self._targets = [(video, row) for video in videos for row in range(len(video.phase))]
        self.video_lengths = [len(video.phase) for video in videos]

    def __len__(self) -> int:
        return len(self._targets)

    def batch(self, numbers: Sequence[int], *, augment: bool = False) -> tuple[Frame, np.ndarray]:
        targets = [self._targets[number] for number in numbers]
        clips = [clip(video.frame, video.time_s, row, self._architecture) for video, row in targets]
        phases = np.array([video.phase[row] for video, row in targets])
        return stack(map(_random_crop, clips) if augment else clips), phases


def _random_crop(sample: Frame) -> Frame:
    """One crop for the whole clip. Never a flip, which would exchange the left and right graspers."""
    owner, disparity = torch.from_numpy(sample["owner"]), torch.from_numpy(sample["disparity"]).float()
    box = RandomResizedCrop.get_params(owner, [0.7, 1.0], [3 / 4, 4 / 3])
    size = list(owner.shape[1:])
    return {
        **sample,
        "owner": resized_crop(owner, *box, size, InterpolationMode.NEAREST_EXACT).numpy(),
        "disparity": resized_crop(disparity, *box, size, InterpolationMode.BILINEAR).numpy(),
    }
