"""Finds the video stream inside a DICOM file, without reading or copying it.

The stream is a whole MP4 or MPEG file, cut into fragments at arbitrary places (PS3.5, 8.2.5 to 8.2.11 and
A.4). The other tags name the patient. Only the frame rate and the number of frames leave this module, and
nothing that pydicom says does, because its warnings, logs and errors quote what it read.
"""

import io
import logging
import math
import threading
import warnings
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from pydicom.encaps import parse_fragments
from pydicom.filereader import read_dataset

from surgtwin.inputs.limits import LEAST_FPS, MOST_BYTES, MOST_FPS

_CINE_RATE, _FRAME_TIME, _NUMBER_OF_FRAMES, _PIXEL_DATA = 0x00180040, 0x00181063, 0x00280008, 0x7FE00010
_PREAMBLE, _ELEMENT_HEADER, _ITEM_HEADER = 132, 12, 8
"""In bytes."""
_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0"
_MOST_ELEMENTS, _MOST_FRAGMENTS = 50_000, 1_000_000
_ONE_AT_A_TIME = threading.Lock()


class DicomVideo(NamedTuple):
    """Says where a DICOM file's stream lies, and what its header announces. Unknown figures are 0."""

    fragments: Sequence[range]
    """Of the file's bytes."""
    fps: float
    duration_s: float


def find_video(path: Path) -> DicomVideo | None:
    """Return where the stream of a DICOM video lies, or None if the file is cut off or malformed."""
    # Whatever pydicom raises is dropped here, so that no later error is chained to it.
    with path.open("rb") as file, _silenced(), suppress(Exception):
        return _parse(file)
    return None


def _parse(file: BinaryIO) -> DicomVideo | None:
    file.seek(_PREAMBLE)
    header = read_dataset(
        cast(BinaryIO, _Rationed(file, _MOST_ELEMENTS)),
        is_implicit_VR=False,
        is_little_endian=True,
        stop_when=lambda tag, *_: tag == _PIXEL_DATA,
        specific_tags=[_CINE_RATE, _FRAME_TIME, _NUMBER_OF_FRAMES],
    )
    file.seek(_ELEMENT_HEADER, io.SEEK_CUR)
    _, (_offset_table, *items) = parse_fragments(cast(BinaryIO, _Rationed(file, _MOST_FRAGMENTS)))
    file.seek(items[-1])
    end = items[-1] + _ITEM_HEADER + int.from_bytes(file.read(_ITEM_HEADER)[4:], "little")
    file.seek(end)
    if file.read(4) != _END_OF_FRAGMENTS:
        return None

    def number(tag: int) -> float:
        with suppress(KeyError, TypeError, ValueError):
            return float(header[tag].value) if 0 < float(header[tag].value) < math.inf else 0
        return 0

    fps = 1000 / frame_ms if (frame_ms := number(_FRAME_TIME)) else number(_CINE_RATE)
    fps = fps if LEAST_FPS <= fps <= MOST_FPS else 0
    fragments = [range(start + _ITEM_HEADER, stop) for start, stop in pairwise([*items, end])]
    return DicomVideo(fragments, fps, fps and number(_NUMBER_OF_FRAMES) / fps)


class FragmentReader:
    """Reads fragments of an open file as if they were one file."""

    def __init__(self, file: BinaryIO, fragments: Sequence[range]) -> None:
        self._file, self._fragments, self._position = file, fragments, 0
        self._starts = [0, *accumulate(map(len, fragments))]

    def read(self, count: int) -> bytes:
        pieces = []
        while count > 0 and self._position < self._starts[-1]:
            which = bisect_right(self._starts, self._position) - 1
            span = self._fragments[which][self._position - self._starts[which] :][:count]
            self._file.seek(span.start)
            pieces.append(self._file.read(len(span)))
            self._position, count = self._position + len(span), count - len(span)
        return b"".join(pieces)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, (0, self._position, self._starts[-1])[whence] + offset)
        return self._position

    def tell(self) -> int:
        return self._position


class _Rationed:
    """Lets pydicom skip through a file freely, but read only so much: a damaged length may say gigabytes."""

    def __init__(self, file: BinaryIO, parts: int) -> None:
        self._file, self._bytes = file, MOST_BYTES
        self._reads = 2 * parts  # Each has a header and a value, or a tag and a length.
        self.seek, self.tell = file.seek, file.tell

    def read(self, count: int) -> bytes:
        self._reads, self._bytes = self._reads - 1, self._bytes - count
        if min(self._reads, self._bytes, count) < 0:
            raise MemoryError
        return self._file.read(count)


@contextmanager
def _silenced() -> Iterator[None]:
    logger = logging.getLogger("pydicom")
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
        was_disabled, logger.disabled = logger.disabled, True
        try:
            yield
        finally:
            logger.disabled = was_disabled
