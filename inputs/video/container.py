"""Opens a video file's bytes and its video stream. The bytes of a DICOM file are those of the video in it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, cast

import av
from av.container import InputContainer

from surgtwin.inputs import InputError
from surgtwin.inputs.limits import MOST_PIXELS
from surgtwin.inputs.text import shown
from surgtwin.inputs.video.file_names import has_dicom_video
from surgtwin.inputs.video.source import Size

if TYPE_CHECKING:
    from surgtwin.inputs.video.dicom import DicomVideo

CUT_OFF = "is cut off or damaged. Copy it again; or, to use what there is, export it anew"

# A playlist under a video's name would have FFmpeg read other files, or the network.
_FORMATS = "asf,avi,dv,flv,h264,hevc,m4v,matroska,mov,mpeg,mpegts,mpegvideo,mxf,nut,ogg,yuv4mpegpipe"
_COVER = av.stream.Disposition.attached_pic
# Recorders write tags in any encoding. PyAV 18 must be told to bear with that; later ones always do.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}


class Container:
    """Opens one video file anew for each pass over it. Whatever goes wrong is raised as InputError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.follows_index = False
        """Whether an AVI file is read by its index, and not chunk by chunk."""

    @cached_property
    def dicom(self) -> "DicomVideo | None":
        """Return where the video lies in the file if that is DICOM, and otherwise None."""
        if not has_dicom_video(self.path):
            return None
        from surgtwin.inputs.video.dicom import find_video  # pydicom is slow to import.

        if not (found := find_video(self.path)):
            raise self.error("is a DICOM video that is cut off or damaged. Export it again")
        return found

    @contextmanager
    def open_bytes(self) -> Iterator[BinaryIO]:
        """Open the video's bytes, to read and seek."""
        with self.path.open("rb") as file:
            if self.dicom:
                from surgtwin.inputs.video.dicom import FragmentReader

                yield cast(BinaryIO, FragmentReader(file, self.dicom.fragments))
            else:
                yield file

    @contextmanager
    def open(self, **options: str) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        """Open the container with these options of FFmpeg's, and yield it with its largest video stream."""
        options |= {"fflags": "+sortdts"} if self.follows_index else {}
        try:
            if not self.path.stat().st_size:
                raise self.error("is empty")
            with (
                self.open_bytes() as file,
                av.open(
                    file if self.dicom else self.path,
                    "r",
                    container_options={"format_whitelist": _FORMATS, **options},
                    options={"max_pixels": str(MOST_PIXELS)},
                    **_ANY_TAGS,
                ) as container,
            ):
                yield container, self._video_stream(container)
        except (av.FFmpegError, OSError) as error:
            raise self.error(f"cannot be read as video: {error.strerror}") from None

    def error(self, problem: str) -> InputError:
        """Return the error that names the file and its problem."""
        return InputError(f"{shown(self.path)} {problem}.")

    def _video_stream(self, container: InputContainer) -> av.VideoStream:
        # Cover art is a video stream too.
        if not (streams := [each for each in container.streams.video if not each.disposition & _COVER]):
            raise self.error("has no video stream")
        if not (streams := [each for each in streams if each.codec_context is not None]):
            raise self.error("uses a codec that FFmpeg cannot decode. Export it as H.264")
        stream = max(streams, key=lambda each: prod(coded_size(each)))
        stream.codec_context.options = {"max_pixels": str(MOST_PIXELS)}
        return stream


def coded_size(stream: av.VideoStream) -> Size:
    """Return the size of a stream's pictures as they are stored."""
    return Size(stream.codec_context.width, stream.codec_context.height)


def demuxed(container: InputContainer, *streams: av.VideoStream) -> Iterator[av.Packet]:
    """Yield the packets that hold data: those of some streams, or by default of all."""
    with suppress(
        IndexError
    ):  # PyAV may raise it after the last, if another stream has turned up on the way.
        yield from (packet for packet in container.demux(*streams) if packet.size)


def packets_of(container: InputContainer, stream: av.VideoStream) -> Iterator[tuple[int, av.Packet]]:
    """Yield a stream's packets with their indexes. A decoded frame has its packet's index as its `pts`."""
    for index, packet in enumerate(demuxed(container, stream)):
        packet.pts = index  # Time stamps can be missing, or recur.
        yield index, packet
