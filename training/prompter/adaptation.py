"""How a trained prompter learns from a few corrections, without the examples that first taught it."""

import copy

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from surgtwin.models.phase.network import Batch
from surgtwin.models.prompter.classifier import PatchClassifier
from surgtwin.training.prompter.categories import LearntCategories
from surgtwin.training.prompter.tasks import ClassifierTask

_KEEPING = 2.0
"""The weight of answering as before, beside that of the corrections."""
_FOCUS = 8
"""So many of a view's patches count as one: the usual size of an instrument's tip."""


class AdaptationTask(ClassifierTask):
    """Trains the classifier further. Wherever a view says nothing, it must go on answering as it did.

    Corrections of one instrument alone would otherwise teach it that everything is that instrument.
    """

    def __init__(self, views: np.ndarray, learnt: LearntCategories, known: PatchClassifier) -> None:
        super().__init__(views, learnt)
        with torch.no_grad():
            self.classifier.output.weight.zero_()
            self.classifier.handicap.zero_()
            own = self.classifier.state_dict()
            for name, value in known.state_dict().items():
                own[name][: len(value)] = value  # New categories come last.
        self._unadapted = copy.deepcopy(self.classifier).requires_grad_(False)

    def forward(self, batch: Batch) -> Tensor:
        """Map a batch of views to their loss, with a term for each answer that has changed without cause."""
        patches = batch["patches"].float()
        # Both drop the same features, so that the term is least while nothing has changed.
        with torch.random.fork_rng([patches.device] if patches.is_cuda else []):
            before = self._unadapted(patches).sigmoid()
        logit = self.classifier(patches)
        change = F.binary_cross_entropy_with_logits(logit, before, reduction="none")
        is_open = batch["in_view"].isnan()[..., None] & (batch["inside"].sum(1, keepdim=True) == 0)
        return self._loss(logit, batch) + _KEEPING * (change * is_open).sum(2).mean() / _FOCUS
