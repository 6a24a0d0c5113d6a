"""What `status` says of a study's label files: which cannot be read, and how much they leave unlabelled."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from surgtwin.inputs import InputError
from surgtwin.inputs.labels.reader import LabelReader, phases_of
from surgtwin.inputs.labels.triplets import TripletLabels
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import percent, shown
from surgtwin.inputs.video.source import Timeline
from surgtwin.stages.base.context import Context
from surgtwin.training.split import sampled_frames

_MOST_VIDEOS, _MOST_LINES = 10, 5
_Check = Callable[[str, Path, Timeline], dict[str, Any]]


class LabelRemarks(NamedTuple):
    """Holds what was found in the label files, as values that JSON can hold."""

    videos: dict[str, dict[str, Any]]
    """For each video that has any labels: its `problems` and `remarks`, which are sentences.

    If its phases can be read, also their `file`, the `unlabelled_share` of its frames, and by model the
    `predicted_shares` of its labels.
    """
    tables: list[str]
    """Sentences on the tables of all cases."""

    def sentences(self) -> list[str]:
        """Return the lines to print. With many videos, only the first of each kind are named."""
        shares = {video: each["unlabelled_share"] for video, each in self.videos.items() if "file" in each}
        partly = [
            f"{v} ({percent(shares[v])})" for v in sorted(shares, key=lambda v: -shares[v]) if shares[v]
        ]
        lines = [f"Videos with phase labels: {len(shares)}."] * bool(self.videos)
        if partly:
            more = f" and {len(partly) - _MOST_VIDEOS} more" * (len(partly) > _MOST_VIDEOS)
            lines.append(
                f"Unlabelled time, left out of training and scores: {', '.join(partly[:_MOST_VIDEOS])}{more}."
            )
        for kind in ("problems", "remarks"):
            found = [(video, each[kind]) for video, each in self.videos.items() if each[kind]]
            lines += [
                f"{video}: {text}"
                for video, texts in found[:_MOST_VIDEOS]
                for text in _first(texts, _MOST_LINES)
            ]
            if len(found) > _MOST_VIDEOS:
                lines.append(f"... and {len(found) - _MOST_VIDEOS} more videos, which `status --json` lists.")
        return lines + _first(self.tables, _MOST_VIDEOS)


def label_remarks(study: StudyFolder) -> LabelRemarks:
    """Check every video's label files against its frames. Only what has changed is read again."""
    checks = LabelChecks(study)
    videos = {video: found for video in study.videos if (found := checks.of(video))}
    return LabelRemarks(videos, list(_on_tables(study)))


class LabelChecks:
    """Checks the label files of one video at a time, and remembers the answers in the store."""

    def __init__(self, study: StudyFolder) -> None:
        self._study, self._context, self._memory = (
            study,
            Context(study, runs_code=False),
            study.phase_files.memory,
        )
        settings = study.settings
        self._settings = [
            settings.procedure.phases,
            settings.labels.model_dump(),
            settings.frames.model_dump(mode="json"),
        ]

    def of(self, video: str) -> dict[str, Any] | None:
        """Return a video's entry of `LabelRemarks.videos`, or None if it has no label file."""
        study, entry = self._study, dict[str, Any](problems=[], remarks=[])
        checks = [
            (study.labels_file, self._phases),
            (study.tools_file, self._tools),
            (study.triplets_file, self._triplets),
        ]
        has_file = False
        for file_of, check in checks:
            try:
                if not (path := file_of(video)).exists():
                    continue
                found = self._remembered(video, path, check)
            except InputError as error:
                found = {"problems": [str(error)]}
            has_file = True
            entry |= found | {"problems": list(dict.fromkeys(entry["problems"] + found.get("problems", [])))}
        return entry if has_file else None

    def _remembered(self, video: str, path: Path, check: _Check) -> dict[str, Any]:
        def answer() -> dict[str, Any]:
            frames = sampled_frames(self._context, video)
            try:
                return check(video, path, frames)
            except InputError as error:
                return {"problems": str(error).splitlines()}

        with suppress(InputError):  # The recording cannot be read, which the frames stage reports.
            about = [self._context.content(video), self._settings, shown(path)]
            if check == self._phases and (rows := self._study.shared_digest(video)):
                known = self._memory.of_file(None, f"rows of {video}", [about, rows], answer)
                if not known.get("problems"):  # Their lines move when other rows are added.
                    return known
            return self._memory.of_file(path, f"{check.__name__} of {video}", about, answer)
        return {}

    def _phases(self, video: str, path: Path, frames: Timeline) -> dict[str, Any]:
        if not (labels := phases_of(self._study, video, frames)):
            return {"remarks": [f"{shown(path)} gives no phase, so it counts as no labels."]}
        return {
            "file": shown(path),
            "unlabelled_share": labels.unlabelled_share,
            "predicted_shares": labels.predicted_shares,
            "remarks": list(labels.remarks),
        }

    def _tools(self, video: str, path: Path, frames: Timeline) -> dict[str, Any]:
        LabelReader.of(self._study.settings).read_tools(path, frames)
        return {}

    def _triplets(self, video: str, path: Path, frames: Timeline) -> dict[str, Any]:
        TripletLabels.read(path)
        return {}


def _on_tables(study: StudyFolder) -> Iterator[str]:
    """Yield a sentence for the rows that are not read: those of no video, and those that a file replaces."""
    files = study.phase_files
    for name, found in files.cases.items():
        table = shown(found[0].path)
        if name in study:
            with suppress(InputError):  # It is among the video's problems.
                if own := files.own(name):
                    yield f"{shown(own)} counts, and not the rows of {name} in {table}."
        elif found[0].path in files.tables:
            yield f"{table} has rows of {name!r}, which is no video."


def _first(lines: list[str], most: int) -> list[str]:
    return lines[:most] + [f"... and {len(lines) - most} more."] * (len(lines) > most)
