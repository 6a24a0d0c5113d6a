"""The sizes of the phase models, apart from the networks so that they can be read without torch.

The defaults are the published sizes.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal


@dataclass(frozen=True)
class ClipArchitecture:
    """Surgformer and DT Former, which read a short clip that ends at the frame."""

    reads: tuple[Literal["frames", "masks", "depth"], ...] = ("masks", "depth")
    width: int = 768
    depth: int = 12
    heads: int = 12
    side: int = 224
    patch: int = 16
    clip_frames: int = 16
    clip_step_s: float = 4.0
    kca: bool = False
    network: Literal["surgformer"] = "surgformer"

    def __post_init__(self) -> None:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width = {self.width} must be even and a multiple of heads = {self.heads}")


@dataclass(frozen=True)
class TeCNOArchitecture:
    reads: ClassVar = ("features",)
    width: int = 64
    depth: int = 8
    stages: int = 2
    relu: bool = True
    """Before each classifier, as in SurgX's copy. The original has none."""
    other_outputs: tuple[int, int] = (0, 0)
    """How many outputs come before and after the phases, in a model that was trained on a second task."""
    network: Literal["tecno"] = "tecno"


@dataclass(frozen=True)
class ASFormerArchitecture:
    reads: ClassVar = ("features",)
    width: int = 256
    depth: int = 10
    decoders: int = 3
    network: Literal["asformer"] = "asformer"

    def __post_init__(self) -> None:
        if self.width < 2:
            raise ValueError("width must be at least 2")


@dataclass(frozen=True)
class TwinArchitecture:
    features: bool = False
    """Whether it reads the picture's features too."""
    width: int = 48
    depth: int = 13
    """So it looks back four and a half hours."""
    network: Literal["twin-tcn"] = "twin-tcn"

    @property
    def reads(self) -> tuple[str, ...]:
        return ("masks", "depth", "scene", "relief", *["features"] * self.features)


@dataclass(frozen=True)
class OwnArchitecture:
    reads: ClassVar = ("features",)
    name: str
    """A key of `[models]`. Only a study's settings say which code to run, never a model's card."""
    network: Literal["own"] = "own"


SequenceArchitecture = TeCNOArchitecture | ASFormerArchitecture | TwinArchitecture | OwnArchitecture
Architecture = ClipArchitecture | SequenceArchitecture


@dataclass(frozen=True)
class Shape:
    """What a network takes from its data. A width is 0 for what it does not read."""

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
        """1 s, 2 s, 4 s and so on, in frames. A model then looks equally far back at any frame rate."""
        return [max(1, round(2**layer * self.unit_s / self.step_s)) for layer in range(layers)]
