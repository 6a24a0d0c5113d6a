"""Recordings that are made from others: parts end to end, and one eye of a stereo picture."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np

from surgtwin.inputs.settings import Eye
from surgtwin.inputs.video.file import VideoFile
from surgtwin.inputs.video.source import Loss, Size, Source, Timeline


class Joined:
    """Reads several video files as one. Each begins when the last picture of the one before it ends."""

    def __init__(self, parts: Sequence[VideoFile]) -> None:
        for part, following in pairwise(parts):
            part.check_followed_by(following)
        self._parts = parts
        self._starts = np.cumsum([0, *(len(part.timeline.time_s) for part in parts)])
        begins_s = accumulate((part.duration_s for part in parts[:-1]), initial=0.0)
        firsts = accumulate((part.count for part in parts[:-1]), initial=0)
        placed = list(zip(begins_s, firsts, (part.timeline for part in parts), strict=True))
        self.timeline = Timeline(
            np.concatenate([at + own.time_s for at, _, own in placed]),
            np.concatenate([first + own.number for _, first, own in placed]),
            tuple(Loss(at + start_s, at + end_s) for at, _, own in placed for start_s, end_s in own.losses),
            tuple(at + time_s for at, _, own in placed for time_s in own.restarts_s),
            any(part.timeline.is_stopped for part in parts),
        )
        self.size = parts[0].size

    def pictures(self, positions: Sequence[int], size: Size) -> Iterator[np.ndarray]:
        """Yield the pictures at rising `positions` of the joined timeline, as (height, width, 3) uint8."""
        for part, start, stop in zip(self._parts, self._starts, self._starts[1:], strict=False):
            if own := [int(position - start) for position in positions if start <= position < stop]:
                yield from part.pictures(own, size, shape=self.size)


class OneEye:
    """Reads the left or the right half of a side-by-side stereo recording."""

    def __init__(self, both: Source, eye: Eye) -> None:
        self._both, self._half = both, ("left", "right").index(eye)
        self.timeline = both.timeline
        width, height = both.size
        # No endoscope's picture is taller than wide, so such a half was squeezed to fit.
        self.size = both.size if width // 2 < height else Size(width // 2, height)

    def pictures(self, positions: Sequence[int], size: Size) -> Iterator[np.ndarray]:
        """Yield one eye's pictures at rising `positions` of the timeline, as (height, width, 3) uint8."""
        for picture in self._both.pictures(positions, Size(2 * size.width, size.height)):
            yield np.ascontiguousarray(np.hsplit(picture, 2)[self._half])
