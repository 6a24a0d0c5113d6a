"""The card in a folder under `models/`: what a trained model is, and what it was trained on."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.card_fields import (
    Calibration,
    InputShape,
    Source,
    Supervision,
    TrainingHistory,
    TrainingRange,
    Transitions,
    UnnamedVideo,
)
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import first_problem, plain, read_text, shown, unknown
from surgtwin.storage_schema.digests import Digests
from surgtwin.storage_schema.durable import read_json
from surgtwin.storage_schema.keys import fingerprint

PROMPTER = "prompter"
PREVIOUS = "-previous"
"""Ends the name of the model that a new one replaced."""
UNADAPTED = "-unadapted"
"""Ends the name of the model from which every adaptation of another starts."""
KEPT = (PREVIOUS, UNADAPTED)
"""The endings of models that are only kept. A command uses one only if it is named."""
OFFLINE = "-offline"
"""Ends the name of every model that reads later frames too."""
DIGITS = 12
"""Of the digest that ends the name of a model's weights, and of its backbone."""

FPS, LONGEST_SIDE = "[frames] fps", "[frames] longest_side"
"""Two keys of a card's `inputs`."""

_FORMAT = 2
_VERSIONS_OF_FORMAT_1 = {"frames": 2, "masks": 3, "depth": 2, "scene": 1, "relief": 1, "features": 1}


class NewerCard(InputError):
    """A later release of surgtwin has written the model."""


class ModelCard(BaseModel):
    """Describes what every trained model has: its weights, and the videos that it learnt from."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
    file: ClassVar[str]

    format_version: Literal[1, 2] = 2
    weights: str = Field(pattern=r"^[\w-]+\.safetensors$")
    train: dict[str, str] = {}
    """Names and content IDs of the training videos."""
    val: dict[str, str] = {}
    lengths_s: dict[str, float] = {}
    """Of those videos, by name."""
    labels: dict[str, str] = {}
    """Digests of their labels."""
    prompts: dict[str, str] = {}
    """Digests of their prompts, if it learnt from their masks."""
    example_operations: tuple[str, ...] = ()
    """The operations that other examples were of, as far as their names tell."""
    unnamed: tuple[UnnamedVideo, ...] = ()
    """The videos and operations of another site."""
    sources: tuple[Source, ...] = ()
    """The datasets that it learnt from, and all that it learnt from at another site."""
    training: TrainingHistory | None = None
    adapted_from: str | None = None
    """The weights that its training started from. All that they had learnt from is recorded here too."""
    bundle: str | None = None
    """The SHA-256 of the bundle that it came from, or that its unadapted model came from."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the card in a model's folder."""
        if (found := read_json(folder / cls.file, format_version=int).get("format_version", 0)) > _FORMAT:
            raise NewerCard(
                f"models/{folder.name} has format {found}, and this surgtwin reads formats up to {_FORMAT}. "
                "Upgrade surgtwin."
            )
        try:
            return cls.model_validate_json(read_text(folder / cls.file))
        except ValidationError as error:
            file = f"models/{shown(folder / cls.file)}"
            raise InputError(f"{file} is not a model card: {first_problem(error)}.") from None

    @classmethod
    def read_whole(cls, folder: Path, digests: Digests, *, afresh: bool = False) -> Self:
        """Read the card, and raise unless each part of the model has the bytes that its name says."""
        card = cls.read(folder)
        for part in (folder / name for name in card.parts):
            files = (
                sorted([*part.glob("[!.]*.json"), *part.glob("[!.]*.safetensors")])
                if part.is_dir()
                else [part]
            )
            if not part.exists():
                raise InputError(f"models/{shown(part)} is missing. Copy the model's whole folder.")
            if named := re.search(rf"-([0-9a-f]{{{DIGITS}}})$", part.stem):
                digest = partial(digest_of, map(Path.read_bytes, files))
                by_name = {file.name: file for file in files}
                if digests.remembered(f"name of {part}", by_name, digest, afresh=afresh) != named[1]:
                    raise InputError(
                        f"models/{shown(part)} is damaged: it has other bytes than were written. "
                        "Restore it from a copy, or train the model again."
                    )
        return card

    @property
    def parts(self) -> list[str]:
        """Return the names of the files and folders that belong to the model, apart from its card."""
        return [self.weights]

    @property
    def is_adaptable_by_default(self) -> bool:
        """Return whether it knows what this study cannot teach again, so that training should keep it."""
        return bool(self.bundle or self.adapted_from)


class PrompterCard(ModelCard):
    """Describes a trained prompter: its encoder, the categories that it detects, and its examples."""

    file = "prompter.json"

    encoder: str
    """The digest of `[prompter] model`."""
    taught: dict[str, Supervision]
    """The categories that it knows, in the order of its outputs."""
    outlined: dict[str, tuple[str, ...]] = {}
    """The outliner's outputs in order, each with the categories that it covers. Empty if there is none."""
    segmenter: str | None = None
    """The digest of `[masks] model`, whose features the outliner reads."""
    examples: dict[str, int]
    """How many pictures showed each."""
    example_files: tuple[str, ...] = ()
    """Their SHA-256."""


class PhaseCard(ModelCard):
    """Describes a trained phase model: its network, what it reads, and what it learnt from."""

    file = "card.json"

    backbone: str | None = Field(default=None, pattern=r"^[\w-]+$")
    """The subfolder of a backbone that was fine-tuned for this model."""
    architecture: dict[str, Any]
    """The name of its `network`, and that network's sizes."""
    reads: tuple[str, ...] = Field(min_length=1)
    """The stages that it reads."""
    shape: InputShape
    phases: tuple[str, ...]
    inputs: dict[str, Any]
    """The settings under which its inputs mean what they meant in training."""
    stand_in: str | None = None
    stage_versions: dict[str, int] = {}
    """Of the stages that it read."""
    takes_new_labels: bool = False
    """Whether `[split] train` did not choose its videos, so that it lacks any that gets labels later."""
    prompter: str | None = None
    """The weights of the prompter, if it read masks and the study had one."""
    code: str | None = None
    """The digest of a user's own module."""
    fine_tuning: TrainingHistory | None = None
    transitions: Transitions | None = None
    calibration: Calibration | None = None
    training_range: TrainingRange | None = None
    imported: str | None = None
    """The SHA-256 of the checkpoint that it came from. Its training videos are then unknown."""

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, card: Any) -> Any:
        """Add what format 1 left to the code: the stages that a model reads, and their versions."""
        if not isinstance(card, dict) or card.get("format_version") != 1 or "reads" in card:
            return card
        match card.get("architecture"):
            case {"network": "surgformer", "reads": [*reads]}:
                pass
            case {"network": "twin-tcn", "features": features}:
                reads = ["masks", "depth", "scene", "relief", *["features"] * bool(features)]
            case _:
                reads = ["features"]
        versions = {stage: n for stage, n in _VERSIONS_OF_FORMAT_1.items() if stage in ("frames", *reads)}
        return card | {"reads": reads, "stage_versions": versions}

    @model_validator(mode="after")
    def _can_be_decoded(self) -> Self:
        if self.calibration and not (self.calibration.temperature > 0 and self.calibration.margin_s >= 0):
            raise ValueError("its calibration needs a temperature above 0, and a margin from 0")
        if counts := self.transitions and self.transitions.counts:
            is_square = {len(counts), *map(len, counts)} == {len(self.phases)}
            if not (is_square and min(map(min, counts)) >= 0 and self.transitions.segment_frames > 0):
                raise ValueError("its transitions need a count for each pair of phases, and a length above 0")
        return self

    @property
    def user_module(self) -> str | None:
        """Return its key under `[models]`, if it is the user's. Only the settings say which code to run."""
        return str(self.architecture.get("name")) if self.architecture.get("network") == "own" else None

    @property
    def is_offline(self) -> bool:
        """Return whether the model reads the whole operation, and not only what came before a frame."""
        return bool(self.architecture.get("offline"))

    @property
    def mode(self) -> str:
        """Return `offline` or `online`, as tables say it."""
        return "offline" if self.is_offline else "online"

    @cached_property
    def calibration_digest(self) -> str:
        """Return a fingerprint of all that turns its logits into segments, probabilities and flags."""
        return fingerprint(self.model_dump(include={"transitions", "calibration", "training_range"}))

    def knows(self, phases: Sequence[str]) -> bool:
        """Return whether the model's outputs are these phases, in this order."""
        return list(map(plain, self.phases)) == list(map(plain, phases))

    @property
    def parts(self) -> list[str]:
        return [self.weights, *filter(None, [self.backbone])]


def digest_of(contents: Iterable[bytes]) -> str:
    """Return the digest that names a part of a model, from its files in the order of their names."""
    digest = hashlib.sha256()
    for content in contents:
        digest.update(content)
    return digest.hexdigest()[:DIGITS]


def cards_in(study: StudyFolder) -> list[tuple[Path, type[ModelCard]]]:
    """Return the folder of each trained model of a study, with its kind of card."""
    kinds: tuple[type[ModelCard], ...] = (PrompterCard, PhaseCard)
    return [
        (file.parent, kind) for kind in kinds for file in sorted(study.root.glob(f"models/[!.]*/{kind.file}"))
    ]


def trained_models(study: StudyFolder, wanted: Sequence[str] = ()) -> Sequence[str]:
    """Return the names of the `wanted` phase models, or raise if one does not exist.

    By default, return all but those that are only kept.
    """
    there = sorted(card.parent.name for card in study.root.glob(f"models/[!.]*/{PhaseCard.file}"))
    if problems := [unknown("trained model", name, there) for name in wanted if name not in there]:
        raise SettingsError("\n".join(problems))
    if not there:
        raise SettingsError("There is no trained model in models/. `surgtwin train` makes one.")
    return list(dict.fromkeys(wanted)) or [name for name in there if not name.endswith(KEPT)]
