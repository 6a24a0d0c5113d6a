"""Tells videos and pictures from other files by their names, and DICOM videos by their first bytes."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

VIDEO_SUFFIXES = frozenset({
    ".3gp", ".asf", ".avi", ".dv", ".flv", ".h264", ".hevc", ".m2p", ".m2t", ".m2ts", ".m2v", ".m4v", ".mkv",
    ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".nut", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m",
})  # fmt: skip
PICTURE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
DICOM_SUFFIXES = frozenset({".dcm", ".dic", ".dicom"})

VIDEO_SYNTAX = rb"1\.2\.840\.10008\.1\.2\.4\.10[0-8](?!\d)"
"""Matches the UIDs of DICOM's transfer syntaxes for MPEG-2, H.264 and HEVC."""
# An archive has thousands of stills. pydicom takes twenty times as long to say that each is no video.
_DICOM_VIDEO = re.compile(rb".{128}DICM.*?\x02\x00\x10\x00UI.\x00" + VIDEO_SYNTAX, re.DOTALL)
_DICOM_HEAD = 1024


def visible(folder: Path) -> list[Path]:
    """Return a folder's entries that are not hidden, sorted."""
    return sorted(folder.glob("[!.]*"))


def is_video_file(path: Path) -> bool:
    """Return whether a path has a video's suffix and is not a folder."""
    return path.suffix.casefold() in VIDEO_SUFFIXES and not path.is_dir()


def is_picture_file(path: Path) -> bool:
    """Return whether a path has a picture's suffix."""
    return path.suffix.casefold() in PICTURE_SUFFIXES


def may_be_dicom(path: Path) -> bool:
    """Return whether a path has DICOM's suffix or none. The last number of a UID is no suffix."""
    suffix = path.suffix
    return not suffix or suffix.casefold() in DICOM_SUFFIXES or suffix[1:].isdecimal()


def has_dicom_video(path: Path) -> bool:
    """Return whether a file says that it is DICOM with MPEG-2, H.264 or HEVC in it."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # A named pipe must not hold everything up.
        try:
            return bool(_DICOM_VIDEO.match(os.pread(descriptor, _DICOM_HEAD, 0)))
        finally:
            os.close(descriptor)
    return False


def is_dicom_video(path: Path) -> bool:
    """Return whether a path is a DICOM video. A `.dcm` that is empty or unreadable counts, to be reported."""
    if not may_be_dicom(path):
        return False
    return has_dicom_video(path) or (
        path.suffix.casefold() in DICOM_SUFFIXES and not (os.access(path, os.R_OK) and path.stat().st_size)
    )


def in_order(parts: Sequence[Path]) -> list[Path]:
    """Return files sorted by name, with part 2 before part 10."""
    return sorted(parts, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), own_name(path).casefold()))


def own_name(file: Path) -> str:
    """Return a file's name without its suffix. DICOM files that are called by a UID have none."""
    return file.name if file.suffix[1:].isdecimal() else file.stem
