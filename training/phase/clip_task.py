"""Surgformer and DT Former learn from every frame as the last of a clip."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import default_collate

from surgtwin.flows.progress import console
from surgtwin.methods.model_inputs.base import Fields
from surgtwin.methods.time_series import spans, stack
from surgtwin.models import published
from surgtwin.models.phase.network import Batch, ClipArchitecture, PhaseNetwork
from surgtwin.training.phase import augmentation
from surgtwin.training.phase.recipe import SIZES, TrainingRecipe
from surgtwin.training.phase.videos import FrameIndex, LabelledVideo, TrainingVideos
from surgtwin.training.task import TrainingTask

_LABEL_SMOOTHING = 0.1

TIMESFORMER = "models/timesformer.safetensors"
"""Where `import-model` puts the weights that the paper recipes of the clip models start from."""


@dataclass(frozen=True)
class ClipRecipe(TrainingRecipe):
    """Trains a network that reads clips."""

    shared_sizes = SIZES

    architecture: ClipArchitecture
    pretrained: bool = False
    """Whether it starts from TimeSformer's weights, if the study has them."""
    augments_pixels: bool = False
    """As Surgformer does. Otherwise a clip is only cropped."""

    def task(self, network: PhaseNetwork, videos: TrainingVideos) -> TrainingTask:
        return ClipTask(network, self, videos)

    def initialise(self, network: PhaseNetwork, study: Path) -> Path | None:
        if not self.pretrained:
            return super().initialise(network, study)
        if not (file := study / TIMESFORMER).exists():
            console.print(
                "This model starts from random weights. The published one starts from TimeSformer's, "
                "which `surgtwin import-model` reads; without them, expect a lower accuracy."
            )
            return None
        published.start_from_timesformer(network, safetensors.torch.load_file(file))
        return file


class ClipTask(TrainingTask):
    """Trains a clip model with cross-entropy. Each frame is one example, as the last of its clip."""

    def __init__(self, network: PhaseNetwork, recipe: ClipRecipe, videos: TrainingVideos) -> None:
        super().__init__()
        self.network, self._recipe, self._videos = network, recipe, videos
        self._targets, self._phases = FrameIndex(videos.train), len(network.unit_weights)
        self.examples, self.validation_videos = len(self._targets), len(videos.val)

    def batch(self, numbers: Sequence[int]) -> Batch:
        targets = [(self._videos.train[video], row) for video, row in map(self._targets.__getitem__, numbers)]
        batch = default_collate([self._augmented(self._clip(video, row)) for video, row in targets])
        truth = F.one_hot(torch.tensor([video.truth[row] for video, row in targets]), self._phases).float()
        if self._recipe.augments_pixels and self._recipe.architecture.reads == ("frames",):
            batch["rgb"], truth = augmentation.mix(batch["rgb"], truth)
        return batch | {"truth": truth}

    def forward(self, batch: Batch) -> Tensor:
        """Map a batch of clips to their mean cross-entropy, with label smoothing."""
        logits = self.network(batch).logits[-1]
        return F.cross_entropy(logits.float(), batch["truth"], label_smoothing=_LABEL_SMOOTHING)

    def accuracy(self, video: int) -> float:
        held_out = self._videos.val[video]
        logits = [
            self.network.predict(stack(self._clip(held_out, row) for row in rows)).logit
            for rows in spans(0, len(held_out), self._recipe.schedule.chunk)
        ]
        return float(np.mean(np.concatenate(logits).argmax(1) == held_out.truth))

    def layers_below_top(self, parameter: str) -> int:
        return self.network.layers_below_top(parameter.removeprefix("network."))

    def _clip(self, video: LabelledVideo, row: int) -> Fields:
        return self._recipe.architecture.clip_format.clip(video.frame, video.labelled_s, row)

    def _augmented(self, arrays: Fields) -> augmentation.Sample:
        """Augment a clip. A twin is only cropped, since a flip would exchange left and right graspers."""
        sample = {name: torch.tensor(value) for name, value in arrays.items()}
        if not (self._recipe.augments_pixels and "rgb" in sample):
            return augmentation.crop(sample)
        has_twin = len(sample) > 1
        sample = augmentation.crop(
            sample | {"rgb": augmentation.rand_augment(sample["rgb"], colours_only=has_twin)}
        )
        return sample if has_twin else {"rgb": augmentation.erase(augmentation.flip(sample["rgb"]))}
