"""`surgtwin.toml`. Each stage adds a section of its own to those here."""

import json
import re
import textwrap
import tomllib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    create_model,
    field_validator,
    model_validator,
)

from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.label_formats import CHOLEC80, FORMATS, FormatName
from surgtwin.inputs.limits import LEAST_FPS, MOST_FPS
from surgtwin.inputs.text import plain, read_text, unknown

MODEL_NAME = r"^\w[\w.-]*$"
_INSTRUMENT_WORDS = (
    "applier|aspirator|bipolar|cannula|cautery|clipper|dissector|driver|forceps|grasper|holder|hook|instrument|"
    "irrigator|knife|probe|retractor|scalpel|scissors|sealer|shears|snare|spatula|stapler|suction|tool"
)

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]
Rate = Annotated[float, Field(ge=LEAST_FPS, le=MOST_FPS, strict=True)]
Count = Annotated[int, Field(gt=0, le=10**6, strict=True)]
Name = Annotated[str, Field(min_length=1)]
Flag = Annotated[bool, Field(strict=True)]
Code = Annotated[str, Field(pattern=r"^.+\.py:\w+$")]
"""A file of the user's, and the name of a class or function in it."""
Origin = Annotated[int, Field(ge=0, le=1, strict=True)]
Eye = Literal["left", "right"]
Profile = Literal["fast", "reference"]
Precision = Literal["auto", "float32", "bfloat16"]


class Section(BaseModel):
    """Holds one table of the settings file. It is frozen, and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class StageSettings(Section):
    """Holds the section of one stage, which that stage's file defines."""

    section: ClassVar[str]
    template: ClassVar[str]
    """Its lines in the file that `surgtwin init` writes, with every key and its default."""


class ModelSettings(StageSettings):
    """Holds the section of a stage that runs a pretrained model."""

    model: Name
    """A hub name, or a folder relative to the study."""
    may_be_file: ClassVar[bool] = False
    """Whether `model` may also be a single checkpoint."""


S = TypeVar("S", bound=StageSettings)


class Procedure(Section):
    """Holds `[procedure]`: the instances to track and the phases to recognise."""

    instances: tuple[Name, ...] = Field(
        default=(
            "gallbladder",
            "left_grasper",
            "top_grasper",
            "right_grasper",
            "bipolar",
            "hook",
            "scissors",
            "clipper",
            "irrigator",
            "specimen_bag",
        ),
        min_length=1,
        max_length=255,
    )
    instruments: tuple[Name, ...] | None = None
    phases: tuple[Name, ...] = Field(default=CHOLEC80, min_length=2)

    def is_instrument(self, instance: str) -> bool:
        """Say whether an instance is a rigid instrument: as `instruments` lists it, or else by its name."""
        if self.instruments is None:
            return bool(re.search(_INSTRUMENT_WORDS, plain(instance)))
        return instance in self.instruments

    @model_validator(mode="after")
    def _instruments_are_instances(self) -> Self:
        if strangers := [name for name in self.instruments or () if name not in self.instances]:
            raise ValueError(unknown("instance", strangers[0], self.instances).removesuffix("."))
        return self

    @field_validator("instances", "phases")
    @classmethod
    def _distinct(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len({plain(name) for name in names}) < len(names):
            raise ValueError("two names are the same apart from case and punctuation")
        return names


class FrameSettings(Section):
    """Holds `[frames]`: how recordings are found, and how frames are sampled from them."""

    fps: Rate = 1.0
    numbering_fps: Rate | None = None
    longest_side: Annotated[Count, Field(ge=64)] = 1024
    keep_gb: Annotated[float, Field(ge=0, allow_inf_nan=True)] = 100
    subfolders: Literal["auto", "parts", "operations"] = "auto"
    eye: Eye | None = None
    stereo: tuple[Name, ...] = ("*",)

    @model_validator(mode="after")
    def _has_eye(self) -> Self:
        if self.stereo != ("*",) and not self.eye:
            raise ValueError('stereo videos need eye = "left" or "right"')
        return self


class LabelSettings(Section):
    """Holds `[labels]`: how label files count. Whatever is left unset comes from the format."""

    format: FormatName = "cholec80"
    fps: Rate | None = None
    tool_fps: Rate | None = None
    first_frame: Origin | None = None
    first_phase: Origin | None = None


class PhaseSettings(Section):
    """Holds `[phase]`: which trained model recognises the phases."""

    model: Name = "dt-former"


class Split(Section):
    """Holds `[split]`: the training, validation and test videos, as lists or as a named Cholec80 split."""

    name: Literal["40/40", "32/8/40", "40/8/32"] | None = None
    train: tuple[Name, ...] = ()
    val: tuple[Name, ...] = ()
    test: tuple[Name, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        """A name gives the numbers of Cholec80's videos in each part, in their order."""
        if not isinstance(given, dict) or given.get("name") not in ("40/40", "32/8/40", "40/8/32"):
            return given
        if any(given.get(part) for part in ("train", "val", "test")):
            raise ValueError("give either a name or lists of videos, not both")
        train, *_, test = map(int, given["name"].split("/"))
        videos = [f"video{number:02}" for number in range(1, 81)]
        return given | {"train": videos[:train], "val": videos[train:-test], "test": videos[-test:]}

    @model_validator(mode="after")
    def _disjoint(self) -> Self:
        if twice := [name for name, n in Counter(self.train + self.val + self.test).items() if n > 1]:
            raise ValueError(f"{', '.join(twice)} may be listed only once")
        return self


class RecipeSettings(Section):
    """Holds what the settings change of a training recipe."""

    width: Annotated[Count, Field(le=2**14)] | None = None
    depth: Annotated[Count, Field(le=48)] | None = None
    heads: Count | None = None
    kca: Flag | None = None
    epochs: Count | None = None
    backbone: Name | None = None
    chunk: Count | None = None
    calibration_folds: Annotated[int, Field(ge=0, le=100, strict=True)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63, strict=True)] = 0


class ModelRecipeSettings(RecipeSettings):
    """Holds `[training.MODEL]`: the changes to one model's recipe."""

    learning_rate: Positive | None = None
    batch_size: Count | None = None


class TrainingSettings(RecipeSettings):
    """Holds `[training]`, and under it a table for each model that has its own."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, ModelRecipeSettings] = Field(init=False)

    @property
    def by_model(self) -> dict[str, ModelRecipeSettings]:
        """Return the `[training.MODEL]` tables by the model's name."""
        return self.__pydantic_extra__

    def of(self, model: str, shared: Collection[str] = ("seed",)) -> ModelRecipeSettings:
        """Return a model's own table, filled up with the `shared` keys of `[training]`."""
        own = self.by_model.get(model, ModelRecipeSettings()).model_dump(exclude_unset=True)
        return ModelRecipeSettings(**self.model_dump(include=set(shared), exclude_unset=True) | own)


class ClusterSettings(Section):
    """Holds `[cluster]`: how many workers to start, or which Dask scheduler to join."""

    workers: Annotated[Count, Field(le=1024)] | None = None
    address: Annotated[str, Field(pattern=r"^(tcp|tls)://\S+:\d+$")] | None = None
    wait_s: Positive = 600.0


class ScheduleSettings(Section):
    """Holds `[schedule]`: when `surgtwin serve` looks for new work, and which stages it updates."""

    cron: Annotated[str, Field(pattern=r"^\S+( +\S+){4}$")] = "*/10 * * * *"
    timezone: Name = "UTC"
    to: tuple[Name, ...] = ()
    settle_s: Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)] = 120.0


class Settings(Section):
    """Holds the sections of a settings file. `with_sections` adds those of the stages."""

    procedure: Procedure = Procedure()
    frames: FrameSettings = FrameSettings()
    labels: LabelSettings = LabelSettings()
    phase: PhaseSettings = PhaseSettings()
    split: Split = Split()
    groups: dict[Name, Annotated[tuple[Name, ...], Field(min_length=1)]] = {}
    training: TrainingSettings = TrainingSettings()
    models: dict[Annotated[str, Field(pattern=MODEL_NAME)], Code] = {}
    stages: dict[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,39}$")], Code] = {}
    cluster: ClusterSettings = ClusterSettings()
    schedule: ScheduleSettings = ScheduleSettings()

    @model_validator(mode="after")
    def _phases_of_format(self) -> Self:
        if "phases" not in self.procedure.model_fields_set:
            procedure = self.procedure.model_copy(update={"phases": FORMATS[self.labels.format].phases})
            object.__setattr__(self, "procedure", procedure)  # The model is frozen.
        return self

    def of(self, kind: type[S]) -> S:
        """Return a stage's section."""
        return getattr(self, kind.section)


def with_sections(sections: Sequence[type[StageSettings]]) -> type[Settings]:
    """Return the class of a whole settings file, which has these stages' sections too."""
    fields: dict[str, Any] = {kind.section: (kind, kind()) for kind in sections}
    return create_model("Settings", __base__=Settings, **fields)


def template(sections: Sequence[type[StageSettings]]) -> str:
    """Return the commented file that `surgtwin init` writes."""
    own = "\n".join(f"[{kind.section}]{textwrap.dedent(kind.template).rstrip()}\n" for kind in sections)
    return Path(__file__).with_name("surgtwin.toml").read_text("utf-8").replace("# STAGES\n", own)


def with_values(text: str, values: Mapping[str, Mapping[str, Any]], remark: str) -> str:
    """Return the `template` with these values, by section and key, each in place of its key's line."""
    lines, section = text.splitlines(), ""
    for number, line in enumerate(lines):
        if header := re.match(r"\[(\w+)\]", line):
            section = header[1]
        elif (key := re.match(r"(?:# )?(\w+) = ", line)) and key[1] in values.get(section, ()):
            lines[number] = (
                f"{key[1]} = {json.dumps(values[section][key[1]], ensure_ascii=False)}   # {remark}"
            )
    return "\n".join(lines) + "\n"


def read_settings(path: Path, kind: type[Settings]) -> Settings:
    """Read a settings file. One error lists all of its problems."""
    try:
        return kind.model_validate(tomllib.loads(read_text(path)))
    except InputError as error:
        raise SettingsError(str(error)) from None
    except ValidationError as error:
        raise SettingsError(
            "\n".join(f"{path.name}: {_sentence(found, kind)}" for found in error.errors())
        ) from None
    except ValueError as error:
        raise SettingsError(f"{path.name} is not valid TOML: {error}.") from None
    except RecursionError:
        raise SettingsError(f"{path.name} has brackets nested far deeper than any setting needs.") from None


def _sentence(problem: Any, kind: type[Settings]) -> str:
    section, *keys = problem["loc"]
    if section == "training" and keys and keys[0] not in RecipeSettings.model_fields:
        if len(keys) == 1 and keys[0] in ModelRecipeSettings.model_fields:
            return f"[training] {keys[0]} differs from model to model. Set it under [training.MODEL]."
        if len(keys) == 1:
            return unknown("key of [training]", keys[0], RecipeSettings.model_fields)
        section, keys = f"training.{keys[0]}", keys[1:]
        if problem["type"] == "extra_forbidden":
            return unknown(f"key of [{section}]", keys[0], ModelRecipeSettings.model_fields)
    if problem["type"] == "extra_forbidden":
        if not keys:
            return unknown("section", section, kind.model_fields)
        known = type(kind.model_fields[section].default).model_fields
        return unknown(f"key of [{section}]", keys[0], known)
    if section == "models" and keys:
        return f'[models] {keys[0]}: write a plain name, then = "FILE.py:CLASS".'
    if section == "stages" and keys:
        return f'[stages] {keys[0]}: write a name of small letters, digits and _, then = "FILE.py:FUNCTION".'
    if section == "groups" and keys:
        return f'[groups] {keys[0]}: write a list of videos, such as ["video41", "lyon_*"].'
    message = problem["msg"].removeprefix("Value error, ").replace("a valid tuple", "a list in [ ]")
    if not keys:
        return f"[{section}]: {message}."
    return f"[{section}] {keys[0]} = {repr(problem['input'])[:200]}: {message}."
