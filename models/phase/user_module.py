"""A torch module of the user's as a phase model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from surgtwin.inputs.card_fields import InputShape
from surgtwin.inputs.user_code import load, user_fault
from surgtwin.methods.model_inputs import twin
from surgtwin.models import ModelError
from surgtwin.models.phase.network import NetworkOutput, PhaseNetwork, SequenceArchitecture, SequenceNetwork

_TRIAL_FRAMES = 96


@dataclass(frozen=True)
class UserArchitecture(SequenceArchitecture):
    """Describes a module that `[models]` names. Its attribute `reads` lists the parts of its input."""

    network = "own"
    precision = "float32"  # The module may make tensors of its own.

    name: str
    code: tuple[Path, str]
    """Its file and its class. They come from a study's settings, and never from a card."""

    @property
    def parts(self) -> tuple[str, ...]:
        reads = getattr(load(*self.code), "reads", super().parts)
        if not (isinstance(reads, list | tuple) and reads and all(isinstance(part, str) for part in reads)):
            raise ModelError(f'{self.code[0].name}: write reads as a list, such as ["twin", "features"].')
        return tuple(reads)

    def build(self, shape: InputShape) -> PhaseNetwork:
        return UserNetwork(*self.code, shape)

    def record(self) -> dict[str, Any]:
        return {"name": self.name, "network": self.network}


class UserNetwork(SequenceNetwork):
    """Puts a linear classifier on a module that turns (frames, width) inputs into (frames, units)."""

    def __init__(self, file: Path, class_name: str, shape: InputShape) -> None:
        super().__init__(width := twin.width(shape) + shape.feature)
        self._name, kind = f"{file.name}:{class_name}", load(file, class_name)
        try:
            self.module: Any = kind(width)
            units = self.module.eval()(torch.zeros(_TRIAL_FRAMES, width))
        except Exception as error:  # The user's code may raise anything.
            raise ModelError(f"{self._name} cannot be built and run. {user_fault(error) or error}") from error
        if not isinstance(units, Tensor) or units.ndim != 2 or len(units) != _TRIAL_FRAMES:
            raise ModelError(f"{self._name} must turn a (frames, width) tensor into a (frames, units) one.")
        self.head = nn.Linear(units.shape[1], shape.phases)
        self.check()

    def run(self, features: Tensor) -> NetworkOutput:
        units = self.module(features)
        return NetworkOutput(self.head(units)[None], units)

    @property
    def unit_weights(self) -> Tensor:
        return self.head.weight

    @torch.no_grad()
    def check(self) -> None:
        """Raise if the module looks ahead. A branch that starts at zero hides that until it is trained."""
        features = torch.randn(_TRIAL_FRAMES, len(self.centre), generator=torch.Generator().manual_seed(0))
        features = features.to(self.centre)
        whole = self.module.eval()(features)
        for frames in (1, 17, _TRIAL_FRAMES // 2):
            # Loose enough for a GPU's TF32 products.
            if (self.module(features[:frames]) - whole[:frames]).abs().max() > 2e-3 * whole.abs().max():
                raise ModelError(f"{self._name} is not causal: deleting later frames changes earlier units.")
