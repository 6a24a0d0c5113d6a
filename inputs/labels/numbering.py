"""What the frame numbers in a label file count, and the times that they stand for."""

from dataclasses import dataclass

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.labels.rows import Labels
from surgtwin.inputs.video.source import Timeline


@dataclass(frozen=True)
class Numbering:
    """Says what a label file's frame column counts: at which rate, and from which number."""

    fps: float | None
    """None for the recording's own frames."""
    first: int

    def place(self, labels: Labels, frames: Timeline) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers of the `frames` that the labels reach: the recording's, then the file's.

        Raise unless the labels span the video.
        """
        own = frames.ticks(self.fps) if self.fps else frames.number
        # Pictures that are numbered from 1, as the labels are, already have the labels' numbers.
        if not (own[0] == 1 and np.array_equal(own, frames.number)):
            own = own + self.first
        try:
            labels.check_ends(own, "the video")
        except InputError as error:
            unit = f"{self.fps:g} a second" if self.fps else "the recording's own"
            raise InputError(
                f"{error} Its frames were taken to be {unit}, from {self.first}. "
                "If they are not, set format, or fps and first_frame, under [labels]."
            ) from None
        reached = labels.reaches(own)
        return frames.number[reached], own[reached]

    def time_s(self, numbers: np.ndarray, frames: Timeline) -> np.ndarray:
        """Return the times of a file's frame numbers, in the recording that has these sampled `frames`."""
        if self.fps:
            return (numbers - self.first) / self.fps
        own = numbers - self.first
        beyond = own - own.clip(frames.number[0], frames.number[-1])
        return np.interp(own, frames.number, frames.time_s) + beyond / frame_rate(frames)


def frame_rate(frames: Timeline) -> float:
    """Return how many of its own frames a recording has in a second, apart from gaps."""
    counts, steps_s = np.diff(frames.number), np.diff(frames.time_s)
    if not len(counts):
        return 1.0
    rates = counts / steps_s
    is_usual = abs(rates / np.quantile(rates, 0.5, method="lower") - 1) < 0.1
    return float(counts[is_usual].sum() / steps_s[is_usual].sum())
