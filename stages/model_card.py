"""`models/MODEL/card.json`: what a trained phase model is, and what it was trained on."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from surgtwin.inputs import InputError
from surgtwin.inputs.text import read_text, shown
from surgtwin.models.architecture import Architecture, TwinShape

CARD = "card.json"


class Epoch(BaseModel):
    loss: float
    val_accuracy: float | None


class Card(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format_version: Literal[1] = 1
    kind: Literal["dt-former"]
    weights: str = Field(pattern=r"^[\w-]+\.safetensors$")
    architecture: Architecture
    twin_shape: TwinShape
    phases: tuple[str, ...]
    twin: dict[str, Any]
    """The settings under which the twin means what it meant in training."""
    stand_in: str | None
    recipe: dict[str, Any]
    train: dict[str, str]
    """Names and content IDs of the training videos."""
    val: dict[str, str]
    curve: tuple[Epoch, ...]
    kept_epoch: int


def read_card(folder: Path) -> Card:
    try:
        return Card.model_validate_json(read_text(folder / CARD))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InputError(
            f"models/{shown(folder / CARD)} is not a model card: {where} {first['msg']}."
        ) from None
