"""What video files and folders of pictures have in common: a timeline, a size and pictures on demand."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.text import shown
from surgtwin.storage_schema.digests import stamp
from surgtwin.storage_schema.keys import fingerprint

GAP = 2.5
"""A step of this many usual ones is a gap, in a recording or among rows of labels."""

MOST_PIXELS = 8192 * 8192
"""Of a picture. Twice as many as 8K has."""

VIDEO_SUFFIXES = frozenset({
    ".3gp", ".asf", ".avi", ".dv", ".flv", ".h264", ".hevc", ".m2p", ".m2t", ".m2ts", ".m2v", ".m4v", ".mkv",
    ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".nut", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m",
})  # fmt: skip
PICTURE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})

# Matroska rounds times to milliseconds, which must not push a picture out of its sampling interval.
_ROUNDING_S = 0.001


class Size(NamedTuple):
    width: int
    height: int

    def scaled(self, factor: float) -> "Size":
        """Scaled down by `factor`; never up."""
        return Size(*(max(1, round(side * min(1.0, factor))) for side in self))

    def grid(self, source: "Size") -> dict[str, np.ndarray]:
        """Centres of this size's rows and columns, in pixels of the `source` picture that they cover."""
        return {
            "y": (np.arange(self.height) + 0.5) * source.height / self.height - 0.5,
            "x": (np.arange(self.width) + 0.5) * source.width / self.width - 0.5,
        }


@dataclass(frozen=True)
class Timeline:
    """Every picture of a recording, in order."""

    time_s: np.ndarray
    number: np.ndarray

    def sample(self, fps: float) -> np.ndarray:
        """Positions of the first picture in each interval of 1/fps seconds that has one."""
        return np.unique(np.floor((self.time_s + _ROUNDING_S) * fps), return_index=True)[1]


class Source(Protocol):
    timeline: Timeline
    size: Size
    """Of the upright picture, with square pixels."""

    def pictures(self, positions: Sequence[int], size: Size) -> Iterator[np.ndarray]:
        """The pictures at rising `positions` of the timeline, as (height, width, 3) uint8 RGB."""


@dataclass(frozen=True)
class Recording:
    """A video file or a folder of numbered pictures, as it was when the plan was made."""

    path: Path
    numbering_fps: float | None
    """None for a video file."""
    signature: str

    @classmethod
    def at(cls, path: Path, numbering_fps: float | None) -> Self:
        files = _files(path)
        if path.is_dir() and numbering_fps is None:
            raise InputError(
                f"{shown(path)} is a folder of pictures. Set [frames] numbering_fps to the rate that their "
                "numbers count in: 25 if they run 0, 25, 50 for one picture a second, 1 if they run 0, 1, 2."
            )
        return cls(path, numbering_fps if path.is_dir() else None, _signature(files))

    def files(self) -> dict[str, Path]:
        """The files, labelled by what their names mean: a picture's number, and nothing for a video."""
        return _files(self.path)

    def check_unchanged(self) -> None:
        """Pictures read after a change would be stored under the key of the old content."""
        if _signature(self.files()) != self.signature:
            raise InputError(f"{shown(self.path)} changed while it was being read. Run again.")

    def rough_size(self, fps: float) -> tuple[float, Size]:
        """About how many frames sampling gives, and their size, without reading more than a header."""
        from surgtwin.inputs.video_file import announced

        if self.numbering_fps is None:
            duration_s, rate, size = announced(self.path)
            return duration_s * min(fps, rate), size
        source = self.open()
        return len(source.timeline.sample(fps)), source.size

    def open(self) -> Source:
        from surgtwin.inputs.picture_folder import PictureFolder
        from surgtwin.inputs.video_file import VideoFile

        self.check_unchanged()
        if self.numbering_fps is None:
            return VideoFile(self.path)
        return PictureFolder({int(n): path for n, path in self.files().items()}, self.numbering_fps)


def visible(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*"))


def _signature(files: dict[str, Path]) -> str:
    try:
        return fingerprint({label: stamp(path) for label, path in files.items()})
    except OSError as error:
        raise InputError(f"{shown(Path(error.filename))} cannot be read: {error.strerror}.") from None


def _files(path: Path) -> dict[str, Path]:
    if not path.is_dir():
        return {"": path}
    pictures: dict[str, Path] = {}
    for picture in visible(path):
        if picture.suffix.casefold() in VIDEO_SUFFIXES:
            raise InputError(f"videos/{shown(picture)} lies in a folder. Video files go directly in videos/.")
        if picture.suffix.casefold() not in PICTURE_SUFFIXES:
            continue
        if not (numbers := re.findall(r"\d+", picture.stem)):
            raise InputError(f"videos/{shown(picture)} has no number in its name, so its time is unknown.")
        if (first := pictures.setdefault(str(int(numbers[-1])), picture)) != picture:
            raise InputError(f"videos/{shown(first)} and {picture.name} have the same number. Remove one.")
    if not pictures:
        raise InputError(f"{shown(path)} holds no numbered pictures.")
    return pictures
