"""A torch module of the user's as a phase model."""

import runpy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from surgtwin.models import ModelError
from surgtwin.models.architecture import Shape
from surgtwin.models.phase_network import Output, SequenceNetwork

_TRIAL_FRAMES = 96


class OwnNetwork(SequenceNetwork):
    """The module turns (frames, width) features into (frames, units). The classifier on top is ours."""

    def __init__(self, file: Path, class_name: str, shape: Shape) -> None:
        super().__init__(shape.feature)
        self._name = f"{file.name}:{class_name}"
        try:
            self.module: Any = runpy.run_path(str(file))[class_name](shape.feature)
            units = self.module.eval()(torch.zeros(_TRIAL_FRAMES, shape.feature))
        except Exception as error:  # The user's code may raise anything.
            raise ModelError(f"{self._name} cannot be built and run: {error!r}.") from error
        if not isinstance(units, Tensor) or units.ndim != 2 or len(units) != _TRIAL_FRAMES:
            raise ModelError(f"{self._name} must turn a (frames, width) tensor into a (frames, units) one.")
        self.head = nn.Linear(units.shape[1], shape.phases)
        self.check_causal()

    def run(self, features: Tensor) -> Output:
        units = self.module(features)
        return Output(self.head(units)[None], units)

    @property
    def unit_weights(self) -> Tensor:
        return self.head.weight

    @torch.no_grad()
    def check_causal(self) -> None:
        """Worth repeating after training: a branch that starts at zero hides its leak until then."""
        features = torch.randn(_TRIAL_FRAMES, len(self.centre), generator=torch.Generator().manual_seed(0))
        features = features.to(self.centre)
        whole = self.module.eval()(features)
        for frames in (1, 17, _TRIAL_FRAMES // 2):
            # Loose enough for a GPU's TF32 products.
            if (self.module(features[:frames]) - whole[:frames]).abs().max() > 2e-3 * whole.abs().max():
                raise ModelError(f"{self._name} is not causal: deleting later frames changes earlier units.")
