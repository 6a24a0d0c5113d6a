"""Every stage that a study has, and the loading of a study, whose settings the stages add to."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path

from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.settings import Settings, StageSettings, read_settings, template, with_sections
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import SETTINGS_FILE, unknown
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Stage, StepId
from surgtwin.stages.base.user_stages import user_stage

_NAMES = (
    "frames",
    "sightings",
    "prompts",
    "masks",
    "scene",
    "quality",
    "depth",
    "relief",
    "features",
    "embeddings",
    "outside",
    "redaction",
    "phase",
    "counterfactual",
    "concepts",
    "explanation",
)
"""Each comes after those that it reads. The stage `masks` is the class `Masks` in `stages/masks.py`."""

TWIN = ("masks", "depth")


class _BuiltInStages(Mapping[str, type[Stage]]):
    """Imports a stage when it is first asked for, so that a stage may itself use this registry."""

    @cache  # noqa: B019 - there is one instance
    def __getitem__(self, name: str) -> type[Stage]:
        if name not in _NAMES:
            raise KeyError(name)
        return getattr(import_module(f"surgtwin.stages.{name}"), name.title().replace("_", ""))

    def __iter__(self) -> Iterator[str]:
        return iter(_NAMES)

    def __len__(self) -> int:
        return len(_NAMES)

    __hash__ = object.__hash__


STAGES = _BuiltInStages()


def stage_names(settings: Settings) -> list[str]:
    """Return the names of the built-in stages, and then those of the study's own."""
    return [*STAGES, *settings.stages]


def stage_named(context: Context, name: str) -> type[Stage]:
    """Return a built-in stage, or load one of the study's own."""
    if name in STAGES:
        return STAGES[name]
    if name not in context.settings.stages:
        known = unknown("stage", name, stage_names(context.settings))
        raise InputError(f"{known} A stage of your own needs a line under [stages].")
    return user_stage(context, name)


def step_id(stage: str, video: str | None) -> StepId:
    """Return the step that gives a video this stage's result, which may be one for the whole study."""
    return StepId(stage, video if stage not in STAGES or STAGES[stage].per_video else None)


def with_sources(context: Context, names: Iterable[str]) -> list[str]:
    """Return these stages, and all that they always read, directly or not."""
    found = list(names)
    for name in found:  # It grows.
        found += [source for source in stage_named(context, name).reads if source not in found]
    return found


def sections() -> list[type[StageSettings]]:
    """Return the sections that the stages add to a study's settings."""
    return [stage.settings for stage in STAGES.values() if stage.settings]


@cache
def settings_class() -> type[Settings]:
    """Return the class of a whole `surgtwin.toml`."""
    return with_sections(sections())


def settings_template() -> str:
    """Return the commented `surgtwin.toml` that a new study gets."""
    return template(sections())


def load_study(root: str | os.PathLike[str]) -> StudyFolder:
    """Read a study's settings. It runs none of the study's code."""
    folder = Path(root).expanduser().resolve()
    if not (folder / SETTINGS_FILE).is_file():
        raise SettingsError(f"{folder} has no {SETTINGS_FILE}. `surgtwin init` makes a study.")
    settings = read_settings(folder / SETTINGS_FILE, settings_class())
    if taken := sorted(settings.stages.keys() & _NAMES):
        raise SettingsError(f"{SETTINGS_FILE}: [stages] {taken[0]} is a stage of surgtwin. Rename yours.")
    return StudyFolder(folder, settings)


def create_study(root: Path) -> None:
    """Make whichever of a study's folders and settings are missing."""
    for folder in ("videos", "prompts", "labels", "models"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    if not (root / SETTINGS_FILE).exists():
        (root / SETTINGS_FILE).write_text(settings_template(), "utf-8")
