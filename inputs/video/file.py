"""A video file, read through PyAV.

One pass over the packets, with no decoding, gives every picture's time and number. Later passes decode
only what the wanted pictures depend on. Nothing seeks, because few containers seek exactly.
"""

import os
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from itertools import dropwhile
from math import prod
from pathlib import Path
from typing import Any

import av
import av.logging
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorTrc, VideoReformatter

from surgtwin.inputs import InputError
from surgtwin.inputs.limits import MOST_PICTURES, MOST_PIXELS
from surgtwin.inputs.text import shown
from surgtwin.inputs.video.cut_off import is_cut_off
from surgtwin.inputs.video.picture import HDR, Orientation, to_rgb
from surgtwin.inputs.video.source import Size, Timeline, letterbox

# A playlist under a video's name would have FFmpeg read other files, or the network.
_CONTAINERS = "asf,avi,dv,flv,h264,hevc,m4v,matroska,mov,mpeg,mpegts,mpegvideo,mxf,nut,ogg,yuv4mpegpipe"
_COVER = av.stream.Disposition.attached_pic
# Recorders write tags in any encoding. PyAV 18 must be told to bear with that; later ones always do.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
_CUT_OFF_S = 1.0
_CUT_OFF = "is cut off or damaged. Copy it again; or, to use what there is, export it anew"


class VideoFile:
    """Reads one video file. Opening it scans the packets, and raises if it is cut off or unsupported."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open() as (container, stream):
            if is_cut_off(path, container.format.name):
                raise self._error(_CUT_OFF)
            _coded_size(stream).check(path)
            first = next(container.decode(stream), None)
            if first is None or first.pts is None or stream.time_base is None:
                raise self._error("holds no pictures with times")
            self._check_range(first)
            tick, rate = stream.time_base, stream.guessed_rate or 25
            self._orientation = Orientation.of(first)
            self._pixel_shapes = {(first.width, first.height): stream.sample_aspect_ratio}
            self.size = self._upright_size(first)
            self.size.check(path)
            demuxer = container.format.name
            field_rate = 2 * (stream.codec_context.framerate or 0) if first.interlaced_frame else 0
        self._pts, duration, keyframe, discard = self._scan()
        self._keyframes = np.flatnonzero(keyframe)
        # AVI has times for decoding only, so its pictures are known by the order that they come out in.
        self._counted = demuxer == "avi" and keyframe.any() and not keyframe.all()
        self._second_field = _second_fields(duration * float(tick * field_rate))
        # A recording that starts between keyframes begins with packets that never become pictures.
        has_begun = np.cumsum(keyframe) > 0 if self._counted else self._pts >= first.pts
        is_shown = (discard == 0) & ~self._second_field & has_begun
        displayed = np.flatnonzero(is_shown)
        self._packet_of = displayed[np.argsort(self._pts[displayed], kind="stable")]
        ticks = self._pts[self._packet_of] - self._pts[self._packet_of[0]]
        time_s = ticks * tick.numerator / tick.denominator
        self.timeline = Timeline(time_s, np.arange(len(ticks)))
        self.duration_s = time_s[-1] + (np.median(np.diff(time_s)) if len(ticks) > 1 else float(1 / rate))
        if (np.diff(self._pts[self._keyframes]) < 0).any():
            raise self._error("has times that run backwards, as when files are joined end to end")
        if demuxer in ("mpeg", "mpegts") and not self._ends_whole():
            raise self._error(_CUT_OFF)

    def pictures(
        self, positions: Sequence[int], size: Size, shape: Size | None = None
    ) -> Iterator[np.ndarray]:
        """Yield the pictures at rising `positions` of the timeline, as (height, width, 3) uint8 RGB.

        `size` stands for a picture of `shape`, by default the first. Pictures of another shape get black bars
        to match it.
        """
        reformatter, shape = VideoReformatter(), shape or self.size
        with self._open() as (container, stream):
            stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", _threads()
            decoded: Iterator[tuple[int, av.VideoFrame]]
            if self._counted:
                packets = dropwhile(lambda packet: not packet.is_keyframe, container.demux(stream))
                decoded = enumerate(frame for packet in packets for frame in packet.decode())
                names = list(positions)
            else:
                decoded = self._decode(container, stream, self._packet_of[list(positions)])
                names = self._pts[self._packet_of[list(positions)]].tolist()
            for position, wanted in zip(positions, names, strict=True):
                name, frame = next(((n, frame) for n, frame in decoded if n >= wanted), (None, None))
                if frame is None or name != wanted or frame.is_corrupt:
                    raise self._error(f"is damaged at {self.timeline.time_s[position]:.2f} s")
                self._check_range(frame)
                share = np.divide(self._upright_size(frame).within(shape), shape)
                inner = Size(*np.round(share * size).clip(1).astype(int).tolist())
                rgb = to_rgb(frame, self._orientation.turned(inner), reformatter)
                yield letterbox(self._orientation.upright(rgb), size)

    def _ends_whole(self) -> bool:
        """Return whether the last picture decodes without damage.

        A stream that announces no length may still stop in the middle of a picture.
        """
        with self._open() as (container, stream):
            stream.codec_context.thread_count = 1  # Threads would hide the error.
            last = self._decode(container, stream, self._packet_of.max(keepdims=True))
            return not any(frame.is_corrupt for _, frame in last)

    def _upright_size(self, frame: av.VideoFrame) -> Size:
        pixel = self._pixel_shapes.get((frame.width, frame.height)) or Fraction(1)
        return self._orientation.turned(Size(max(1, round(frame.width * pixel)), frame.height))

    def _check_range(self, frame: av.VideoFrame) -> None:
        if frame.color_trc in HDR:
            raise self._error(
                f"is HDR video ({HDR[ColorTrc(frame.color_trc)]}), whose colours the models do not know. "
                "Export it as SDR (BT.709)"
            )

    def _scan(self) -> np.ndarray:
        """Return the packets' time stamps, durations, keyframe and discard flags, if the file is whole."""
        rows = array("q")
        ends: dict[av.stream.Stream, int] = {}
        with self._open() as (container, stream), _logged_errors() as errors:
            for packet in (packet for packet in container.demux() if packet.size):
                if packet.stream is stream:
                    if packet.pts is None or packet.is_corrupt:
                        raise self._error(_CUT_OFF if packet.is_corrupt else "has pictures without times")
                    rows.extend((packet.pts, packet.duration or 0, packet.is_keyframe, packet.is_discard))
                    if len(rows) > 4 * MOST_PICTURES:
                        raise self._error(f"has more pictures than the limit of {MOST_PICTURES:,}")
                if packet.pts is not None:
                    ends[packet.stream] = max(ends.get(packet.stream, 0), packet.pts + (packet.duration or 0))
            # The announced length is that of the longest stream, which may be the sound.
            found_s = max(end * (each.time_base or 0) for each, end in ends.items())
            announced_s = ((container.duration or 0) + min(0, container.start_time or 0)) / av.time_base
            # Matroska skips over damage and only logs it. Every later frame number would be wrong.
            skipped = any(source == container.format.name == "matroska,webm" for _, source, _ in errors)
        if skipped or announced_s - found_s > _CUT_OFF_S:
            raise self._error(_CUT_OFF)
        return np.array(rows, np.int64).reshape(-1, 4).T

    def _decode(
        self, container: InputContainer, stream: av.VideoStream, wanted: np.ndarray
    ) -> Iterator[tuple[int, av.VideoFrame]]:
        """Decode from each `wanted` packet's keyframe up to it. Yields pictures with their time stamps."""
        keep = np.zeros(len(self._pts) + 1, bool)
        keep[wanted] = True
        keep[1:-1] |= keep[:-2] & self._second_field[1:]
        needed = keep.copy()
        before = np.searchsorted(self._pts[self._keyframes], self._pts[wanted], side="right")
        for start, stop in zip(np.r_[0, self._keyframes][before], wanted, strict=True):
            needed[start:stop] = True
        decoder = stream.codec_context
        # Any keyframe of these may bring the parameters, such as a new size, that all later ones rely on.
        has_parameters = decoder.name in ("h264", "hevc")
        for position, packet in enumerate(packet for packet in container.demux(stream) if packet.size):
            if not needed[position] and not (has_parameters and packet.is_keyframe):
                continue
            decoder.skip_frame = "DEFAULT" if keep[position] else "NONREF" if needed[position] else "ALL"
            frames = decoder.decode(packet)
            if needed[position] and not needed[position + 1]:
                frames += decoder.decode(None)
                decoder.flush_buffers()
            self._pixel_shapes.setdefault((decoder.width, decoder.height), decoder.sample_aspect_ratio)
            yield from ((frame.pts, frame) for frame in frames if frame.pts is not None)

    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        try:
            if not self._path.stat().st_size:
                raise self._error("is empty")
            with _container(self._path) as container:
                # Cover art is a video stream too.
                streams = [each for each in container.streams.video if not each.disposition & _COVER]
                if not streams:
                    raise self._error("has no video stream")
                if not (streams := [each for each in streams if each.codec_context is not None]):
                    raise self._error("uses a codec that FFmpeg cannot decode. Export it as H.264")
                stream = max(streams, key=lambda each: prod(_coded_size(each)))
                stream.codec_context.options = {"max_pixels": str(MOST_PIXELS)}
                yield container, stream
        except (av.FFmpegError, OSError) as error:
            raise self._error(f"cannot be read as video: {error.strerror}") from None

    def _error(self, problem: str) -> InputError:
        return InputError(f"{shown(self._path)} {problem}.")


def read_header(path: Path) -> tuple[float, float, Size]:
    """Return the duration in seconds, frame rate and size in a file's header; zeros if it is unreadable."""
    try:
        with _container(path) as container:
            stream = container.streams.video[0]
            duration_s = (container.duration or 0) / av.time_base
            return duration_s, float(stream.guessed_rate or 0), _coded_size(stream)
    except (av.FFmpegError, IndexError, AttributeError):  # A stream of an unknown codec has no size.
        return 0, 0, Size(0, 0)


def _coded_size(stream: av.VideoStream) -> Size:
    return Size(stream.codec_context.width, stream.codec_context.height)


def _threads() -> int:
    """Return how many threads to decode with: a worker's share of the cores, or 0 for all."""
    share = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(share), 16) if share.isdecimal() else 0


def _container(path: Path) -> InputContainer:
    return av.open(
        path,
        container_options={"format_whitelist": _CONTAINERS},
        options={"max_pixels": str(MOST_PIXELS)},
        **_ANY_TAGS,
    )


def _second_fields(fields: np.ndarray) -> np.ndarray:
    """Return which packets complete an interlaced picture, given how many `fields` each lasts.

    AVCHD stores each field apart.
    """
    is_field = np.abs(fields - 1) < 0.25
    return is_field & (np.cumsum(is_field) % 2 == 0)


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
