"""Tells videos and pictures from other files by their names."""

import re
from collections.abc import Sequence
from pathlib import Path

VIDEO_SUFFIXES = frozenset({
    ".3gp", ".asf", ".avi", ".dv", ".flv", ".h264", ".hevc", ".m2p", ".m2t", ".m2ts", ".m2v", ".m4v", ".mkv",
    ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".nut", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m",
})  # fmt: skip
PICTURE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})


def visible(folder: Path) -> list[Path]:
    """Return a folder's entries that are not hidden, sorted."""
    return sorted(folder.glob("[!.]*"))


def is_video_file(path: Path) -> bool:
    """Return whether a path has a video's suffix and is not a folder."""
    return path.suffix.casefold() in VIDEO_SUFFIXES and not path.is_dir()


def is_picture_file(path: Path) -> bool:
    """Return whether a path has a picture's suffix."""
    return path.suffix.casefold() in PICTURE_SUFFIXES


def in_order(parts: Sequence[Path]) -> list[Path]:
    """Return files sorted by name, with part 2 before part 10."""
    return sorted(parts, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path.stem.casefold()))
