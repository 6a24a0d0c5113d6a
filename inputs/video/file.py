"""A video file, read through PyAV.

One pass over the packets gives every picture's time and number. Later passes decode the wanted pictures.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorTrc, VideoReformatter

from surgtwin.inputs import InputError
from surgtwin.inputs.text import shown
from surgtwin.inputs.video.container import CUT_OFF, Container, coded_size
from surgtwin.inputs.video.decoding import Decoder
from surgtwin.inputs.video.first_picture import FirstPicture, read_first_picture
from surgtwin.inputs.video.packets import Packets
from surgtwin.inputs.video.picture import HDR, Orientation, to_rgb
from surgtwin.inputs.video.scan import CUT_OFF_S, MPEG, scan
from surgtwin.inputs.video.source import DamagedPicture, Size, letterbox

_SMALL_SHARE, _SMALL_LOSS_S = 0.1, 30
"""A loss is small if it is within either."""


class VideoFile:
    """Reads one video file. Opening it scans the packets, and raises if it is cut off or unsupported.

    Its timeline leaves out the pictures that are lost to a fault in the container, or to `damaged` packets.
    """

    def __init__(self, path: Path, damaged: Collection[int] = ()) -> None:
        self._file = Container(path)
        first = read_first_picture(self._file)
        self._check_range(first.frame)
        self._decoder, self._orientation = Decoder(self._file, first), Orientation.of(first.frame)
        self.size = self._upright_size(first.frame)
        self.size.check(path)
        self._packets = packets = self._find_packets(first, damaged)
        if not len(packets.kept):
            raise self._file.error(CUT_OFF)
        self.timeline, self.duration_s, self.count = packets.timeline(), packets.duration_s, packets.count
        self._check_length()

    def pictures(
        self, positions: Sequence[int], size: Size, shape: Size | None = None
    ) -> Iterator[np.ndarray]:
        """Yield the pictures at rising `positions` of the timeline, as (height, width, 3) uint8 RGB.

        `size` stands for a picture of `shape`, by default the first. Pictures of another shape get black bars
        to match it. Raise DamagedPicture at damage that the timeline does not know of.
        """
        reformatter, shape = VideoReformatter(), shape or self.size
        frames = self._decoder.frames(self._packets, self._packets.kept[list(positions)])
        for position in positions:
            if (frame := next(frames, None)) is None:
                time_s = self.timeline.time_s[position]
                raise DamagedPicture(f"{shown(self._file.path)} is damaged at or soon after {time_s:.1f} s.")
            self._check_range(frame)
            share = np.divide(self._upright_size(frame).within(shape), shape)
            inner = Size(*np.round(share * size).clip(1).astype(int).tolist())
            try:
                rgb = to_rgb(frame, self._orientation.turned(inner), reformatter)
            except av.FFmpegError as error:
                raise self._file.error(f"has pictures that cannot be converted: {error.strerror}") from None
            yield letterbox(self._orientation.upright(rgb), size)

    def find_damage(self) -> list[int]:
        """Decode every picture, and return the packets to open the file with as `damaged`."""
        found = self._decoder.find_damage(self._packets, self._packets.kept)
        return sorted(self._packets.with_damage(found).damaged)

    def check_followed_by(self, other: "VideoFile") -> None:
        """Raise if this part stops within a picture, and the next part's clock shows that more is missing."""
        if self.timeline.is_stopped and other._clock_s - self._clock_s - self.duration_s > CUT_OFF_S:
            raise self._file.error(CUT_OFF)

    @property
    def _clock_s(self) -> float:
        return float(int(self._packets.pts[self._packets.shown[0]]) * self._packets.scan.tick)

    def _find_packets(self, first: FirstPicture, damaged: Collection[int]) -> Packets:
        found = scan(self._file, first.demuxer)
        # If the first picture is damaged, time still counts from it. But a stream may start at any packet.
        begin = int(found.is_keyframe.argmax()) if first.demuxer in MPEG else 0
        failed = [each for each in first.failed if begin <= each < first.packet]
        origin = begin if failed or found.is_broken[begin : first.packet].any() else first.packet
        if max([first.packet, *damaged]) >= len(found.pts):
            raise self._file.error(CUT_OFF)
        packets = Packets(found, origin, first.field_rate, first.nominal_fps, frozenset(damaged))
        if found.has_order and (np.diff(found.pts[packets.keyframes]) < 0).any():
            raise self._file.error("has times that run backwards. Export it anew")
        packets = packets.with_damage(failed)
        if not found.has_order:  # Its last picture could be reached only by decoding all.
            return packets
        ends = np.flatnonzero(found.is_open_end)
        last = np.intersect1d(ends - packets.is_second_field[ends], packets.kept)
        return packets.with_damage(self._decoder.find_unfinished(packets, last))

    def _check_length(self) -> None:
        lost_s = sum(end_s - start_s for start_s, end_s in self.timeline.losses)
        if lost_s > max(_SMALL_LOSS_S, _SMALL_SHARE * self.duration_s):
            raise self._file.error(
                f"is badly damaged: {lost_s:,.0f} s of {self.duration_s:,.0f} s are lost. Copy it again; or, "
                "to use what there is, export it anew"
            )
        # An archive's figures may be rough, and the stream's own come first.
        announced_s = self._file.dicom.duration_s if self._file.dicom else 0
        if (1 - _SMALL_SHARE) * announced_s - self.duration_s > CUT_OFF_S:
            raise self._file.error("is cut off: it is shorter than its DICOM header says. Export it again")

    def _upright_size(self, frame: av.VideoFrame) -> Size:
        pixel = self._decoder.pixel_shapes.get((frame.width, frame.height)) or Fraction(1)
        return self._orientation.turned(Size(max(1, round(frame.width * pixel)), frame.height))

    def _check_range(self, frame: av.VideoFrame) -> None:
        if frame.color_trc in HDR:
            raise self._file.error(
                f"is HDR video ({HDR[ColorTrc(frame.color_trc)]}), whose colours the models do not know. "
                "Export it as SDR (BT.709)"
            )


def read_header(path: Path) -> tuple[float, float, Size]:
    """Return the duration in seconds, frame rate and size in a file's header; zeros if it is unreadable."""
    with suppress(InputError), (file := Container(path)).open() as (container, stream):
        duration_s = (container.duration or 0) / av.time_base or (file.dicom.duration_s if file.dicom else 0)
        return duration_s, float(stream.guessed_rate or 0), coded_size(stream)
    return 0, 0, Size(0, 0)
