"""Which recordings a tree of folders holds, and what each is called.

A video file is called by its own name, at any depth. A folder of pictures, or of the parts of one
operation, is called by the folder's. `dicom_names` has the rule for an archive's files.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

from surgtwin.inputs.settings import FrameSettings
from surgtwin.inputs.text import composed, folded, plain, shown
from surgtwin.inputs.video.dicom_names import INDEX, lists_several, name_by_path, needs_folders
from surgtwin.inputs.video.file_names import (
    in_order,
    is_dicom_video,
    is_picture_file,
    is_video_file,
    own_name,
)

_PART_WORDS = "part|teil|partie|parte|deel|segment|seg|chapter|kapitel|split"
_PART = re.compile(rf"^pt$|({_PART_WORDS})$")
_PART_NUMBER = re.compile(rf"(?:{_PART_WORDS})[\W_]*(\d+)")  # Not `pt`, which is also short for patient.
_OPERATION = re.compile(r"(case|patient|pat|op|operation|surgery|procedure|fall|cas|caso)(id|no|nr)?")
_SYSTEM_FOLDERS = {
    "@eaDir",
    "__MACOSX",
    "$RECYCLE.BIN",
    "#recycle",
    "System Volume Information",
    "lost+found",
}
_LONGEST_NAME = 200


class FoundRecording(NamedTuple):
    """Holds the file or folder of one recording, and why it cannot be used if it cannot."""

    path: Path
    problem: str | None = None
    is_presumed: bool = False
    """Whether it is a folder of files whose names count up, but do not say that they are parts."""


class Archive:
    """Finds the recordings at any depth under a `videos` folder, and the files that are part of none."""

    def __init__(self, videos: Path, settings: FrameSettings) -> None:
        self._videos, self._settings = videos, settings
        self._found: list[FoundRecording] = []
        self._dicoms: dict[Path | None, list[FoundRecording]] = defaultdict(list)
        """By the DICOMDIR that they lie under."""
        self.unused: list[Path] = []
        """The files that are no video, and no picture of a recording."""
        self.doubles: list[Path] = []
        """The DICOM videos that give way to another recording of their name, as to a converted copy."""
        if videos.is_dir():
            self._walk(videos, ())
        alike = defaultdict(list)
        for found in self._found:
            alike[folded(_name(found.path))].append((_name(found.path), found))
        taken = set(alike)
        for name, found in self._named_dicoms():
            if folded(name) in taken:
                self.doubles.append(found.path)
            else:
                alike[folded(name)].append((name, found))
        self.recordings = {
            composed(name): _checked(name, found, *(other for _, other in others))
            for (name, found), *others in alike.values()
        }

    def _walk(
        self, folder: Path, above: tuple[Path, ...], below_videos: bool = False, index: Path | None = None
    ) -> None:
        if (real := folder.resolve()) in above:  # A link back to a folder above.
            return
        try:
            entries = sorted(os.scandir(folder), key=lambda each: each.name)
        except OSError as error:
            self._found.append(FoundRecording(folder, f"{shown(folder)} cannot be read: {error.strerror}."))
            return
        videos, dicoms, pictures = list[Path](), list[Path](), list[Path]()
        for file in (folder / each.name for each in entries if not each.is_dir()):
            if file.name.casefold() == INDEX:
                index = file
            elif file.name[0] == ".":
                self.unused.append(file)
            elif is_picture_file(file):
                pictures.append(file)
            else:
                (videos if is_video_file(file) else dicoms if is_dicom_video(file) else self.unused).append(
                    file
                )
        # Unless they are said to be numbered, pictures near videos are stills, or a viewer's icons.
        are_stills = not self._settings.numbering_fps and bool(below_videos or videos or dicoms or index)
        if are_stills or not above:
            self.unused += pictures
            pictures = []
        self._found += self._plain(folder, videos, pictures) if above else map(FoundRecording, videos)
        if dicoms and above and not (videos or pictures) and self._are_parts(folder, dicoms):
            self._dicoms[index] += _operations(folder, in_order(dicoms), self._settings)
        else:
            self._dicoms[index] += map(FoundRecording, dicoms)
        for each in entries:
            if each.is_dir() and each.name[0] != "." and each.name not in _SYSTEM_FOLDERS:
                self._walk(
                    Path(each), (*above, real), below_videos or bool(above and (videos or dicoms)), index
                )

    def _plain(self, folder: Path, videos: list[Path], pictures: list[Path]) -> list[FoundRecording]:
        if videos and pictures:
            problem = f"{shown(videos[0])} lies among pictures. Move it or them to another folder."
            return [FoundRecording(folder, problem)]
        if videos:
            return _operations(folder, in_order(videos), self._settings)
        return [FoundRecording(folder)] * bool(pictures)

    def _are_parts(self, folder: Path, dicoms: list[Path]) -> bool:
        """An archive numbers all its files, so only a word or the setting makes them parts."""
        names = (_Name.of(each, folder) for each in dicoms)
        return self._settings.subfolders == "parts" or all(name.words and name.is_part for name in names)

    def _named_dicoms(self) -> Iterator[tuple[str, FoundRecording]]:
        for index, under in self._dicoms.items():
            if index and index.parent != self._videos and len(under) == 1 and not lists_several(index):
                yield name_by_path(index.parent, self._videos), under[0]
                continue
            for found in under:
                is_common = needs_folders(found.path, index)
                yield name_by_path(found.path, self._videos) if is_common else _name(found.path), found


def find_recordings(videos: Path, settings: FrameSettings) -> dict[str, FoundRecording]:
    """Return the recordings at any depth under the `videos` folder, by name."""
    return Archive(videos, settings).recordings


def _name(path: Path) -> str:
    return path.name if path.is_dir() else own_name(path)


def _checked(name: str, found: FoundRecording, *others: FoundRecording) -> FoundRecording:
    spelt, problem = max(name, found.path.name, key=len), found.problem
    if others:
        problem = f"{shown(found.path)} and {shown(others[0].path)} share a name. Rename one."
    elif len(encoded := os.fsencode(spelt)) > _LONGEST_NAME or encoded.decode(errors="ignore") != spelt:
        problem = f"The name of {shown(found.path)} must be UTF-8 of up to {_LONGEST_NAME} bytes. Rename it."
    return found._replace(problem=problem)


def _operations(folder: Path, videos: Sequence[Path], settings: FrameSettings) -> list[FoundRecording]:
    """Return the recordings that a folder's video files make up.

    The video files of one folder are either all parts of one operation, or each an operation.
    """
    names = [_Name.of(video, folder) for video in videos]
    is_series = len({name.words for name in names}) == 1
    if settings.subfolders == "parts":
        return [FoundRecording(folder, _fault_in_parts(videos, names))]
    if settings.subfolders == "operations" or all(_OPERATION.fullmatch(name.words) for name in names):
        return list(map(FoundRecording, videos))
    if len(videos) == 1 and not (names[0].is_part and (names[0].words or names[0].numbers[0] <= 1)):
        return [FoundRecording(videos[0])]
    if is_series and all(name.is_part for name in names) and len(_counters(names)) == 1:
        # In `01_part1` and `02_part1`, what counts up is not the part.
        is_presumed = len({_part_number(video) for video in videos}) < len(videos)
        return [FoundRecording(folder, _fault_in_parts(videos, names), is_presumed)]
    if not is_series and not any(name.is_part for name in names):
        return list(map(FoundRecording, videos))
    return [FoundRecording(folder, parts_or_operations(videos[0], videos[1]))]


def parts_or_operations(first: Path, second: Path) -> str:
    """Return the question of what two files in one folder are, with the ways to answer it."""
    return (
        f"{shown(first.parent)} holds {first.name} and {second.name}, which could be parts of one operation "
        'or two operations. Set [frames] subfolders to "parts" or "operations", or call parts part1, part2, '
        "…, or move operations directly into videos/."
    )


def _part_number(video: Path) -> int | None:
    return next(map(int, reversed(_PART_NUMBER.findall(folded(video.stem)))), None)


class _Name(NamedTuple):
    """What a file's name adds to its folder's. `case7_2` in the folder `case7` adds only the number 2."""

    words: str
    numbers: list[int]

    @classmethod
    def of(cls, video: Path, folder: Path) -> Self:
        rest = re.sub(rf"^{re.escape(folded(folder.name))}([\W_]|$)", "", folded(video.stem))
        # In the folder `patient`, `patient_2` may well be the second patient.
        if _OPERATION.fullmatch(plain(folder.name)) and rest != folded(video.stem) and rest.isdecimal():
            rest = f"of {rest}"
        return cls(re.sub(r"\d+", "", plain(rest)), list(map(int, re.findall(r"\d+", rest))))

    @property
    def is_part(self) -> bool:
        return bool(self.numbers and _PART.search(self.words)) if self.words else len(self.numbers) == 1


def _counters(names: Sequence[_Name]) -> list[tuple[int, ...]]:
    """Return the numbers that change from name to name; if none does, the last."""
    columns = list(zip(*(name.numbers for name in names), strict=False))
    return [column for column in columns if len(set(column)) > 1] or columns[-1:]


def _fault_in_parts(parts: Sequence[Path], names: Sequence[_Name]) -> str | None:
    """Return a sentence about a missing, repeated or stray part, or None.

    A missing or a stray part would shift all later times. Dates and clock times cannot show one.
    """
    for (first, one), (second, other) in pairwise(zip(parts, names, strict=True)):
        if one == other:
            return f"{shown(first)} and {second.name} are the same part. Keep one."
        if one.words != other.words or not other.numbers:
            return f"{shown(first)} and {second.name} are not named as parts of one operation. Move one away."
    from_one = all(name.is_part for name in names)
    # Some recorders number only the parts after the first.
    numbered = [
        pair for pair in zip(parts, names, strict=True) if len(pair[1].numbers) == len(names[-1].numbers)
    ]
    counters = _counters([name for _, name in numbered])
    if len(counters) != 1 or (counters[0][-1] >= 1000 and not from_one):
        return None
    start = counters[0][0]
    start = min(start, 1 if from_one else 2 if len(numbered) < len(parts) else start)
    for expected, (number, (part, _)) in enumerate(zip(counters[0], numbered, strict=True), start):
        if number != expected:
            return (
                f"{shown(part)} seems to be part {number} of one operation, but part {expected} is missing. "
                'If the files are separate operations, set [frames] subfolders = "operations".'
            )
    return None
