"""One operation's files on disk: a video, a folder of its parts, or a folder of numbered pictures."""

import re
from dataclasses import dataclass, replace
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.limits import MOST_HOURS
from surgtwin.inputs.settings import Eye
from surgtwin.inputs.text import shown
from surgtwin.inputs.video.file_names import in_order, is_dicom_video, is_picture_file, is_video_file, visible
from surgtwin.inputs.video.source import Size, Source
from surgtwin.storage_schema.digests import Stamp, stamp
from surgtwin.storage_schema.keys import fingerprint

if TYPE_CHECKING:
    from surgtwin.inputs.video.file import VideoFile


@dataclass(frozen=True)
class Recording:
    """Describes a video file, or a folder of parts or of numbered pictures, as it was when planned."""

    path: Path
    numbering_fps: float | None
    """None unless it is a folder of pictures."""
    eye: Eye | None
    signature: str
    changed_s: float
    """When one of its files last changed, by the file system's clock."""
    damage: tuple[tuple[int, ...], ...] = ()
    """For each of its video files, the packets that the decoder is known to find damaged."""

    @classmethod
    def at(cls, path: Path, numbering_fps: float | None = None, eye: Eye | None = None) -> Self:
        """Return the recording at a path, with a signature of its files' present sizes and times."""
        files = _files(path, numbering_fps)
        is_video = "" in files
        if not is_video and numbering_fps is None:
            raise InputError(
                f"{shown(path)} is a folder of pictures. Set [frames] numbering_fps to the rate that their "
                "numbers count in: 25 if they run 0, 25, 50 for one picture a second, 1 if they run 0, 1, 2."
            )
        stamps = _stamps(files)
        changed_s = max(changed for *_, changed in stamps.values()) / 1e9
        return cls(path, None if is_video else numbering_fps, eye, fingerprint(stamps), changed_s)

    def files(self) -> dict[str, Path]:
        """Return the files in order, labelled by what their names mean: a picture's number, or a part's."""
        return _files(self.path, self.numbering_fps)

    def check_unchanged(self) -> None:
        """Raise if a file has changed since the recording was described.

        Pictures read after a change would be stored under the key of the old content.
        """
        if fingerprint(_stamps(self.files())) != self.signature:
            raise InputError(f"{shown(self.path)} changed while it was being read. Run again.")

    def rough_size(self, fps: float) -> tuple[float, Size]:
        """Return about how many frames sampling gives, and their size. Of videos, only headers are read."""
        from surgtwin.inputs.video.file import read_header

        if self.numbering_fps is None:
            parts = [read_header(path) for path in self.files().values()]
            return sum(duration_s * min(fps, rate) for duration_s, rate, _ in parts), parts[0][2]
        source = self.open()
        return len(source.timeline.sample(fps)), source.size

    def length_s(self) -> float:
        """Return about how long it is, from its headers or its pictures' numbers; 0 if they do not say."""
        from surgtwin.inputs.video.file import read_header

        if self.numbering_fps is None:
            return sum(read_header(path)[0] for path in self.files().values())
        return float(np.ptp(list(map(int, self.files()))) / self.numbering_fps)

    def open(self) -> Source:
        """Open the recording to read pictures, with its parts joined and one eye chosen if it is stereo."""
        from surgtwin.inputs.video.picture_folder import PictureFolder
        from surgtwin.inputs.video.views import Joined, OneEye

        self.check_unchanged()
        source: Source
        if self.numbering_fps is None:
            source = Joined(self._video_files())
        else:
            source = PictureFolder({int(n): path for n, path in self.files().items()}, self.numbering_fps)
        if (hours := np.ptp(source.timeline.time_s) / 3600) > MOST_HOURS:
            raise InputError(f"{shown(self.path)} spans {hours:,.1f} hours. The limit is {MOST_HOURS}.")
        return OneEye(source, self.eye) if self.eye else source

    def examined(self) -> Self:
        """Decode every picture, and return the recording with all the `damage` that this shows."""
        damage = tuple(tuple(file.find_damage()) for file in self._video_files())
        self.check_unchanged()
        return replace(self, damage=damage if any(damage) else ())

    def _video_files(self) -> "list[VideoFile]":
        from surgtwin.inputs.video.file import VideoFile

        damage = chain(self.damage, repeat(()))
        return [VideoFile(path, next(damage)) for path in self.files().values()]


def _stamps(files: dict[str, Path]) -> dict[str, Stamp]:
    try:
        return {label: stamp(path) for label, path in files.items()}
    except OSError as error:
        raise InputError(f"{shown(Path(error.filename))} cannot be read: {error.strerror}.") from None


def _files(path: Path, numbering_fps: float | None) -> dict[str, Path]:
    if not path.is_dir():
        return {"": path}
    entries = visible(path)
    parts = list(filter(is_video_file, entries))
    if not parts and not (numbering_fps and any(map(is_picture_file, entries))):
        parts = list(filter(is_dicom_video, entries))
    if parts:
        return {f"part {n}" if n else "": part for n, part in enumerate(in_order(parts))}
    pictures: dict[str, Path] = {}
    for picture in filter(is_picture_file, entries):
        if not (numbers := re.findall(r"\d+", picture.stem)) or int(numbers[-1]) >= 2**53:
            raise InputError(f"{shown(picture)} has no number in its name that could give its time.")
        if (first := pictures.setdefault(str(int(numbers[-1])), picture)) != picture:
            raise InputError(f"{shown(first)} and {picture.name} have the same number. Remove one.")
    if not pictures:
        raise InputError(f"{shown(path)} holds no numbered pictures.")
    return pictures
