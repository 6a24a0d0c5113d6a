"""One pass over a file's packets, with no decoding: their times, and the faults that the container shows."""

from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, islice

import av
import av.logging
import numpy as np
from av.container import InputContainer

from surgtwin.inputs.limits import MOST_PICTURES
from surgtwin.inputs.video.container import CUT_OFF, Container, demuxed
from surgtwin.inputs.video.cut_off import TRANSPORT_PACKETS, Ending, ending

CUT_OFF_S = 1.0
"""A file that is this much shorter than it should be has been cut off."""
MPEG = ("mpeg", "mpegts")
"""The demuxers of program and transport streams."""

_COLUMNS = 7
_NO_TIME = -(2**63)
_HALF_MPEG_CLOCK = 2**32
"""MPEG's clock has 33 bits. FFmpeg takes a long step back for an overflow, and so for a longer step on."""
_JUMP_S = 0.5
_PAUSE_S = 10
_MOST_PADDING = 2**14
"""In bytes, after the last packet of a small file."""


@dataclass(frozen=True)
class Scan:
    """Describes the packets of a video stream. The arrays have an entry for each, in decoding order."""

    tick: Fraction
    """The seconds that `pts` and `duration` count in."""
    pts: np.ndarray
    """When each is shown. It counts on where the recorder's clock starts again."""
    duration: np.ndarray
    is_keyframe: np.ndarray
    is_discarded: np.ndarray
    is_broken: np.ndarray
    """Data is missing in it, or right after it."""
    is_restart: np.ndarray
    """The clock starts again with it."""
    is_join: np.ndarray
    """It is the first of another recording that was appended."""
    is_open_end: np.ndarray
    """It is the last of a recording that may have been stopped within it."""
    has_order: bool
    """Whether `pts` gives the order of display. AVI and bare H.264 have times for decoding at most."""
    lists_all: bool
    """Whether the container lists every picture, so that damage cannot make one vanish."""


def scan(file: Container, demuxer: str) -> Scan:
    """Describe a file's packets. Raise InputError if it is a copy that was cut short."""
    with file.open_bytes() as content:
        if (end := ending(content, demuxer)) == Ending.CUT_OFF:
            raise file.error(CUT_OFF)
    tick, (pts, dts, duration, offset, *flags) = _read(file, demuxer)
    is_keyframe, is_discarded, is_flagged = (each.astype(bool) for each in flags)
    is_timed = pts != _NO_TIME
    has_order = is_keyframe.all() or not is_keyframe.any() or (demuxer != "avi" and is_timed.any())
    if not is_timed.any() and file.dicom and file.dicom.fps:
        tick, pts = 1 / Fraction(file.dicom.fps).limit_denominator(1001), np.arange(len(pts))
    elif not (is_timed.all() or (is_timed.any() and is_flagged.any())):
        raise file.error("has pictures without times")
    else:
        pts, is_flagged = _filled(pts), is_flagged | ~is_timed
    dts = _filled(dts) if (dts != _NO_TIME).any() else pts

    pts_step, dts_step = (np.diff(each, prepend=each[0]) for each in (pts, dts))
    if demuxer in MPEG:
        pts_step, dts_step = (np.where(it > _HALF_MPEG_CLOCK, -it, it) for it in (pts_step, dts_step))
    is_restart = (pts_step < 0) & (dts_step * float(tick) < np.where(is_keyframe, 0, -_JUMP_S)) & has_order
    is_broken = is_flagged
    if demuxer == "mpegts":  # FFmpeg's parser puts the flag on the picture before, if there is one.
        is_broken = is_flagged | np.r_[_starts_broken(file), is_flagged[:-1]]
    is_pause = np.r_[False, is_broken[:-1]] & (dts_step * float(tick) > _PAUSE_S)
    is_join = is_keyframe & (is_restart | is_pause)
    is_open_end = np.r_[is_join[1:], end != Ending.WHOLE]
    if demuxer == "mpegts":  # Its packets' counter starts again at a join, which is no loss.
        is_broken &= ~(np.r_[is_join[1:], False] | np.r_[is_join, False, False][2:])
        is_broken[:-1] |= is_join[1:] & (np.diff(offset)[:, None] % TRANSPORT_PACKETS).all(axis=1)
    is_broken[-1] |= end == Ending.STOPPED
    return Scan(
        tick,
        _counted_on(pts, dts, np.flatnonzero(is_restart), is_join),
        duration,
        is_keyframe,
        is_discarded,
        is_broken,
        is_restart,
        is_join,
        is_open_end,
        bool(has_order),
        lists_all=demuxer in ("mov", "avi"),
    )


def _read(file: Container, demuxer: str) -> tuple[Fraction, np.ndarray]:
    """Return the time base, and each packet's pts, dts, duration, offset and three flags."""
    rows, last, read_bytes = array("q"), None, 0
    ends: dict[av.stream.Stream, int] = {}
    # Matroska skips over damage and only logs it. So that the log tells where, nothing is read ahead.
    options = {"probesize": "32"} if demuxer == "matroska" else {}
    with _logged_errors() as errors, file.open(**options) as (container, stream):
        for packet in chain(demuxed(container), [None]):
            if errors:
                if rows and any(source == "matroska,webm" for _, source, _ in errors):
                    rows[-1] = True
                errors.clear()
            if packet is None:
                break
            if packet.stream is stream:
                times = (_NO_TIME if each is None else each for each in (packet.pts, packet.dts))
                flags = packet.is_keyframe, packet.is_discard, packet.is_corrupt
                rows.extend((*times, packet.duration or 0, packet.pos or 0, *flags))
                last = packet
                if len(rows) > _COLUMNS * MOST_PICTURES:
                    raise file.error(f"has more pictures than the limit of {MOST_PICTURES:,}")
            if packet.pts is not None:
                ends[packet.stream] = max(ends.get(packet.stream, 0), packet.pts + (packet.duration or 0))
            read_bytes = max(read_bytes, (packet.pos or 0) + 2 * packet.size)  # Generously, for its headers.
        # A chunk whose header is damaged is skipped, and the later ones would get its time.
        if demuxer == "avi" and not file.follows_index and len(rows) < _COLUMNS * len(stream.index_entries):
            file.follows_index = True
            return _read(file, demuxer)
        if last is None or not stream.time_base:
            raise file.error("holds no pictures with times")
        # Some copying tools make room for the whole file first, so what they have not copied is zeros.
        is_blank = stream.codec_context.name != "rawvideo" and not any(bytes(last))
        if is_blank or _is_short(container, demuxer, ends, read_bytes):
            raise file.error(CUT_OFF)
        return stream.time_base, np.array(rows, np.int64).reshape(-1, _COLUMNS).T


def _is_short(
    container: InputContainer, demuxer: str, ends: dict[av.stream.Stream, int], read_bytes: int
) -> bool:
    """Return whether the packets, which reach to these times and this offset, end long before the file."""
    if demuxer in MPEG:  # It announces no length.
        return (size := container.size or 0) - read_bytes > max(_MOST_PADDING, size // 10)
    # The announced length is that of the longest stream, which may be the sound.
    announced_s = ((container.duration or 0) + min(0, container.start_time or 0)) / av.time_base
    return bool(ends) and all(announced_s - end * (it.time_base or 0) > CUT_OFF_S for it, end in ends.items())


def _starts_broken(file: Container) -> bool:
    with file.open(fflags="+noparse") as (container, stream):
        return any(packet.is_corrupt for packet in islice(demuxed(container, stream), 1))


def _filled(times: np.ndarray) -> np.ndarray:
    """Return the times with the one before in place of each that is missing, or the first that is known."""
    is_known = times != _NO_TIME
    return times[np.maximum.accumulate(np.where(is_known, np.arange(len(times)), is_known.argmax()))]


def _counted_on(pts: np.ndarray, dts: np.ndarray, restarts: np.ndarray, is_join: np.ndarray) -> np.ndarray:
    """Return the times shifted so that, at each restart, the next picture follows the last at once."""
    if not len(restarts):
        return pts
    steps, starts = np.diff(dts), np.r_[0, restarts]
    usual = round(np.median(steps[steps > 0])) if (steps > 0).any() else 1
    latest, earliest = np.maximum.reduceat(pts, starts)[:-1], np.minimum.reduceat(pts, starts)[1:]
    # Between keyframes, pictures from either side of the restart are shown in turns.
    fall = np.where(is_join[restarts], latest - earliest, -steps[restarts - 1])
    return pts + np.r_[0, np.cumsum(fall + usual)].repeat(np.diff(starts, append=len(pts)))


@contextmanager
def _logged_errors() -> Iterator[list[tuple[int, str, str]]]:
    level = av.logging.get_level()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as errors:
            yield errors
    finally:
        av.logging.set_level(level)
