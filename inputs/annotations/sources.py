"""Finds the video that an annotated file or picture is of, by its name."""

import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import PurePosixPath

from surgtwin.inputs.video.file_names import PICTURE_SUFFIXES

_MOST_DIGITS = 30


def video_of(source: str, videos: Iterable[str]) -> str | None:
    """Return which of `videos` an annotated file belongs to, or None.

    A video file goes by its own name. A picture goes by its folders' names, or else by its own name before
    the frame number.
    """
    path, by_words = PurePosixPath(source), {_words(video): video for video in videos}
    if path.suffix.casefold() not in PICTURE_SUFFIXES:
        uploaded = re.sub(r"^[0-9a-f]{8}-", "", path.stem)  # Label Studio puts this before a name.
        return next((by_words[w] for w in map(_words, (source, path.stem, uploaded)) if w in by_words), None)
    before_number = _words(numbered(source)[0])
    inside = sorted((words for words in by_words if words in before_number), key=len, reverse=True)
    return next(
        (by_words[w] for w in (*map(_words, path.parent.parts[::-1]), *inside) if w in by_words), None
    )


@lru_cache(maxsize=8192)  # A dataset asks for each of its images about each of the study's videos.
def _words(name: str) -> str:
    """Return a name's words with spaces around each, so that video1 is not found in video10."""
    return " ".join(["", *re.findall(r"[^\W_]+", name.casefold()), ""])


def numbered(picture: str) -> tuple[str, int | None]:
    """Return what a picture's name has before its last number, and that number or None.

    The hash that Roboflow adds to names is ignored.
    """
    stem = re.sub(r"_\w{3,4}\.rf\.\w+$", "", PurePosixPath(picture).stem)
    *_, last = None, *re.finditer(r"\d+", stem)
    return (stem[: last.start()], int(last[0])) if last and len(last[0]) <= _MOST_DIGITS else (stem, None)
