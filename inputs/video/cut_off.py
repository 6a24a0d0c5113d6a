"""Whether a file ends before its container says that it does.

FFmpeg plays what there is of such a file without a word, and the operation would just seem shorter.
"""

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

_WINDOW = 2**18
_ASF_FILE_PROPERTIES = uuid.UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
_START_CODE = b"\0\0\1"
_PACK, _END = b"\xba", b"\xb9"


def is_cut_off(path: Path, demuxer: str) -> bool:
    """Return whether a file is shorter than its container says. Formats with no check give False."""
    if (check := _CHECKS.get(demuxer.partition(",")[0])) is None:
        return False
    with path.open("rb") as file:
        return check(file, path.stat().st_size)


def _read(file: BinaryIO, at: int, count: int) -> bytes:
    file.seek(max(0, at))
    return file.read(count)


def _mp4(file: BinaryIO, size: int) -> bool:
    """A row of boxes, each of which starts with its length. 1 announces a long length, and 0 the last box."""
    at = 0
    while len(head := _read(file, at, 16)) >= 8 and head[4:8].isalnum():
        short = int.from_bytes(head[:4])
        at += (int.from_bytes(head[8:]) if short == 1 else short) or size - at
    return at > size


def _avi(file: BinaryIO, size: int) -> bool:
    """A row of RIFF chunks. A recorder that lost its power never filled in their length."""
    at = 0
    while (head := _read(file, at, 8)).startswith(b"RIFF"):
        at += 8 + (int.from_bytes(head[4:], "little") or size)
    return at > size


def _wmv(file: BinaryIO, size: int) -> bool:
    _, _, properties = _read(file, 0, _WINDOW).partition(_ASF_FILE_PROPERTIES)
    return int.from_bytes(properties[24:32], "little") > size


def _transport_stream(file: BinaryIO, size: int) -> bool:
    """Packets of one length, each with the byte 0x47 at one place. Counted from the end, they must fit."""
    tail = _read(file, size - 2**12, 2**12)
    return not any(set(tail[-last::-step]) == {0x47} for step, last in ((188, 188), (192, 188), (204, 204)))


def _program_stream(file: BinaryIO, size: int) -> bool:
    """Packs, each of a header and of packets that give their length. The last must be whole."""
    tail = _read(file, size - _WINDOW, _WINDOW)
    if (at := tail.rfind(_START_CODE + _PACK)) < 0:
        return False
    header = tail[at : at + 14].ljust(14, b"\0")
    at += 14 + (header[13] & 7) if header[4] >> 6 == 1 else 12  # MPEG-2, or MPEG-1.
    while tail[at : at + 3] == _START_CODE and tail[at + 3 : at + 4] != _END:
        at += 6 + int.from_bytes(tail[at + 4 : at + 6])
    return at > len(tail) or 0 < len(tail) - at < len(_START_CODE)


_CHECKS: dict[str, Callable[[BinaryIO, int], bool]] = {
    "mov": _mp4,
    "avi": _avi,
    "asf": _wmv,
    "mpegts": _transport_stream,
    "mpeg": _program_stream,
}
