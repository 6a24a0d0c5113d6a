"""A video file, read through PyAV.

One pass over the packets, with no decoding, gives every picture's time and number. Later passes decode
only what the wanted pictures depend on. Nothing seeks, because few containers seek exactly.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import av
import av.logging
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Interpolation, VideoReformatter

from surgtwin.inputs import InputError
from surgtwin.inputs.recording import Size, Timeline
from surgtwin.inputs.text import shown

# The same bytes give the same pixels on every processor.
_SCALING = (
    Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.BITEXACT | Interpolation.FULL_CHR_H_INT
)
_CUT_OFF_S = 1.0


class VideoFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open() as (container, stream):
            first = next(container.decode(stream), None)
            if first is None or first.pts is None or stream.time_base is None:
                raise self._error("holds no pictures with times")
            tick = stream.time_base
            self._turns = round(first.rotation / 90) % 4
            size = Size(round(first.width * (stream.sample_aspect_ratio or 1)), first.height)
            self.size = Size(*size[::-1]) if self._turns % 2 else size
            # AVI has times for decoding only, so its pictures are known by the order that they come out in.
            self._counted = container.format.name == "avi"
        self._pts, keyframe, discard = self._scan()
        self._keyframes = np.flatnonzero(keyframe)
        # A recording that starts between keyframes begins with packets that never become pictures.
        displayed = np.flatnonzero((discard == 0) & (self._counted | (self._pts >= first.pts)))
        self._packet_of = displayed[np.argsort(self._pts[displayed], kind="stable")]
        ticks = self._pts[self._packet_of] - self._pts[self._packet_of[0]]
        self.timeline = Timeline(ticks * tick.numerator / tick.denominator, np.arange(len(ticks)))
        if (np.diff(self._pts[self._keyframes]) < 0).any():
            raise self._error("has times that run backwards, as when files are joined end to end")

    def pictures(self, positions: Sequence[int], size: Size) -> Iterator[np.ndarray]:
        width, height = size[::-1] if self._turns % 2 else size
        reformatter = VideoReformatter()
        with self._open() as (container, stream):
            stream.thread_type = "AUTO"
            decoded: Iterator[tuple[int, av.VideoFrame]]
            if self._counted:
                decoded = enumerate(container.decode(stream))
                names = list(positions)
            else:
                decoded = self._decode(container, stream, self._packet_of[list(positions)])
                names = self._pts[self._packet_of[list(positions)]].tolist()
            for position, wanted in zip(positions, names, strict=True):
                name, frame = next(((n, frame) for n, frame in decoded if n >= wanted), (None, None))
                if frame is None or name != wanted or frame.is_corrupt:
                    raise self._error(f"is damaged at {self.timeline.time_s[position]:.2f} s")
                rgb = reformatter.reformat(frame, width, height, "rgb24", interpolation=_SCALING).to_ndarray()
                yield np.ascontiguousarray(np.rot90(rgb, self._turns))

    def _scan(self) -> np.ndarray:
        """The time stamps, keyframe flags and discard flags of the video's packets, if the file is whole."""
        rows = []
        ends: dict[av.stream.Stream, int] = {}
        with self._open() as (container, stream), _logged_errors() as errors:
            for packet in (packet for packet in container.demux() if packet.size):
                if packet.stream is stream:
                    if packet.pts is None or packet.is_corrupt:
                        raise self._error(
                            "is cut off or damaged" if packet.is_corrupt else "has pictures without times"
                        )
                    rows.append((packet.pts, packet.is_keyframe, packet.is_discard))
                if packet.pts is not None:
                    ends[packet.stream] = max(ends.get(packet.stream, 0), packet.pts + (packet.duration or 0))
            # The announced length is that of the longest stream, which may be the sound.
            found_s = max(end * (each.time_base or 0) for each, end in ends.items())
            announced_s = ((container.duration or 0) + min(0, container.start_time or 0)) / av.time_base
            # Matroska skips over damage and only logs it. Every later frame number would be wrong.
            skipped = any(source == container.format.name == "matroska,webm" for _, source, _ in errors)
        if skipped or announced_s - found_s > _CUT_OFF_S:
            raise self._error("is cut off or damaged")
        return np.array(rows, np.int64).T

    def _decode(
        self, container: InputContainer, stream: av.VideoStream, wanted: np.ndarray
    ) -> Iterator[tuple[int, av.VideoFrame]]:
        """Decode from each `wanted` packet's keyframe up to it. Yields pictures with their time stamps."""
        needed = np.zeros(len(self._pts) + 1, bool)
        before = np.searchsorted(self._pts[self._keyframes], self._pts[wanted], side="right")
        for start, stop in zip(np.r_[0, self._keyframes][before], wanted + 1, strict=True):
            needed[start:stop] = True
        decoder, keep = stream.codec_context, set(wanted.tolist())
        for position, packet in enumerate(_packets(container, stream)):
            if not needed[position]:
                continue
            decoder.skip_frame = "DEFAULT" if position in keep else "NONREF"
            frames = decoder.decode(packet)
            if not needed[position + 1]:
                frames += decoder.decode(None)
                decoder.flush_buffers()
            yield from ((frame.pts, frame) for frame in frames if frame.pts is not None)

    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        try:
            with av.open(self._path, metadata_errors="replace") as container:
                if (stream := container.streams.best("video")) is None:
                    raise self._error("has no video stream")
                yield container, container.streams.video[container.streams.video.index(stream)]
        except av.FFmpegError as error:
            raise self._error(f"cannot be read as video: {error.strerror}") from None

    def _error(self, problem: str) -> InputError:
        return InputError(f"{shown(self._path)} {problem}.")


def announced(path: Path) -> tuple[float, float, Size]:
    """The duration, frame rate and size that a file's header gives; zeros if it cannot be read."""
    try:
        with av.open(path, metadata_errors="replace") as container:
            stream = container.streams.video[0]
            duration_s = (container.duration or 0) / av.time_base
            return duration_s, float(stream.guessed_rate or 0), Size(stream.width, stream.height)
    except (av.FFmpegError, IndexError):
        return 0, 0, Size(0, 0)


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


def _packets(container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    return (packet for packet in container.demux(stream) if packet.size)
