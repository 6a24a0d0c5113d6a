"""The prompt and label files that go with videos, found by name in any letter case."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from surgtwin.inputs import InputError
from surgtwin.inputs.text import folded, nearest, shown
from surgtwin.inputs.video.file_names import visible

_TABLE = r"\.(?:txt|csv|tsv|xlsx)"
_EXPORT = r"\.(?:json|xml|eaf)"

# A file is of the first kind whose pattern captures a video's name.
PROMPTS = {"prompts": [r"(.+)\.csv"]}
LABELS = {
    "tool": [rf"(.+)[-_]tools?{_TABLE}", r"(.+)_annotation_instrument_detailed\.csv"],  # HeiChole.
    "tool category": [r"(.+)_annotation_instrument\.csv"],
    "triplet": [r"(.+)[-_]triplets?\.txt"],
    "json": [r"(.+)\.json"],
    "export": [rf"(.+)[-_]phases?{_EXPORT}", rf"(.+)\.mp4{_EXPORT}", rf"(.+){_EXPORT}"],
    "phase": [
        rf"(.+)[-_]phases?{_TABLE}",
        r"(.+)_annotation_phase\.csv",  # HeiChole.
        r"label_(.+)\.txt",  # AutoLaparo.
        rf"(.+){_TABLE}",
    ],
}
PHASE_KINDS = ("phase", "json", "export")
"""The kinds that hold phases, in the order in which they count."""
TOOL_KINDS = ("tool", "tool category")

REPLACED = "replaced"
"""The subfolder of `labels/` that keeps the files which the review page has replaced. None is read."""

_NO_CONCERN = re.compile(
    r"~\$.*|.*~|thumbs\.db|desktop\.ini|(readme|licen[cs]e).*|.*-timestamp\.txt"
    r"|.*_annotation_action(_detailed)?\.csv|.*\.pfsx"
)


class SidecarFiles:
    """Matches the files under a folder with videos, by name. Those that match none are `strays`."""

    def __init__(self, folder: Path, kinds: Mapping[str, Sequence[str]], videos: Collection[str]) -> None:
        self._patterns = [(kind, re.compile(each)) for kind, patterns in kinds.items() for each in patterns]
        self._videos = {folded(video): video for video in videos}
        self._files: dict[tuple[str, str], list[Path]] = defaultdict(list)
        self.strays: list[Path] = []
        self._replaced = folder / REPLACED if kinds is LABELS else None
        for path in _files_under(folder, self._replaced):
            if owner := self._owner(path):
                self._files[owner].append(path)
            elif not _NO_CONCERN.fullmatch(folded(path.name)):
                self.strays.append(path)

    def find(self, kind: str, video: str) -> Path | None:
        """Return a video's file of one kind, or None. Raise if there are several."""
        paths = self._files.get((kind, folded(video)), [])
        if len(paths) > 1:
            raise InputError(f"{shown(paths[0])} and {shown(paths[1])} are both of {video}. Keep one.")
        return paths[0] if paths else None

    def first(self, kinds: Sequence[str], video: str) -> Path | None:
        """Return a video's file of the first of these kinds that it has one of, or None."""
        return next(filter(None, (self.find(kind, video) for kind in kinds)), None)

    @property
    def matched(self) -> list[Path]:
        """Return all the files that belong to a video."""
        return [path for paths in self._files.values() for path in paths]

    @property
    def replaced(self) -> list[Path]:
        """Return the videos' files in `REPLACED`, where a number may follow a file's name."""
        files = _files_under(self._replaced) if self._replaced else []
        return [path for path in files if self._owner(Path(re.sub(r"\.\d+$", "", path.name)))]

    def strays_of(self, kind: str) -> list[Path]:
        """Return the `strays` that are named like a file of one kind."""
        return [path for path in self.strays if next(iter(self._readings(path)), ("",))[0] == kind]

    def names(self, *kinds: str) -> list[str]:
        """Return the names of the videos that the `strays` of some kinds would be of."""
        return sorted(
            {name for path in self.strays for found, name in self._readings(path) if found in kinds}
        )

    def why_unused(self, stray: Path) -> str:
        """Return a sentence that says why one of the `strays` is not read."""
        if not (readings := self._readings(stray)):
            return f"{shown(stray)} is not read, because of its ending."
        near = nearest(readings[0][1], self._videos.values())
        return f"{shown(stray)} matches no video." + (f" Is it of {near!r}?" if near else "")

    def _owner(self, path: Path) -> tuple[str, str] | None:
        return next((each for each in self._readings(path) if each[1] in self._videos), None)

    def _readings(self, path: Path) -> list[tuple[str, str]]:
        name = folded(path.name)
        return [(kind, found[1]) for kind, pattern in self._patterns if (found := pattern.fullmatch(name))]


def _files_under(folder: Path, without: Path | None = None) -> list[Path]:
    """Return the files at any depth, since subfolders may mirror those of the videos."""
    paths = (path for path in visible(folder) if path != without)
    return [file for path in paths for file in (_files_under(path) if path.is_dir() else [path])]
