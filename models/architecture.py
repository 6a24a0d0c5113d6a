"""The sizes of a clip transformer, apart from the network so that they can be read without torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    """The defaults are the published sizes."""

    width: int = 768
    depth: int = 12
    heads: int = 12
    side: int = 224
    patch: int = 16
    clip_frames: int = 16
    clip_step_s: float = 4.0

    def __post_init__(self) -> None:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width = {self.width} must be even and a multiple of heads = {self.heads}")


@dataclass(frozen=True)
class TwinShape:
    """The sizes that DT Former takes from the twin."""

    instances: int
    mask_token: int
    encoder_token: int
    decoder_token: int
