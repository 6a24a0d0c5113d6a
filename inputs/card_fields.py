"""The parts of a model's card that the networks and the training loop use. They need no pydantic."""

from dataclasses import dataclass
from typing import Any, Literal

TOOL = "tool"
"""The class of an instrument of no stated type."""

INHERITED = "inherited"
"""The method of a calibration that rests on that of the model before it was adapted."""

Supervision = Literal["masks", "boxes", "labels"]
"""What a category was mostly learnt from. Boxes are taken to be of tips, as the public ones are."""


@dataclass(frozen=True)
class InputShape:
    """Holds the sizes that a network takes from its data. A width is 0 for what it does not read."""

    phases: int
    step_s: float = 1.0
    """The time from one frame to the next."""
    feature: int = 0
    instances: int = 0
    mask_token: int = 0
    encoder_token: int = 0
    decoder_token: int = 0
    unit_s: float = 1.0
    """The shortest dilation."""

    def dilations(self, layers: int) -> list[int]:
        """Return dilations of 1 s, 2 s, 4 s and so on (if `unit_s` is 1), in frames.

        A model then looks equally far back at any frame rate.
        """
        return [max(1, round(2**layer * self.unit_s / self.step_s)) for layer in range(layers)]


@dataclass(frozen=True)
class UnnamedVideo:
    """Records, without its name, an operation that a model has learnt from or was validated on."""

    part: Literal["train", "val"]
    mark: str = ""
    """A digest of its content ID, by which only someone who has the same file can know it."""
    number: int | None = None
    """Its number in Cholec80 and CholecT50, if it was named like one of theirs."""
    length_s: float = 0
    """It tells the operation with that number from another. It is 0 if that is not known."""


@dataclass(frozen=True)
class Source:
    """Names something that a model has learnt from, and its licence."""

    name: str
    licence: str | None = None
    """None until the site that has it packs a bundle, and states the licence or leaves it unknown."""


@dataclass(frozen=True)
class Epoch:
    """Holds one epoch's training loss and validation accuracy."""

    loss: float
    val_accuracy: float | None


@dataclass(frozen=True)
class TrainingHistory:
    """Records one optimisation: how it was set, and how it went."""

    recipe: dict[str, Any]
    curve: tuple[Epoch, ...]
    kept_epoch: int
    """Counted from 1."""

    @property
    def val_accuracy(self) -> float | None:
        """Return the kept epoch's validation accuracy, or None if there were no validation videos."""
        return self.curve[self.kept_epoch - 1].val_accuracy


@dataclass(frozen=True)
class Transitions:
    """Records the course of the training operations, from which predictions are decoded into segments."""

    counts: tuple[tuple[int, ...], ...]
    """How often each phase (row) was followed by each other."""
    segment_frames: float
    """The mean length of a segment."""


@dataclass(frozen=True)
class Calibration:
    """Records what makes a model's probabilities and intervals true on videos that it has not learnt from."""

    temperature: float
    """The logits are divided by it."""
    margin_s: float
    """It widens the interval of each start."""
    method: str
    videos: int


@dataclass(frozen=True)
class TrainingRange:
    """Records the least and the most of each trait among the training operations."""

    length_s: tuple[float, float]
    in_view: dict[str, tuple[float, float]]
    """The share of the frames that show each category."""
    appearance: tuple[float, ...] = ()
    """The mean of their images' vectors."""
    radius: float = 0
    """How far the most distant operation lies from it."""
