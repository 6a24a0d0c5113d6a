"""Which recordings a tree of folders holds, and what each is called.

A video file is called by its own name, at any depth. A folder of pictures, or of the parts of one
operation, is called by the folder's.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from surgtwin.inputs.recording import in_order, is_picture_file, is_video_file, numbers_in
from surgtwin.inputs.settings import Frames
from surgtwin.inputs.text import composed, folded, plain, shown

_PART = re.compile(r"^(part|pt)?$|(part|teil|partie|parte|deel|segment|seg|chapter|kapitel|split)$")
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


class Found(NamedTuple):
    path: Path
    problem: str | None = None


def find_recordings(videos: Path, settings: Frames) -> dict[str, Found]:
    alike = defaultdict(list)
    for found in _walk(videos, settings, ()) if videos.is_dir() else ():
        alike[folded(_name(found.path))].append(found)
    return {_name(same[0].path): _checked(*same) for same in alike.values()}


def _name(path: Path) -> str:
    return composed(path.name if path.is_dir() else path.stem)


def _checked(found: Found, *others: Found) -> Found:
    name, problem = os.fsencode(found.path.name), found.problem
    if others:
        problem = f"{shown(found.path)} and {shown(others[0].path)} share a name. Rename one."
    elif len(name) > _LONGEST_NAME or name.decode(errors="ignore") != found.path.name:
        problem = f"The name of {shown(found.path)} must be UTF-8 of up to {_LONGEST_NAME} bytes. Rename it."
    return Found(found.path, problem)


def _walk(folder: Path, settings: Frames, above: tuple[Path, ...]) -> Iterator[Found]:
    if (real := folder.resolve()) in above:  # A link back to a folder above.
        return
    try:
        entries = sorted((each for each in os.scandir(folder) if each.name[0] != "."), key=lambda e: e.name)
    except OSError as error:
        yield Found(folder, f"{shown(folder)} cannot be read: {error.strerror}.")
        return
    files = [Path(each) for each in entries if not each.is_dir()]
    videos, has_pictures = list(filter(is_video_file, files)), any(map(is_picture_file, files))
    if not above:
        yield from map(Found, videos)
    elif videos and has_pictures and settings.numbering_fps:
        yield Found(folder, f"{shown(videos[0])} lies among pictures. Move it or them to another folder.")
    elif videos:  # Pictures beside them are a recorder's stills.
        yield from _operations(folder, in_order(videos), settings)
    elif has_pictures:
        yield Found(folder)
    for each in entries:
        if each.is_dir() and each.name not in _SYSTEM_FOLDERS:
            yield from _walk(Path(each), settings, (*above, real))


def _operations(folder: Path, videos: Sequence[Path], settings: Frames) -> list[Found]:
    """The video files of one folder are either all parts of one operation, or each an operation."""
    words = [_words(video, folder) for video in videos]
    are_parts = [bool(numbers_in(video) and _PART.search(w)) for video, w in zip(videos, words, strict=True)]
    is_series = len(set(words)) == 1 and len(videos) > 1
    if settings.subfolders == "parts":
        return [Found(folder, _break_in(videos, from_one=all(are_parts)) if is_series else None)]
    if settings.subfolders == "operations" or all(map(_OPERATION.fullmatch, words)):
        return list(map(Found, videos))
    if len(videos) == 1 and not words[0] and numbers_in(videos[0]) not in ([0], [1]):
        return [Found(videos[0])]
    if all(are_parts) and len(set(words)) == 1:
        return [Found(folder, _break_in(videos, from_one=True))]
    if not any(are_parts) and not is_series:
        return list(map(Found, videos))
    problem = (
        f"{shown(folder)} holds {videos[0].name} and {videos[1].name}, which could be parts of one operation "
        'or two operations. Set [frames] subfolders to "parts" or "operations", or call parts part1, part2, …'
    )
    return [Found(folder, problem)]


def _words(video: Path, folder: Path) -> str:
    """A file's name without its numbers. `case7_1` in the folder `case7` has no words of its own."""
    stem, own = plain(video.stem), plain(folder.name)
    is_prefix = re.match(rf"{re.escape(folded(folder.name))}[\W_]", folded(video.stem))
    return re.sub(r"\d+", "", stem.removeprefix(own) if is_prefix else stem)


def _break_in(parts: Sequence[Path], *, from_one: bool) -> str | None:
    """A missing part would shift all later times. Dates and clock times in the names cannot show one."""
    columns = list(zip(*map(numbers_in, parts), strict=False))
    counters = [column for column in columns if len(set(column)) > 1] or columns[-1:]
    is_counted = from_one or (len(counters) == 1 and counters[0][-1] < 1000)
    if not is_counted or not counters:
        return None
    numbers = counters[-1]
    first = min(numbers[0], 1) if from_one else numbers[0]
    for expected, (number, part) in enumerate(zip(numbers, parts, strict=True), first):
        if number != expected:
            cause = f"part {expected} is missing" if number > expected else f"part {number} is there twice"
            return (
                f"{shown(part)} seems to be part {number} of one operation, but {cause}. "
                'If the files are separate operations, set [frames] subfolders = "operations".'
            )
    return None
