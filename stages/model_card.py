"""The card in a folder under `models/`: what a trained model is, and what it was trained on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.study import Study
from surgtwin.inputs.text import first_problem, plain, read_text, shown, unknown
from surgtwin.models.architecture import Architecture, Shape
from surgtwin.models.prompter.spots import Taught

PROMPTER = "prompter"
PREVIOUS = "-previous"
"""Ends the name of the model that a new one replaced."""


class Epoch(BaseModel):
    loss: float
    val_accuracy: float | None


class Fit(BaseModel):
    """One optimisation: how it was set, and how it went."""

    recipe: dict[str, Any]
    curve: tuple[Epoch, ...]
    kept_epoch: int
    """Counted from 1."""


class AnyCard(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
    file: ClassVar[str]

    format_version: Literal[1] = 1
    weights: str = Field(pattern=r"^[\w-]+\.safetensors$")
    train: dict[str, str] = {}
    """Names and content IDs of the training videos."""
    training: Fit | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json(read_text(folder / cls.file))
        except ValidationError as error:
            file = f"models/{shown(folder / cls.file)}"
            raise InputError(f"{file} is not a model card: {first_problem(error)}.") from None

    @property
    def parts(self) -> list[str]:
        """The files and folders that belong to the model."""
        return [self.weights]

    def weights_in(self, folder: Path) -> Path:
        if not (weights := folder / self.weights).is_file():
            raise InputError(f"models/{shown(weights)} is missing. Copy the model's whole folder.")
        return weights


class PrompterCard(AnyCard):
    file = "prompter.json"

    encoder: str
    """The digest of `[prompter] model`."""
    taught: dict[str, Taught]
    """The categories that it knows, in the order of its outputs."""
    examples: dict[str, int]
    """How many pictures showed each."""
    example_files: tuple[str, ...] = ()
    """Their SHA-256."""


class Card(AnyCard):
    """Of a phase model."""

    file = "card.json"

    backbone: str | None = Field(default=None, pattern=r"^[\w-]+$")
    """The subfolder of a backbone that was fine-tuned for this model."""
    architecture: Architecture = Field(discriminator="network")
    shape: Shape
    phases: tuple[str, ...]
    inputs: dict[str, Any]
    """The settings under which its inputs mean what they meant in training."""
    stand_in: str | None = None
    val: dict[str, str] = {}
    fine_tuning: Fit | None = None
    imported: str | None = None
    """The SHA-256 of the checkpoint that it came from. Its training videos are then unknown."""

    def knows(self, phases: Sequence[str]) -> bool:
        """Whether its outputs are these, in this order."""
        return list(map(plain, self.phases)) == list(map(plain, phases))

    @property
    def parts(self) -> list[str]:
        return [self.weights, *filter(None, [self.backbone])]


def trained_models(study: Study, wanted: Sequence[str] = ()) -> Sequence[str]:
    """The `wanted` ones, checked; by default, all but those that have been replaced."""
    there = sorted(card.parent.name for card in study.root.glob(f"models/[!.]*/{Card.file}"))
    if problems := [unknown("trained model", name, there) for name in wanted if name not in there]:
        raise SettingsError("\n".join(problems))
    if not there:
        raise SettingsError("There is no trained model in models/. `surgtwin train` makes one.")
    return list(dict.fromkeys(wanted)) or [name for name in there if not name.endswith(PREVIOUS)]
