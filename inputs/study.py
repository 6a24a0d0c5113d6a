"""A study's folder: where each kind of file lies, and which videos it holds."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Self

from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.label_memory import LabelMemory
from surgtwin.inputs.phase_files import PhaseFiles
from surgtwin.inputs.settings import Settings
from surgtwin.inputs.sidecars import LABELS, PROMPTS, TOOL_KINDS, SidecarFiles
from surgtwin.inputs.tables.phase_table import PhaseTable
from surgtwin.inputs.tables.tool_exports import is_cholect50
from surgtwin.inputs.text import composed, folded, unknown
from surgtwin.inputs.video.archive import FoundRecording, find_recordings
from surgtwin.inputs.video.parts import check_cuts
from surgtwin.inputs.video.recording import Recording
from surgtwin.storage_schema.keys import fingerprint
from surgtwin.storage_schema.store import Store

UNDER = "@"
"""In an experiment's name, between the model and the corruption. No model's name has it."""

_MOST_STRAYS = 20


@dataclass(frozen=True)
class Experiment:
    """Names work with another model or other frames than the settings say. Its results displace none."""

    name: str
    model: str | None
    """A folder under `models/`, or None while it is being trained."""
    backbone: str | None = None
    corruption: str | None = None
    """Of the frames, such as `smoke-3`."""

    @classmethod
    def of(cls, model: str, corruption: str | None = None) -> Self:
        """Return the experiment that runs a trained model, on corrupted frames if `corruption` is given."""
        return cls(f"{model}{UNDER}{corruption}" if corruption else model, model, corruption=corruption)


@dataclass(frozen=True)
class StudyFolder:
    """Finds a study's videos, prompts, labels, models and store under its root folder."""

    root: Path
    settings: Settings
    experiment: Experiment | None = None

    @cached_property
    def store(self) -> Store:
        """Return the study's store, with the experiment's indexes if there is an experiment."""
        return Store(self.root / "store", self.experiment.name if self.experiment else None).checked()

    def with_experiment(self, experiment: Experiment | None) -> Self:
        """Return the same study under another experiment, or under none."""
        return replace(self, experiment=experiment)

    @property
    def videos(self) -> list[str]:
        """Return the names of the study's videos, sorted."""
        return sorted(self._sources)

    def __contains__(self, video: object) -> bool:
        return video in self._sources

    def require(self, videos: Iterable[str]) -> None:
        """Raise SettingsError unless the study has all of these videos."""
        if problems := [unknown("video", name, self.videos) for name in videos if name not in self._sources]:
            raise SettingsError("\n".join(problems))

    def matching(self, pattern: str) -> list[str]:
        """Return the videos whose names match a pattern with `*` and `?`, in any letter case."""
        return [video for video in self.videos if _matches(video, pattern)]

    def recording(self, video: str) -> Recording:
        """Return a video's recording.

        Files that are merely numbered count as its parts only if their pictures continue across each cut.
        """
        recording = self._as_named(video)
        if self._sources[video].is_presumed:
            check_cuts(list(recording.files().values()), self.store.digests)
        return recording

    def changed_s(self, video: str) -> float:
        """Return when one of a video's files last changed, without reading any."""
        return self._as_named(video).changed_s

    def joined_files(self) -> dict[str, list[str]]:
        """Return, for each video that is joined from several files, their names in order."""
        joined = {}
        for video in self.videos:
            with suppress(InputError):  # The frames stage reports it.
                recording = self.recording(video)
                if recording.numbering_fps is None and len(parts := recording.files()) > 1:
                    joined[video] = [composed(part.name) for part in parts.values()]
        return joined

    def _as_named(self, video: str) -> Recording:
        path, problem, _ = self._sources[video]
        if problem:
            raise InputError(problem)
        frames = self.settings.frames
        is_stereo = any(_matches(video, pattern) for pattern in frames.stereo)
        return Recording.at(path, frames.numbering_fps, frames.eye if is_stereo else None)

    def prompts_file(self, video: str) -> Path:
        """Return where a video's prompts file lies, or else where it would be put."""
        return self._prompts.find("prompts", video) or self.root / "prompts" / f"{video}.csv"

    def labels_file(self, video: str) -> Path:
        """Return where a video's phase labels lie, or else where they would be put.

        Its own file comes before a table of all cases.
        """
        if rows := self.phase_files.shared(video):
            return rows.path
        return self.phase_files.own(video) or self.root / "labels" / f"{video}-phase.txt"

    def shared_rows(self, video: str) -> PhaseTable | None:
        """Return a video's rows in a table of all cases, unless it has a file of its own."""
        return self.phase_files.table(video)

    def shared_digest(self, video: str) -> str | None:
        """Return what identifies the labels in a video's `shared_rows`, whatever the other rows say."""
        with suppress(InputError):  # Reading them reports it.
            if rows := self.phase_files.shared(video):
                return fingerprint([rows.digest, self.settings.labels.model_dump()])
        return None

    def has_labels(self, video: str) -> bool:
        """Return whether any of a video's time is given a phase. A faulty file counts."""
        return self.phase_files.has_labels(video)

    @cached_property
    def labelled_videos(self) -> list[str]:
        """Return the names of the videos that have phase labels, sorted."""
        return list(filter(self.has_labels, self.videos))

    @cached_property
    def phase_files(self) -> PhaseFiles:
        """Return what finds each video's phase labels."""
        return PhaseFiles(
            self._labels, self._sources, self.settings.procedure.phases, LabelMemory(self.store)
        )

    def tools_file(self, video: str) -> Path:
        """Return where a video's tool labels lie, or else where they would be put."""
        return self._labels.first(TOOL_KINDS, video) or self.root / "labels" / f"{video}-tool.txt"

    def triplets_file(self, video: str) -> Path:
        """Return where a video's triplet labels lie, or else where they would be put.

        CholecT50's file is preferred to CholecT45's.
        """
        if (found := self._labels.find("json", video)) and is_cholect50(found):
            return found
        return self._labels.find("triplet", video) or self.root / "labels" / f"{video}-triplet.txt"

    def tables_with(self, video: str) -> list[Path]:
        """Return the tables of all cases that have rows of a video, even if its recording is gone."""
        videos = {*self._sources, video}
        files = replace(
            self.phase_files, files=SidecarFiles(self.root / "labels", LABELS, videos), videos=videos
        )
        return sorted({rows.path for rows in files.cases.get(video, ())})

    def files_of(self, video: str) -> list[Path]:
        """Return the paths of a video's recording, prompts and labels, as far as they exist."""
        found = [self._sources[video].path] if video in self._sources else []
        kinds = ((self.root / "prompts", PROMPTS), (self.root / "labels", LABELS))
        sidecars = (SidecarFiles(*each, [video]) for each in kinds)
        return found + [path for files in sidecars for path in files.matched + files.replaced]

    def count_unused_files(self) -> int:
        """Return the number of prompt and label files that no video would ever read."""
        return len(self._strays)

    def unused_files(self) -> list[str]:
        """Return a sentence for each prompt or label file that no video would ever read, up to a limit."""
        strays = self._strays
        rest = [f"... and {len(strays) - _MOST_STRAYS} more such files."] * (len(strays) > _MOST_STRAYS)
        return [
            f"{files.why_unused(path)} {self.phase_files.fault_of(path)}".strip()
            for files, path in strays[:_MOST_STRAYS]
        ] + rest

    def model_folder(self, model: str) -> Path:
        """Return a model's folder under `models/`, whether or not it exists."""
        return self.root / "models" / model

    def user_module(self, model: str) -> tuple[Path, str]:
        """Return the file and the class that `[models]` names."""
        if model not in self.settings.models:
            raise InputError(f'This model needs its code. Under [models], add {model} = "FILE.py:CLASS".')
        return self.code(self.settings.models[model])

    def code(self, setting: str) -> tuple[Path, str]:
        """Return the file and the name in a setting of the form `FILE.py:NAME`."""
        file, _, name = setting.rpartition(":")
        return self.root / Path(file).expanduser(), name

    @cached_property
    def _sources(self) -> dict[str, FoundRecording]:
        return find_recordings(self.root / "videos", self.settings.frames)

    @cached_property
    def _prompts(self) -> SidecarFiles:
        return SidecarFiles(self.root / "prompts", PROMPTS, self._sources)

    @cached_property
    def _labels(self) -> SidecarFiles:
        return SidecarFiles(self.root / "labels", LABELS, self._sources)

    @cached_property
    def _strays(self) -> list[tuple[SidecarFiles, Path]]:
        used = self.phase_files.tables
        return [
            (files, path)
            for files in (self._prompts, self._labels)
            for path in files.strays
            if path not in used
        ]


def _matches(video: str, pattern: str) -> bool:
    return fnmatchcase(folded(video), folded(pattern).replace("[", "[[]"))
