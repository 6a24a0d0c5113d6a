"""Surgformer and DT Former learn from every frame as the last of a clip."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import default_collate

from surgtwin.experiments.training import augmentation
from surgtwin.experiments.training.lesson import Lesson
from surgtwin.experiments.training.recipes import ClipRecipe
from surgtwin.experiments.training.videos import Parts, Targets, Video
from surgtwin.models.phase_network import Batch, PhaseNetwork
from surgtwin.stages.contract import spans, stack
from surgtwin.stages.model_input import Frame, clip

_LABEL_SMOOTHING = 0.1
_EMBEDDINGS = ("patch_embed", "cls_token", "pos_embed", "time_embed")


class ClipLesson(Lesson):
    def __init__(self, network: PhaseNetwork, recipe: ClipRecipe, videos: Parts) -> None:
        super().__init__()
        self.network, self._recipe, self._videos = network, recipe, videos
        self._targets, self._phases = Targets(videos.train), len(network.unit_weights)
        self.examples, self.validation_videos = len(self._targets), len(videos.val)

    def batch(self, numbers: Sequence[int]) -> Batch:
        targets = [(self._videos.train[video], row) for video, row in map(self._targets.__getitem__, numbers)]
        batch = default_collate([self._augmented(self._clip(video, row)) for video, row in targets])
        truth = F.one_hot(torch.tensor([video.phase[row] for video, row in targets]), self._phases).float()
        if self._recipe.augments_pixels and self._recipe.architecture.reads == ("frames",):
            batch["rgb"], truth = augmentation.mix(batch["rgb"], truth)
        return batch | {"truth": truth}

    def forward(self, batch: Batch) -> Tensor:
        logits = self.network(batch).logits[-1]
        return F.cross_entropy(logits.float(), batch["truth"], label_smoothing=_LABEL_SMOOTHING)

    def accuracy(self, video: int) -> float:
        held_out = self._videos.val[video]
        logits = [
            self.network.read(stack(self._clip(held_out, row) for row in rows)).logit
            for rows in spans(0, len(held_out), self._recipe.schedule.chunk)
        ]
        return float(np.mean(np.concatenate(logits).argmax(1) == held_out.phase))

    def layers_below_top(self, parameter: str) -> int:
        depth, (_, _, part, *rest) = self._recipe.architecture.depth, parameter.split(".")
        return depth + 1 if part in _EMBEDDINGS else depth - int(rest[0]) if part == "blocks" else 0

    def _clip(self, video: Video, row: int) -> Frame:
        return clip(video.frame, video.time_s, row, self._recipe.architecture)

    def _augmented(self, arrays: Frame) -> augmentation.Sample:
        """A twin is only cropped. A flip would exchange the left and right graspers."""
        sample = {name: torch.tensor(value) for name, value in arrays.items()}
        if not (self._recipe.augments_pixels and "rgb" in sample):
            return augmentation.crop(sample)
        has_twin = len(sample) > 1
        sample = augmentation.crop(
            sample | {"rgb": augmentation.rand_augment(sample["rgb"], colours_only=has_twin)}
        )
        return sample if has_twin else {"rgb": augmentation.erase(augmentation.flip(sample["rgb"]))}
