"""`models/MODEL/card.json`: what a trained phase model is, and what it was trained on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.study import Study
from surgtwin.inputs.text import read_text, shown, unknown
from surgtwin.models.architecture import Architecture, Shape

CARD = "card.json"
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


class Card(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format_version: Literal[1] = 1
    weights: str = Field(pattern=r"^[\w-]+\.safetensors$")
    backbone: str | None = Field(default=None, pattern=r"^[\w-]+$")
    """The subfolder of a backbone that was fine-tuned for this model."""
    architecture: Architecture = Field(discriminator="network")
    shape: Shape
    phases: tuple[str, ...]
    inputs: dict[str, Any]
    """The settings under which its inputs mean what they meant in training."""
    stand_in: str | None = None
    train: dict[str, str] = {}
    """Names and content IDs of the training videos."""
    val: dict[str, str] = {}
    training: Fit | None = None
    fine_tuning: Fit | None = None
    imported: str | None = None
    """The SHA-256 of the checkpoint that it came from. Its training videos are then unknown."""


def read_card(folder: Path) -> Card:
    try:
        return Card.model_validate_json(read_text(folder / CARD))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InputError(
            f"models/{shown(folder / CARD)} is not a model card: {where} {first['msg']}."
        ) from None


def trained_models(study: Study, wanted: Sequence[str] = ()) -> Sequence[str]:
    """The `wanted` ones, checked; by default, all but those that have been replaced."""
    there = sorted(card.parent.name for card in study.root.glob(f"models/[!.]*/{CARD}"))
    if problems := [unknown("trained model", name, there) for name in wanted if name not in there]:
        raise SettingsError("\n".join(problems))
    if not there:
        raise SettingsError("There is no trained model in models/. `surgtwin train` makes one.")
    return list(dict.fromkeys(wanted)) or [name for name in there if not name.endswith(PREVIOUS)]
