"""The large files among the videos that no recording uses. One of them may be an operation."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from surgtwin.inputs.settings import FrameSettings
from surgtwin.inputs.text import composed
from surgtwin.inputs.video.archive import Archive
from surgtwin.inputs.video.file_names import is_picture_file, may_be_dicom

_LARGE_BYTES = 10**6
_LARGE_STILL_BYTES = 10**7
"""An uncompressed HD picture has 6 MB."""


class PassedOver(NamedTuple):
    """Describes a file that is not read."""

    file: str
    """Its path in the study."""
    bytes: int
    reason: str


def passed_over(videos: Path, settings: FrameSettings) -> list[PassedOver]:
    """Return the large files under `videos` that are part of no recording, the largest first."""
    archive, found = Archive(videos, settings), []
    doubles = set(archive.doubles)
    for path in (*archive.doubles, *archive.unused):
        with suppress(OSError):  # A broken link has no size.
            if (size := path.stat().st_size) >= _LARGE_BYTES or path in doubles:
                least, reason = (0, "Another recording has its name.") if path in doubles else _kind(path)
                if size >= least:
                    found.append(
                        PassedOver(composed(path.relative_to(videos.parent).as_posix()), size, reason)
                    )
    return sorted(found, key=lambda each: (-each.bytes, each.file))


def _kind(path: Path) -> tuple[int, str]:
    """Return the size from which a file of this kind is worth a remark, and why it is not read."""
    if path.name[0] == ".":
        return _LARGE_BYTES, "It is hidden."
    if is_picture_file(path):
        return _LARGE_STILL_BYTES, "It is a still picture."
    try:
        with path.open("rb") as file:
            is_dicom = file.read(132)[128:] == b"DICM"
    except OSError as error:
        return _LARGE_BYTES, f"It cannot be read: {error.strerror}."
    if is_dicom and may_be_dicom(path):
        return _LARGE_STILL_BYTES, "It is DICOM, but holds no MPEG-2, H.264 or HEVC video."
    return _LARGE_BYTES, "If it is a video, give it its format's ending, or export it as MP4."
