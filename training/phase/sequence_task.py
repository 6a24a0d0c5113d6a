"""The sequence models learn from one whole operation in each step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from surgtwin.inputs.labels.rows import UNLABELLED
from surgtwin.inputs.settings import ModelRecipeSettings
from surgtwin.models.phase.network import Batch, PhaseNetwork, SequenceArchitecture, SequenceNetwork
from surgtwin.training.phase.label_files import LabelExample
from surgtwin.training.phase.recipe import TrainingRecipe
from surgtwin.training.phase.splicing import Splicer, Splicing
from surgtwin.training.phase.videos import LabelledVideo, TrainingVideos
from surgtwin.training.task import TrainingTask, median_frequency_weights

_SPLICED_PER_EPOCH, _SIMULATED_PER_EPOCH = 25, 80
"""The fewest operations in an epoch. Each is made up anew, so repeats still teach."""
_REAL_PER_SIMULATED = 2 / 3
"""Real twins come at least this often. They alone show shapes, organs and the twin's true errors."""
_CROPPED = 0.1
"""The share of operations that an offline model sees only a part of."""


@dataclass(frozen=True)
class SequenceRecipe(TrainingRecipe):
    """Trains a network that reads whole operations."""

    architecture: SequenceArchitecture
    loss: Literal["tecno", "asformer"] = "asformer"
    splicing: Splicing | None = None
    """With this, it learns from operations spliced from the training videos, on standardised features."""

    def task(self, network: PhaseNetwork, videos: TrainingVideos) -> TrainingTask:
        assert isinstance(network, SequenceNetwork)
        return SequenceTask(network, self, videos)

    def with_settings(self, given: ModelRecipeSettings) -> Self:
        # Operations differ in length, so they go through the network one by one.
        recipe = super().with_settings(given)
        return replace(recipe, schedule=replace(recipe.schedule, chunk=1))


def tecno_loss(logits: Tensor, phase: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted cross-entropy of (stages, frames, phases) logits, averaged over the stages."""
    return torch.stack(
        [F.cross_entropy(stage, phase, weights, ignore_index=UNLABELLED) for stage in logits]
    ).mean()


def asformer_loss(logits: Tensor, phase: Tensor) -> Tensor:
    """Return cross-entropy + 0.15 · mean(min(Δ², 16)), summed over the stages.

    Logits are (stages, frames, phases). Δ is the change in log-probability from one frame to the next, so the
    second term penalises flicker.
    """
    log_p = logits.log_softmax(-1)
    delta = log_p[:, 1:] - log_p[:, :-1].detach()
    flicker = delta.square().clamp(max=16).sum() / max(1, delta[0].numel())
    return (
        torch.stack([F.nll_loss(stage, phase, ignore_index=UNLABELLED) for stage in log_p]).sum()
        + 0.15 * flicker
    )


class SequenceTask(TrainingTask):
    """Trains a sequence model. Each example is one whole operation, real, spliced or simulated."""

    def __init__(self, network: SequenceNetwork, recipe: SequenceRecipe, videos: TrainingVideos) -> None:
        super().__init__()
        self.network, self._loss, self._videos = network, recipe.loss, videos
        repeats = max(1, round(_REAL_PER_SIMULATED * len(videos.examples) / max(1, len(videos.train))))
        self._sources: list[LabelledVideo | LabelExample] = [*videos.examples, *[*videos.train] * repeats]
        phases = [each.truth for each in self._sources]
        self.phase_weights = torch.nn.Buffer(median_frequency_weights(phases, len(network.unit_weights)))
        self._splicer = Splicer(videos.train, recipe.splicing) if recipe.splicing and videos.train else None
        self._crops = recipe.architecture.offline and bool(recipe.splicing)
        self.examples = max(
            len(phases),
            _SPLICED_PER_EPOCH * bool(self._splicer),
            _SIMULATED_PER_EPOCH * bool(videos.examples),
        )
        self.validation_videos = len(videos.val)
        if self._splicer:
            network.centre.copy_(self._splicer.centre)
            network.spread.copy_(self._splicer.spread)

    def batch(self, numbers: Sequence[int]) -> Batch:
        (number,) = numbers
        if number >= len(self._sources) * (
            self.examples // len(self._sources)
        ):  # Too few are left for a round.
            number = int(torch.randint(len(self._sources), ()))
        operation = self._operation(self._sources[number % len(self._sources)])
        if not self._crops or torch.rand(()) >= _CROPPED:
            return operation
        # Otherwise it would take any recording's start and end for the operation's.
        first, last = sorted(torch.randint(len(operation["phase"]), (2,)).tolist())
        rows = (slice(first, None), slice(last + 1), slice(first, last + 1))[int(torch.randint(3, ()))]
        part = {name: values[rows] for name, values in operation.items()}
        return part if (part["phase"] != UNLABELLED).any() else operation

    def _operation(self, source: LabelledVideo | LabelExample) -> Batch:
        if isinstance(source, LabelExample):
            return source.simulated(self._videos.step_s)
        if self._splicer:
            return self._splicer.spliced_operation(source)
        return {"feature": torch.tensor(source.frames["feature"]), "phase": torch.tensor(source.phase)}

    def forward(self, batch: Batch) -> Tensor:
        """Map one operation to its loss, which is TeCNO's or ASFormer's as the recipe says.

        Unlabelled frames are read, as they are in prediction, but have no loss. A labelled frame weighs the
        same however few there are.
        """
        logits, phase = self.network(batch).logits, batch["phase"]
        share = (phase != UNLABELLED).float().mean()
        if self._loss == "tecno":
            return share * tecno_loss(logits, phase, self.phase_weights)
        return share * asformer_loss(logits, phase)

    def accuracy(self, video: int) -> float:
        held_out = self._videos.val[video]
        logit = self.network.predict({"feature": np.asarray(held_out.frames["feature"])}).logit
        return float(np.mean(logit[held_out.labelled].argmax(1) == held_out.truth))
