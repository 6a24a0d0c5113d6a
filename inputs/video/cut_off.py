"""Whether a file ends where its container says that it does.

FFmpeg plays what there is of a file without a word, and the operation would just seem shorter.
"""

import io
import uuid
from collections.abc import Callable
from enum import Enum, auto
from typing import BinaryIO

TRANSPORT_PACKETS = (188, 192, 204)
"""The lengths that they can have: plain, with a time before, and with a checksum after."""

_WINDOW = 2**18
_ASF_FILE_PROPERTIES = uuid.UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_START_CODE = b"\0\0\1"
_PACK, _END = b"\xba", b"\xb9"


class Ending(Enum):
    """Says how a file ends."""

    WHOLE = auto()
    """At the length that it announces. Formats with no check count as whole."""
    CUT_OFF = auto()
    """Before the length that it announces."""
    OPEN = auto()
    """It announces no length, so only its last picture can tell whether it was stopped."""
    STOPPED = auto()
    """It announces no length, and ends within a packet or was never closed."""


def ending(file: BinaryIO, demuxer: str) -> Ending:
    """Return how a file ends, given the name of FFmpeg's demuxer for it."""
    if demuxer in ("h264", "hevc", "mpegvideo"):
        return Ending.OPEN
    return check(file, file.seek(0, io.SEEK_END)) if (check := _CHECKS.get(demuxer)) else Ending.WHOLE


def _read(file: BinaryIO, at: int, count: int) -> bytes:
    file.seek(max(0, at))
    return file.read(count)


def _announcing(length: int, size: int) -> Ending:
    return Ending.CUT_OFF if length > size else Ending.WHOLE


def _mp4(file: BinaryIO, size: int) -> Ending:
    """A row of boxes, each of which starts with its length. 1 announces a long length, and 0 the last box."""
    at = 0
    while at < size and len(head := _read(file, at, 16)) >= 8 and head[4:8].isalnum():
        short = int.from_bytes(head[:4])
        at += (int.from_bytes(head[8:]) if short == 1 else short) or size - at
    return _announcing(at, size)


def _avi(file: BinaryIO, size: int) -> Ending:
    """A row of RIFF chunks. A recorder that lost its power never filled in the last one's length."""
    at = 0
    while (head := _read(file, at, 8)).startswith(b"RIFF"):
        if (length := int.from_bytes(head[4:], "little")) in (0, 2**32 - 1):
            return Ending.STOPPED
        at += 8 + length
    return _announcing(at, size)


def _matroska(file: BinaryIO, size: int) -> Ending:
    """One segment, whose length has a byte for each leading zero and one more. All ones mean unknown."""
    before, _, rest = _read(file, 0, _WINDOW).partition(_MATROSKA_SEGMENT)
    width = 9 - int.from_bytes(rest[:1]).bit_length()
    unknown = 2 ** (7 * width) - 1
    if (length := int.from_bytes(rest[:width]) & unknown) == unknown:
        return Ending.OPEN
    return _announcing(len(before) + len(_MATROSKA_SEGMENT) + width + length, size)


def _wmv(file: BinaryIO, size: int) -> Ending:
    _, _, properties = _read(file, 0, _WINDOW).partition(_ASF_FILE_PROPERTIES)
    return _announcing(int.from_bytes(properties[24:32], "little"), size)


def _transport_stream(file: BinaryIO, size: int) -> Ending:
    """Packets of one length, each with the byte 0x47 at one place. Counted from the end, they must fit."""
    tail = _read(file, size - 2**12, 2**12)
    fits = any(
        set(tail[-last::-step]) == {0x47}
        for step, last in zip(TRANSPORT_PACKETS, (188, 188, 204), strict=True)
    )
    return Ending.OPEN if fits else Ending.STOPPED


def _program_stream(file: BinaryIO, size: int) -> Ending:
    """Packs, each of a header and of packets that give their length. The last must be whole."""
    tail = _read(file, size - _WINDOW, _WINDOW)
    if (at := tail.rfind(_START_CODE + _PACK)) < 0:
        return Ending.OPEN
    header = tail[at : at + 14].ljust(14, b"\0")
    at += 14 + (header[13] & 7) if header[4] >> 6 == 1 else 12  # MPEG-2, or MPEG-1.
    while tail[at : at + 3] == _START_CODE and tail[at + 3 : at + 4] != _END:
        at += 6 + int.from_bytes(tail[at + 4 : at + 6])
    return Ending.STOPPED if at > len(tail) else Ending.OPEN


_CHECKS: dict[str, Callable[[BinaryIO, int], Ending]] = {
    "mov": _mp4,
    "avi": _avi,
    "matroska": _matroska,
    "asf": _wmv,
    "mpegts": _transport_stream,
    "mpeg": _program_stream,
}
