"""A study's folder: where each kind of file lies, and which videos it holds."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.recording import VIDEO_SUFFIXES, Recording, visible
from surgtwin.inputs.settings import TEMPLATE, Settings, read_settings
from surgtwin.inputs.text import unknown
from surgtwin.storage_schema.store import Store

SETTINGS_FILE = "surgtwin.toml"


@dataclass(frozen=True)
class Experiment:
    """Work with another model than the settings name. Its results are listed apart, and displace none."""

    name: str
    model: str | None
    """A folder under `models/`, or None while it is being trained."""
    backbone: str | None = None


@dataclass(frozen=True)
class Study:
    root: Path
    settings: Settings
    experiment: Experiment | None = None

    @classmethod
    def load(cls, root: str | os.PathLike[str]) -> Self:
        folder = Path(root).expanduser().resolve()
        if not (folder / SETTINGS_FILE).is_file():
            raise SettingsError(f"{folder} has no {SETTINGS_FILE}. `surgtwin init` makes a study.")
        return cls(folder, read_settings(folder / SETTINGS_FILE))

    @property
    def store(self) -> Store:
        return Store(self.root / "store", self.experiment.name if self.experiment else None)

    def trying(self, experiment: Experiment | None) -> Self:
        return replace(self, experiment=experiment)

    @property
    def videos(self) -> list[str]:
        return sorted(self._sources)

    def require(self, videos: Iterable[str]) -> None:
        if problems := [unknown("video", name, self.videos) for name in videos if name not in self._sources]:
            raise SettingsError("\n".join(problems))

    def recording(self, video: str) -> Recording:
        path, *others = self._sources[video]
        if others:
            raise InputError(f"videos/{path.name} and videos/{others[0].name} share a name. Rename one.")
        return Recording.at(path, self.settings.frames.numbering_fps)

    def prompts_file(self, video: str) -> Path:
        return self.root / "prompts" / f"{video}.csv"

    def labels_file(self, video: str) -> Path:
        return self.root / "labels" / f"{video}-phase.txt"

    def tools_file(self, video: str) -> Path:
        return self.root / "labels" / f"{video}-tool.txt"

    def triplets_file(self, video: str) -> Path:
        """CholecT50's, or else CholecT45's."""
        newer = self.root / "labels" / f"{video}.json"
        return newer if newer.exists() else self.root / "labels" / f"{video}-triplet.txt"

    def features_file(self, video: str) -> Path:
        return self.root / Path(self.settings.features.folder or "").expanduser() / f"{video}.npy"

    def model_folder(self, model: str) -> Path:
        return self.root / "models" / model

    def own_module(self, model: str) -> tuple[Path, str]:
        """The file and the class that `[models]` names."""
        if model not in self.settings.models:
            raise InputError(f'This model needs its code. Under [models], add {model} = "FILE.py:CLASS".')
        file, _, class_name = self.settings.models[model].rpartition(":")
        return self.root / Path(file).expanduser(), class_name

    @cached_property
    def _sources(self) -> dict[str, list[Path]]:
        sources = defaultdict(list)
        for path in visible(self.root / "videos"):
            if path.is_dir():
                sources[path.name].append(path)
            elif path.suffix.casefold() in VIDEO_SUFFIXES:
                sources[path.stem].append(path)
        return dict(sources)


def create_study(root: Path) -> None:
    """Make whichever of a study's folders and settings are missing."""
    for folder in ("videos", "prompts", "labels", "models"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    if not (root / SETTINGS_FILE).exists():
        (root / SETTINGS_FILE).write_bytes(TEMPLATE.read_bytes())
