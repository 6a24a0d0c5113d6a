"""What video files and folders of pictures have in common: a timeline, a size and pictures on demand."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.limits import MOST_HOURS, MOST_PIXELS
from surgtwin.inputs.settings import Eye
from surgtwin.inputs.text import shown
from surgtwin.storage_schema.digests import Stamp, stamp
from surgtwin.storage_schema.keys import fingerprint

GAP = 2.5
"""A step of this many usual ones is a gap, in a recording or among rows of labels."""

VIDEO_SUFFIXES = frozenset({
    ".3gp", ".asf", ".avi", ".dv", ".flv", ".h264", ".hevc", ".m2p", ".m2t", ".m2ts", ".m2v", ".m4v", ".mkv",
    ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".nut", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m",
})  # fmt: skip
PICTURE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})

# Matroska rounds times to milliseconds, which must not push a picture out of its sampling interval.
_ROUNDING_S = 0.001
_SHORTEST_GAP_S = 0.5


class Size(NamedTuple):
    width: int
    height: int

    def scaled(self, factor: float) -> "Size":
        """Scaled down by `factor`; never up."""
        return Size(*(max(1, round(side * min(1.0, factor))) for side in self))

    def within(self, frame: "Size") -> "Size":
        """The largest size of this shape that fits. A shape within 3% of the frame's, as PAL's, fills it."""
        across, down = frame.width / self.width, frame.height / self.height
        if abs(across / down - 1) < 0.03:
            return frame
        return Size(*(max(1, round(side * min(across, down))) for side in self))

    def check(self, path: Path) -> None:
        if self.width * self.height > MOST_PIXELS:
            raise InputError(
                f"{shown(path)} is {self.width}×{self.height}. The limit is {MOST_PIXELS:,} pixels."
            )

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

    def ticks(self, fps: float) -> np.ndarray:
        """For each picture, the number of its interval of 1/fps seconds."""
        return np.floor((self.time_s + _ROUNDING_S) * fps).astype(np.int64)

    def sample(self, fps: float) -> np.ndarray:
        """Positions of the first picture in each interval that has one."""
        return np.unique(self.ticks(fps), return_index=True)[1]

    def missing_s(self) -> np.ndarray:
        """For each picture, the length of the gap before it, or 0. No later picture has a say in it."""
        steps = np.diff(self.time_s)
        shortest = np.minimum.accumulate(steps)
        return np.r_[0, np.where((steps > GAP * shortest) & (steps > _SHORTEST_GAP_S), steps - shortest, 0)]


class Source(Protocol):
    timeline: Timeline
    size: Size
    """Of the upright picture, with square pixels."""

    def pictures(self, positions: Sequence[int], size: Size) -> Iterator[np.ndarray]:
        """The pictures at rising `positions` of the timeline, as (height, width, 3) uint8 RGB."""


def letterbox(picture: np.ndarray, size: Size) -> np.ndarray:
    """A smaller picture in the middle of a black one."""
    down, across = size.height - picture.shape[0], size.width - picture.shape[1]
    return np.pad(picture, [(down // 2, down - down // 2), (across // 2, across - across // 2), (0, 0)])


@dataclass(frozen=True)
class Recording:
    """A video file, or a folder of parts or of numbered pictures, as it was when the plan was made."""

    path: Path
    numbering_fps: float | None
    """None unless it is a folder of pictures."""
    eye: Eye | None
    signature: str
    changed_s: float
    """When one of its files last changed, by the file system's clock."""

    @classmethod
    def at(cls, path: Path, numbering_fps: float | None = None, eye: Eye | None = None) -> Self:
        files = _files(path)
        is_video = not path.is_dir() or is_video_file(next(iter(files.values())))
        if not is_video and numbering_fps is None:
            raise InputError(
                f"{shown(path)} is a folder of pictures. Set [frames] numbering_fps to the rate that their "
                "numbers count in: 25 if they run 0, 25, 50 for one picture a second, 1 if they run 0, 1, 2."
            )
        stamps = _stamps(files)
        changed_s = max(changed for *_, changed in stamps.values()) / 1e9
        return cls(path, None if is_video else numbering_fps, eye, fingerprint(stamps), changed_s)

    def files(self) -> dict[str, Path]:
        """The files in order, labelled by what their names mean: a picture's number, or a part's."""
        return _files(self.path)

    def check_unchanged(self) -> None:
        """Pictures read after a change would be stored under the key of the old content."""
        if fingerprint(_stamps(self.files())) != self.signature:
            raise InputError(f"{shown(self.path)} changed while it was being read. Run again.")

    def rough_size(self, fps: float) -> tuple[float, Size]:
        """About how many frames sampling gives, and their size, without reading more than headers."""
        from surgtwin.inputs.video.file import announced

        if self.numbering_fps is None:
            parts = [announced(path) for path in self.files().values()]
            return sum(duration_s * min(fps, rate) for duration_s, rate, _ in parts), parts[0][2]
        source = self.open()
        return len(source.timeline.sample(fps)), source.size

    def length_s(self) -> float:
        """Return about how long it is, from its headers or its pictures' numbers; 0 if they do not say."""
        from surgtwin.inputs.video.file import announced

        if self.numbering_fps is None:
            return sum(announced(path)[0] for path in self.files().values())
        return float(np.ptp(list(map(int, self.files()))) / self.numbering_fps)

    def open(self) -> Source:
        from surgtwin.inputs.video.file import VideoFile
        from surgtwin.inputs.video.picture_folder import PictureFolder
        from surgtwin.inputs.video.views import Joined, OneEye

        self.check_unchanged()
        files = self.files()
        source: Source
        if self.numbering_fps is None:
            source = Joined([VideoFile(path) for path in files.values()])
        else:
            source = PictureFolder({int(n): path for n, path in files.items()}, self.numbering_fps)
        if (hours := np.ptp(source.timeline.time_s) / 3600) > MOST_HOURS:
            raise InputError(f"{shown(self.path)} spans {hours:,.1f} hours. The limit is {MOST_HOURS}.")
        return OneEye(source, self.eye) if self.eye else source


def visible(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*"))


def is_video_file(path: Path) -> bool:
    return path.suffix.casefold() in VIDEO_SUFFIXES and not path.is_dir()


def is_picture_file(path: Path) -> bool:
    return path.suffix.casefold() in PICTURE_SUFFIXES


def in_order(parts: Sequence[Path]) -> list[Path]:
    """By name, with part 2 before part 10."""
    return sorted(parts, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path.stem.casefold()))


def _stamps(files: dict[str, Path]) -> dict[str, Stamp]:
    try:
        return {label: stamp(path) for label, path in files.items()}
    except OSError as error:
        raise InputError(f"{shown(Path(error.filename))} cannot be read: {error.strerror}.") from None


def _files(path: Path) -> dict[str, Path]:
    if not path.is_dir():
        return {"": path}
    entries = visible(path)
    if parts := in_order(list(filter(is_video_file, entries))):
        return {f"part {n}" if n else "": part for n, part in enumerate(parts)}
    pictures: dict[str, Path] = {}
    for picture in filter(is_picture_file, entries):
        if not (numbers := re.findall(r"\d+", picture.stem)) or int(numbers[-1]) >= 2**53:
            raise InputError(f"{shown(picture)} has no number in its name that could give its time.")
        if (first := pictures.setdefault(str(int(numbers[-1])), picture)) != picture:
            raise InputError(f"{shown(first)} and {picture.name} have the same number. Remove one.")
    if not pictures:
        raise InputError(f"{shown(path)} holds no numbered pictures.")
    return pictures
