"""Decodes only the packets that the wanted pictures depend on, and notices what the decoder finds damaged.

Nothing seeks, because few containers seek exactly.
"""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from zlib import crc32

import av
import numpy as np

from surgtwin.inputs.video.container import Container, demuxed, packets_of
from surgtwin.inputs.video.first_picture import FirstPicture
from surgtwin.inputs.video.packets import REORDERING, Packets
from surgtwin.inputs.video.scan import MPEG

Decoded = tuple[int, av.VideoFrame | None]
"""A packet's index, and its picture; or None if the decoder reports damage."""

_STRICT = {"err_detect": "explode"}
"""Has the decoder raise at a fault that it would otherwise cover up."""
_FILLER = bytes(range(1, 256))


class Decoder:
    """Decodes the pictures of one file. It keeps nothing of FFmpeg's, so it can be sent to a worker."""

    def __init__(self, file: Container, first: FirstPicture) -> None:
        self._file, self._demuxer, self._codec = file, first.demuxer, first.codec
        self.pixel_shapes = {(first.frame.width, first.frame.height): first.pixel_shape}
        """For each size of picture met so far."""
        # These two mark no picture as damaged.
        self._must_be_strict = self._codec == "mjpeg" or (self._codec == "hevc" and self._passes_strictly())
        # With several threads, H.264 may hand a picture on before it is marked as damaged.
        self._tries_strict = self._codec == "h264"

    def frames(self, packets: Packets, wanted: np.ndarray) -> Iterator[av.VideoFrame]:
        """Yield the pictures of the `wanted` packets, in the order of display. Damage ends that early."""
        done, threads = 0, _threads() if packets.scan.has_order or not packets.is_lost.any() else 1
        if self._tries_strict and threads != 1:
            for frame in _intact(self._decode(packets, wanted, threads, is_strict=True), packets, wanted):
                yield frame
                done += 1
            if done == len(wanted) or self.find_damage(packets, wanted[done:][: 2 * REORDERING]):
                return
            self._tries_strict = False  # It stumbles over something harmless, as open GOPs can make it.
        rest = wanted[done:]
        yield from _intact(self._decode(packets, rest, threads, self._must_be_strict), packets, rest)

    def find_damage(self, packets: Packets, wanted: np.ndarray) -> set[int]:
        """Return the damaged packets among the `wanted` ones and all that those are predicted from."""
        damaged, is_missing = set(), np.zeros(len(packets.pts), bool)
        is_missing[wanted] = True
        for index, frame in self._decode(packets, wanted, 1, self._must_be_strict):
            is_missing[index] = False
            if frame is None:
                damaged.add(index)
        if self._codec == "hevc":  # It notices damage at a packet's start, and seldom in the end before that.
            damaged |= {index - 1 for index in damaged if index}
        return damaged.union(np.flatnonzero(is_missing).tolist())

    def find_unfinished(self, packets: Packets, last: np.ndarray) -> set[int]:
        """Return the damaged packets among the `last` ones of recordings that may have been stopped."""
        if not len(last) or self._codec != "hevc" or self._demuxer not in MPEG:
            return self.find_damage(packets, last)

        # HEVC decodes half a picture without a word. But only a whole one ignores what is appended to it.
        def checksums(suffix: bytes) -> dict[int, int]:
            decoded = self._decode_packets(packets, last, _threads(), False, suffix)
            return {
                at: crc32(frame.to_ndarray(format="gray").tobytes())
                for at, frame in decoded
                if frame and at in last
            }

        plain, longer = checksums(b""), checksums(_FILLER)
        return {index for index in last.tolist() if plain.get(index, -1) != longer.get(index)}

    def _decode(
        self, packets: Packets, wanted: np.ndarray, threads: int, is_strict: bool
    ) -> Iterator[Decoded]:
        """Yield what comes of decoding up to each `wanted` packet. Only one thread places damage exactly."""
        if len(wanted):
            decoded = self._decode_packets(packets, wanted, threads, is_strict)
            yield from decoded if packets.scan.has_order else _counted(decoded, packets)

    def _decode_packets(
        self, packets: Packets, wanted: np.ndarray, threads: int, is_strict: bool, suffix: bytes = b""
    ) -> Iterator[Decoded]:
        is_kept, is_needed, is_last, matters = _plan(packets, wanted)
        with self._file.open() as (container, stream):
            context = stream.codec_context
            context.thread_type, context.thread_count = "AUTO", threads
            context.options |= _STRICT if is_strict else {}
            # Any keyframe of these may bring the parameters, such as a new size, that all later ones rely on.
            has_parameters = context.name in ("h264", "hevc")
            if context.name == "hevc" and packets.scan.has_order:  # No later picture needs the others.
                is_needed = matters
            for index, packet in islice(packets_of(container, stream), np.flatnonzero(is_needed)[-1] + 1):
                if is_needed[index]:
                    context.skip_frame = "DEFAULT" if is_kept[index] else "NONREF"
                elif has_parameters and packet.is_keyframe and not packets.is_lost[index]:
                    context.skip_frame = "ALL"
                else:
                    continue
                if suffix and is_kept[index]:
                    packet = av.Packet(bytes(packet) + suffix)
                    packet.pts = index
                for each in (packet, None) if is_last[index] else (packet,):
                    try:
                        frames = context.decode(each)
                    except av.FFmpegError:
                        yield from [(index, None)] * bool(matters[index] or threads != 1)
                        continue
                    self.pixel_shapes.setdefault((context.width, context.height), context.sample_aspect_ratio)
                    for own, frame in ((frame.pts, frame) for frame in frames if frame.pts is not None):
                        yield own, None if frame.is_corrupt and matters[own] else frame
                if is_last[index]:
                    context.flush_buffers()

    def _passes_strictly(self) -> bool:
        """Return whether a strict decoder takes any of the first keyframes.

        Some recorders write faulty notes beside every picture, which would make all seem damaged.
        """
        with self._file.open() as (container, stream):
            stream.codec_context.options |= _STRICT
            stream.codec_context.thread_count = 1
            for packet in islice((each for each in demuxed(container, stream) if each.is_keyframe), 3):
                with suppress(av.FFmpegError):
                    packet.decode()
                    return True
        return False


def _plan(packets: Packets, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return which packets must give a picture, are decoded, end a run of those, and must be undamaged."""
    indexes = np.arange(len(packets.pts))
    if not packets.scan.has_order:
        is_needed = (indexes >= packets.shown[0]) & (indexes <= wanted.max() + 2 * REORDERING)
        return is_needed, is_needed, is_needed & ~np.r_[is_needed[1:], False], is_needed & ~packets.is_lost
    is_kept = np.zeros(len(indexes), bool)
    is_kept[wanted] = True
    is_kept[1:] |= is_kept[:-1] & packets.is_second_field[1:]
    is_needed = is_kept.copy()
    for start, stop in zip(packets.start[wanted], wanted, strict=True):
        is_needed[start:stop] = True
    is_last = is_needed & ~np.r_[(is_needed & ~packets.scan.is_join)[1:], False]
    # A run's first keyframe may be followed by pictures that are shown before it, and cannot be decoded.
    run_start = np.maximum.accumulate(indexes * np.r_[True, (is_last | ~is_needed)[:-1]])
    is_decodable = (packets.start >= run_start) & (packets.pts >= packets.pts[run_start])
    return is_kept, is_needed, is_last, is_kept | (is_needed & is_decodable)


def _counted(decoded: Iterator[Decoded], packets: Packets) -> Iterator[Decoded]:
    """Yield each picture with the packet that stands for it, which is known only by counting."""
    rank, first_ranks = -1, np.searchsorted(packets.shown, packets.start)
    for index, frame in decoded:
        rank = max(rank + 1, first_ranks[index])  # A picture that failed shifts none after the next keyframe.
        if frame is None:
            yield index, None
        elif rank < len(packets.shown):
            yield int(packets.shown[rank]), frame


def _intact(decoded: Iterator[Decoded], packets: Packets, wanted: np.ndarray) -> Iterator[av.VideoFrame]:
    """Yield the wanted pictures in order, and stop at any damage or at one that does not come.

    Each is held back for a while, since it may be predicted from a picture that comes out after it.
    """
    times, held = deque(packets.pts[wanted].tolist()), deque[tuple[int, av.VideoFrame]]()
    for count, (index, frame) in enumerate(decoded):
        if frame is None or (times and packets.pts[index] > times[0]):
            return
        if times and packets.pts[index] == times[0]:
            times.popleft()
            held.append((count, frame))
        if held and held[0][0] + REORDERING <= count:
            yield held.popleft()[1]
    yield from (frame for _, frame in held)


def _threads() -> int:
    """Return how many threads to decode with: a worker's share of the cores, or 0 for all."""
    share = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(share), 16) if share.isdecimal() else 0
