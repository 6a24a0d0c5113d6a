"""Which packets of a stream become pictures, which of those are lost to damage, and the timeline of the rest.

A picture is predicted from the packets since a keyframe. So damage costs all pictures up to the next one.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from surgtwin.inputs.video.scan import Scan
from surgtwin.inputs.video.source import Loss, Timeline

REORDERING = 16
"""The most pictures by which the order of display departs from that of decoding."""


@dataclass(frozen=True)
class Packets:
    """Relates a stream's packets to its pictures. Packets are known by their indexes in decoding order."""

    scan: Scan
    first: int
    """The packet of the first picture. A recording that starts between keyframes has useless ones before."""
    field_rate: float
    """Fields in a second if the video is interlaced, and otherwise 0."""
    nominal_fps: float
    damaged: frozenset[int] = frozenset()
    """The packets in which the decoder has found damage."""

    def with_damage(self, found: Iterable[int]) -> Self:
        """Return a copy that knows of these damaged packets. One that is lost with an earlier adds none."""
        causes: list[int] = []
        for index in sorted(found):
            if not causes or causes[-1] < self.start[index]:
                causes.append(index)
        return replace(self, damaged=self.damaged.union(causes)) if causes else self

    @cached_property
    def keyframes(self) -> np.ndarray:
        """Return the packets that decoding can start at."""
        return np.flatnonzero(self.scan.is_keyframe & ~self.scan.is_broken)

    @cached_property
    def pts(self) -> np.ndarray:
        """Return each packet's time. If their order is unknown, the nth stands for the nth picture shown."""
        pts = self.scan.pts.copy()
        if not self.scan.has_order:
            pts[self._is_shown] = np.sort(pts[self._is_shown])
        return pts

    @cached_property
    def start(self) -> np.ndarray:
        """Return, for each packet, where decoding must start to give its picture.

        A picture that follows a keyframe but is shown before it needs the keyframe before that.
        """
        indexes = np.arange(len(self.pts))
        order = self.pts if self.scan.has_order else indexes
        return np.minimum(
            np.r_[0, self.keyframes][np.searchsorted(order[self.keyframes], order, "right")], indexes
        )

    @cached_property
    def is_second_field(self) -> np.ndarray:
        """Return which packets complete an interlaced picture. AVCHD stores each field apart."""
        is_field = np.abs(self.scan.duration * float(self.scan.tick) * self.field_rate - 1) < 0.25
        before = np.cumsum(is_field) - is_field
        # An odd number may have been lost, so the count starts again at the next keyframe.
        anew = np.zeros(len(before) + 1, bool)
        anew[np.r_[self.keyframes, -1][np.searchsorted(self.keyframes, self._faults, "right")]] = True
        return is_field & ((before - np.maximum.accumulate(before * anew[:-1])) % 2 == 1)

    @cached_property
    def is_lost(self) -> np.ndarray:
        """Return which packets are damaged, or are predicted from one that is."""
        indexes = np.arange(len(self.pts))
        if not self.scan.has_order:  # Any picture may be one that is shown before its keyframe.
            group = np.cumsum(self.scan.is_keyframe)
            return np.isin(group, [group[self._faults], group[self._faults] + 1])
        # What went before a join is another recording, and no use for prediction.
        join = np.maximum.accumulate(indexes * self.scan.is_join)
        fault = np.r_[-1, self._faults][np.searchsorted(self._faults, indexes, "right")]
        is_lost = (fault >= self.start) | (join > self.start)
        return is_lost | np.r_[(is_lost & self.is_second_field)[1:], False]

    @cached_property
    def shown(self) -> np.ndarray:
        """Return the packets of all pictures, the lost ones too, in the order of display."""
        indexes = np.flatnonzero(self._is_shown)
        return indexes[np.argsort(self.pts[indexes], kind="stable")]

    @cached_property
    def kept(self) -> np.ndarray:
        """Return the packet of each picture of the timeline."""
        return self.shown[~self.is_lost[self.shown]]

    @cached_property
    def duration_s(self) -> float:
        """Return the time from the first picture to the end of the last, lost or not."""
        time_s = self._time_s(self.shown)
        return time_s[-1] + (np.median(np.diff(time_s)) if len(time_s) > 1 else 1 / self.nominal_fps)

    @property
    def count(self) -> int:
        """Return how many pictures the recording had before any was lost."""
        return int(self._numbers[-1]) + 1

    def timeline(self) -> Timeline:
        """Return the timeline of the pictures that are kept. The lost ones keep their times and numbers."""
        time_s, number = self._time_s(self.kept), self._numbers[~self.is_lost[self.shown]]
        steps, edges_s = np.diff(np.r_[-1, number, self.count]), np.r_[0, time_s, self.duration_s]
        begins_s = edges_s[:-1] + np.r_[0, np.diff(edges_s)[1:] / steps[1:]]
        return Timeline(
            time_s,
            number,
            tuple(map(Loss, begins_s[steps > 1].tolist(), edges_s[1:][steps > 1].tolist())),
            tuple(self._time_s(np.flatnonzero(self.scan.is_restart)).tolist()),
            is_stopped=bool(self.scan.is_open_end[-1] and len(self.pts) - 1 in self._faults),
        )

    @cached_property
    def _faults(self) -> np.ndarray:
        return np.union1d(np.flatnonzero(self.scan.is_broken), np.array(list(self.damaged), int))

    @cached_property
    def _is_shown(self) -> np.ndarray:
        scan = self.scan
        has_begun = scan.pts >= scan.pts[self.first] if scan.has_order else np.cumsum(scan.is_keyframe) > 0
        return ~scan.is_discarded & ~self.is_second_field & has_begun

    @cached_property
    def _numbers(self) -> np.ndarray:
        """Return the number of each picture that is `shown`.

        Beside a fault, packets may have vanished, so there the time says how many pictures went by.
        """
        ranks, steps_s = np.arange(len(self.shown)), np.diff(self._time_s(self.shown))
        if self.scan.lists_all or not len(self._faults) or not steps_s.any():
            return ranks
        steps_s = steps_s[steps_s > 0]
        usual_s = steps_s[np.abs(steps_s / np.quantile(steps_s, 0.5, method="lower") - 1) < 0.5].mean()
        anchors = np.union1d(ranks[~self.is_lost[self.shown]], ranks[[0, -1]])
        packets = self.shown[anchors]
        before, after = (np.searchsorted(self._faults, packets + side * REORDERING) for side in (-1, 1))
        is_beside = (before < after)[1:] | (before < after)[:-1] | (np.diff(anchors) > 1)
        is_beside &= np.diff(np.cumsum(self.scan.is_join)[packets]) == 0
        by_time = np.round(np.diff(self._time_s(packets)) / usual_s).clip(1, 2**31).astype(np.int64)
        ranks[anchors] = np.r_[0, np.cumsum(np.where(is_beside, by_time, np.diff(anchors)))]
        return ranks

    def _time_s(self, packets: np.ndarray) -> np.ndarray:
        ticks = (self.pts[packets] - self.pts[self.shown[0]]).astype(float)
        return ticks * self.scan.tick.numerator / self.scan.tick.denominator
