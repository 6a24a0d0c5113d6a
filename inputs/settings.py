"""`surgtwin.toml`. The commented file that `surgtwin init` writes lies beside this one."""

import tomllib
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.text import plain, read_text, unknown

TEMPLATE = Path(__file__).with_name("surgtwin.toml")

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]
Count = Annotated[int, Field(gt=0, strict=True)]
Name = Annotated[str, Field(min_length=1)]
Profile = Literal["fast", "reference"]
Precision = Literal["auto", "float32", "bfloat16"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Procedure(Section):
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
    phases: tuple[Name, ...] = Field(
        default=(
            "Preparation",
            "CalotTriangleDissection",
            "ClippingCutting",
            "GallbladderDissection",
            "GallbladderPackaging",
            "CleaningCoagulation",
            "GallbladderRetraction",
        ),
        min_length=2,
    )

    @field_validator("instances", "phases")
    @classmethod
    def _distinct(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len({plain(name) for name in names}) < len(names):
            raise ValueError("two names are the same apart from case and punctuation")
        return names


class Frames(Section):
    fps: Positive = 1.0
    numbering_fps: Positive | None = None
    longest_side: Annotated[int, Field(ge=64, strict=True)] = 1024


class Masks(Section):
    model: Name = "facebook/sam2.1-hiera-tiny"
    profile: Profile = "fast"
    precision: Precision = "auto"


class Depth(Section):
    model: Name = "depth-anything/Depth-Anything-V2-Small-hf"
    profile: Profile = "fast"
    precision: Precision = "auto"


class Embeddings(Section):
    model: Name = "google/siglip-base-patch16-224"
    precision: Precision = "auto"


class Phase(Section):
    model: Name = "dt-former"


class Concepts(Section):
    file: Name | None = None
    probe: tuple[Name, ...] = ()
    sequence_frames: Count = 10
    sequence_step_s: Positive = 5.0


class Split(Section):
    train: tuple[Name, ...] = ()
    val: tuple[Name, ...] = ()
    test: tuple[Name, ...] = ()

    @model_validator(mode="after")
    def _disjoint(self) -> Self:
        if twice := [name for name, n in Counter(self.train + self.val + self.test).items() if n > 1]:
            raise ValueError(f"{', '.join(twice)} may be listed only once")
        return self


class Training(Section):
    """Whatever is left unset comes from the recipe."""

    width: Count | None = None
    depth: Count | None = None
    heads: Count | None = None
    epochs: Count | None = None
    seed: Annotated[int, Field(ge=0, strict=True)] = 0


class Cluster(Section):
    workers: Count | None = None


class Settings(Section):
    procedure: Procedure = Procedure()
    frames: Frames = Frames()
    masks: Masks = Masks()
    depth: Depth = Depth()
    embeddings: Embeddings = Embeddings()
    phase: Phase = Phase()
    concepts: Concepts = Concepts()
    split: Split = Split()
    training: Training = Training()
    cluster: Cluster = Cluster()


def read_settings(path: Path) -> Settings:
    try:
        return Settings.model_validate(tomllib.loads(read_text(path)))
    except InputError as error:
        raise SettingsError(str(error)) from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path.name} is not valid TOML: {error}.") from None
    except ValidationError as error:
        raise SettingsError(
            "\n".join(f"{path.name}: {_sentence(found)}" for found in error.errors())
        ) from None


def _sentence(problem: Any) -> str:
    section, *keys = problem["loc"]
    if problem["type"] == "extra_forbidden":
        if not keys:
            return unknown("section", section, Settings.model_fields)
        known = type(Settings.model_fields[section].default).model_fields
        return unknown(f"key of [{section}]", keys[0], known)
    message = problem["msg"].removeprefix("Value error, ").replace("a valid tuple", "a list in [ ]")
    return f"[{section}] {keys[0]} = {problem['input']!r}: {message}." if keys else f"[{section}]: {message}."
