"""Works along the frames of a video: windows, runs and blocks. Spacings are in seconds, at any rate."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

import numpy as np

from surgtwin.inputs.video.source import GAP

# Sampled times wander by up to a source frame, which must not cost a window its oldest entry.
_JITTER_S = 0.1
AWAY_S, STAYS_S = 10, 2


def look_back(
    time_s: np.ndarray, targets: np.ndarray, length: int, step_s: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows nearest to `length` times `step_s` apart that end at each target, oldest first.

    Also returns which of those times lie within the video. The others repeat the earliest one that does,
    as Surgformer's clips do. Both are (targets, length), and no row lies after its target.
    """
    now = time_s[targets, None]
    steps = np.arange(length)[::-1]
    available = np.floor((now - time_s[0] + min(_JITTER_S, step_s / 2)) / step_s)
    wanted = now - np.minimum(steps, available) * step_s
    after = np.searchsorted(time_s, wanted)
    before = (after - 1).clip(0)
    return np.where(wanted - time_s[before] < time_s[after] - wanted, before, after), steps <= available


def usual_step_s(time_s: np.ndarray) -> float | None:
    """Return the time from one frame to the next, apart from gaps; or None if there is only one frame."""
    steps = np.diff(time_s)
    return float(f"{steps[steps < GAP * np.median(steps)].mean():.2g}") if len(steps) else None


def lasts_s(time_s: np.ndarray) -> np.ndarray:
    """Return how long each frame lasts: until the next, or one usual step at the end and before a gap."""
    step_s, until_next = usual_step_s(time_s) or 1.0, np.diff(time_s, append=np.inf)
    return np.where(until_next < GAP * step_s, until_next, step_s)


def runs(flags: np.ndarray) -> list[list[int]]:
    """Return the start and the exclusive stop of each run of true values."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()


class Spells:
    """Finds the spells in which a flag holds. No frame's values depend on a later frame.

    A spell goes on over breaks of up to `break_s`. It counts from `STAYS_S` on, and until then is a glimpse.
    """

    def __init__(self, flags: np.ndarray, time_s: np.ndarray, break_s: float = AWAY_S) -> None:
        rows = np.arange(len(flags))
        self.flags, self.time_s = flags, time_s
        self.last = np.maximum.accumulate(np.where(flags, rows, -1))
        """For each frame, the latest row with the flag, or −1."""
        self.away_s = np.where(self.last < 0, np.inf, time_s - time_s[self.last])
        before = np.r_[-1, self.last[:-1]]
        begins = (before < 0) | ((rows - before > 1) & (time_s - time_s[before] > break_s + _JITTER_S))
        self.began = np.maximum.accumulate(np.where(flags & begins, rows, -1))
        """The first row of the latest spell."""
        self.age_s = time_s - time_s[self.began]
        self.counted = np.maximum.accumulate(np.where(flags & (self.age_s >= STAYS_S - _JITTER_S), rows, -1))
        """The latest row with the flag that was more than a glimpse, or −1."""

    def spans(self) -> list[tuple[int, int]]:
        """Return the start and the exclusive stop of each spell that counts."""
        rows = np.unique(self.counted[self.counted >= 0])
        return list(dict(zip(self.began[rows].tolist(), (rows + 1).tolist(), strict=True)).items())


def segments(phases: np.ndarray) -> np.ndarray:
    """Return the row where each run of one phase starts, followed by the number of rows."""
    return np.r_[0, np.flatnonzero(np.diff(phases)) + 1, len(phases)]


def spans(start: int, stop: int, length: int) -> Iterator[range]:
    """Yield the ranges of `length` rows from `start` to `stop`. The last may be shorter."""
    return (range(first, min(first + length, stop)) for first in range(start, stop, length))


def stack(rows: Iterable[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Stack a mapping for each row into one array for each name, with the rows first."""
    listed = list(rows)
    return {name: np.stack([row[name] for row in listed]) for name in listed[0]}


def stacked_blocks(rows: Iterable[Mapping[str, np.ndarray]], length: int) -> Iterator[dict[str, np.ndarray]]:
    """Yield the rows stacked, `length` at a time. No row is asked for before its block is."""
    rest = iter(rows)
    return map(stack, iter(lambda: list(islice(rest, length)), []))


def clock(time_s: float) -> str:
    """Return a time as `m:ss`, or from one hour on as `h:mm:ss`."""
    minutes, seconds = divmod(int(time_s + 0.01), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"
