"""How the prompter's two parts learn: what is kept of each view, and the loss."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from surgtwin.inputs.card_fields import TOOL
from surgtwin.methods.detection.regions import LEAST_SHARE
from surgtwin.methods.detection.spots import GRID, SIDE, STRONGEST
from surgtwin.methods.imaging.content_box import WHOLE, square
from surgtwin.models.phase.network import Batch
from surgtwin.models.prompter.classifier import PatchClassifier, inner_layers
from surgtwin.models.prompter.encoder import PatchEncoder
from surgtwin.models.prompter.outliner import SAM_SIDE, Outliner
from surgtwin.models.sam2.encoder import ImageFeatures
from surgtwin.models.sam2.network import Sam2
from surgtwin.training.prompter.categories import LearntCategories
from surgtwin.training.prompter.examples import Example
from surgtwin.training.prompter.views import View
from surgtwin.training.task import TrainingTask

_MAYBE_INCOMPLETE = 0.2
"""The weight of an image's background if nobody has looked for some type of instrument in it."""
_DICE_PIXELS = 30
_CALIBRATION_VIEWS, _LOOK_ALIKE = 100, 0.55
"""Tissue that only looks like an organ gets less than this share of the organ's usual logit."""
_PLACE_WEIGHT = 0.3 / 8
_TIP_PATCHES = 8
_LABEL_WEIGHT = 3.0
_MOST_HANDICAP = 1.2
_RULED_OUT, _ELSEWHERE_WEIGHT = -8.0, 0.1
_BROAD = 10
"""What is no instrument must show on this many patches, or any patch that hints at the phase would do."""


class _ViewTask(TrainingTask):
    def __init__(self, views: np.ndarray) -> None:
        super().__init__()
        self._views, self.examples, self.validation_videos = views, len(views), 0

    def batch(self, numbers: Sequence[int]) -> Batch:
        names = self._views.dtype.names or ()
        return {name: torch.from_numpy(self._views[name][list(numbers)]) for name in names}


class OutlinerTask(_ViewTask):
    """Trains the outliner on records with the fields that `encode` gives."""

    def __init__(self, views: np.ndarray) -> None:
        super().__init__(views)
        self.outliner = Outliner(views["patches"].shape[2], views["inside"].shape[1])

    @staticmethod
    def encode(
        example: Example, learnt: LearntCategories, encoder: PatchEncoder, sam: Sam2
    ) -> Mapping[str, np.ndarray]:
        """Return the features of a new view, its masks, and how much the pixels outside them count."""
        view, cells = View.of(example, SAM_SIDE), SAM_SIDE // 4
        inside, trust = [], []
        for output, covered in learnt.outlined.items():
            names = {output, *covered}
            masks = [view.shares(name, cells)[0] * (name in example.outlined) for name in names]
            inside.append(torch.stack(masks).sum(0))
            shown = {name for name in names if example.in_view.get(name)}
            # An untyped mask holds the instruments that are also boxed or labelled.
            is_outlined = shown <= example.outlined or output in example.outlined
            is_complete = output in example.in_view or example.in_view.keys() >= set(covered) != set()
            trust.append(is_outlined * (1 if is_complete else _MAYBE_INCOMPLETE * bool(shown)))
        features = sam.features([view.rgb])
        return _halves(
            patches=encoder([square(view.rgb, WHOLE, SIDE)])[0],
            **{name: maps[0].permute(1, 2, 0) for name, maps in features._asdict().items()},
            inside=torch.stack(inside).clamp(max=1),
            trust=torch.tensor(trust),
        )

    @torch.no_grad()
    def calibrate(self) -> None:
        """Set the outliner's handicap from how sure it is of the objects that it has learnt from."""
        outliner = self.outliner.eval()
        sums, areas = outliner.handicap.new_zeros(2, len(outliner.handicap))
        for number in range(0, self.examples, math.ceil(self.examples / _CALIBRATION_VIEWS)):
            batch = {name: each.to(outliner.handicap.device) for name, each in self.batch([number]).items()}
            sums += (self._logits(batch)[0] * batch["inside"]).sum((0, 2, 3))
            areas += batch["inside"].float().sum((0, 2, 3))
        outliner.handicap.copy_(_LOOK_ALIKE * sums / (areas + 1))

    def _logits(self, batch: Batch) -> tuple[Tensor, Tensor]:
        features = ImageFeatures(*(batch[name].permute(0, 3, 1, 2) for name in ImageFeatures._fields))
        return self.outliner(batch["patches"].float(), features)

    def forward(self, batch: Batch) -> Tensor:
        """Map a batch of views to the cross-entropy of both outputs, and the Dice loss of the fine one."""
        fine, rough = self._logits(batch)
        inside = batch["inside"].float()
        # What is drawn as one thing is surely no other.
        outside = torch.maximum(batch["trust"].float()[..., None, None], inside.amax(1, keepdim=True)) * (
            1 - inside
        )
        found = fine.sigmoid()
        hits, false_alarms = (found * inside).sum((2, 3)), (found * outside).sum((2, 3))
        dice = (2 * hits + _DICE_PIXELS) / (hits + false_alarms + inside.sum((2, 3)) + _DICE_PIXELS)
        by_patch = (F.adaptive_avg_pool2d(each, GRID) for each in (inside, outside))
        return _entropy(fine, inside, outside).mean() + _entropy(rough, *by_patch).mean() + 1 - dice.mean()


class ClassifierTask(_ViewTask):
    """Trains the classifier on records with the fields that `encode` gives."""

    def __init__(self, views: np.ndarray, learnt: LearntCategories) -> None:
        super().__init__(views)
        sample = torch.tensor(views["patches"][:: math.ceil(len(views) / 200)]).flatten(0, 1).float()
        self.classifier = PatchClassifier(sample.shape[1], learnt.taught, learnt.outlined)
        self.classifier.centre.copy_(sample.mean(0))
        self.classifier.spread.copy_(sample.std(0) + 1e-3)
        self._is_type = torch.nn.Buffer(torch.tensor([name in learnt.instruments for name in learnt.taught]))
        self._is_broad = torch.nn.Buffer(~self._is_type & bool(learnt.instruments))
        # An instrument of an unfamiliar make is taken for the commonest one, so that must be surer.
        shown = (views["in_view"] == 1).sum(0).clip(1)
        self.classifier.handicap.copy_(torch.tensor(np.log(shown / np.median(shown)).clip(0, _MOST_HANDICAP)))

    @staticmethod
    def encode(
        example: Example, learnt: LearntCategories, encoder: PatchEncoder, outliner: Outliner | None
    ) -> Mapping[str, np.ndarray]:
        """Return the patches of a new view, what is in view, and the patches on and off each category."""
        view = View.of(example, SIDE)
        patches = encoder([view.rgb.transpose(2, 0, 1)])
        inside, outside = torch.zeros(2, len(learnt.taught), GRID**2)
        in_view = torch.tensor([float(example.in_view.get(name, math.nan)) for name in learnt.taught])
        for n, name in enumerate(learnt.taught):
            if name in view.drawing:
                surely, maybe = view.shares(name, GRID).flatten(1)
                inside[n] = surely
                if name in example.outlined:
                    outside[n] = 1 - maybe
                elif name not in learnt.instruments:  # Otherwise the box may be of the tip alone.
                    outside[n] = maybe == 0
                if surely.max() < 0.3:  # The view has cut it off, wholly or nearly.
                    in_view[n] = math.nan if maybe.any() else 0
            elif view.drawing and in_view[n] == 0:
                outside[n] = 1
        on_instrument = torch.zeros(GRID**2)
        if outliner and learnt.instruments:
            with torch.inference_mode():
                on_instrument = outliner.roughly(patches)[0, 0].flatten().sigmoid()
        return _halves(
            patches=inner_layers(patches[0]),
            inside=inside,
            outside=outside,
            in_view=in_view,
            on_instrument=on_instrument > LEAST_SHARE,
            untyped=view.shares(TOOL, GRID)[0].flatten() * (TOOL in example.outlined),
        )

    def forward(self, batch: Batch) -> Tensor:
        """Map a batch of views to their loss."""
        return self._loss(self.classifier(batch["patches"].float()), batch)

    def _loss(self, logit: Tensor, batch: Batch) -> Tensor:
        """Return the loss of (views, categories, patches) logits: a term for presence, and two for place.

        An image's strongest patches must tell what is in view, and for an instrument they must lie on one.
        Where a category is drawn, all patches must agree. An untyped instrument must be of some type.
        """
        in_view, inside, outside, untyped = (
            batch[name].float() for name in ("in_view", "inside", "outside", "untyped")
        )
        is_drawn = (inside + outside).flatten(1).any(1, keepdim=True)
        is_elsewhere = self._is_type[:, None] & (batch["on_instrument"][:, None] + inside == 0)
        strongest = logit.masked_fill(is_elsewhere, _RULED_OUT).topk(_BROAD).values
        presence = F.binary_cross_entropy_with_logits(
            torch.where(self._is_broad, strongest.mean(2), strongest[..., :STRONGEST].mean(2)),
            in_view.nan_to_num(),
            in_view.isfinite() * torch.where(is_drawn, 1, _LABEL_WEIGHT),
        )
        outside = torch.maximum(outside, _ELSEWHERE_WEIGHT * is_elsewhere)
        # A small object weighs as much as a tip of usual size.
        inside = inside * _TIP_PATCHES / inside.sum(2, keepdim=True).clamp(1, _TIP_PATCHES)
        place = _entropy(logit, inside, outside).sum(2).mean()
        of_some_type = (logit.sigmoid() * self._is_type[:, None]).sum(1)
        typing = -(untyped * (of_some_type + 1e-3).log()).sum(1) / untyped.sum(1).clamp(min=_TIP_PATCHES)
        return presence + _PLACE_WEIGHT * (place + typing.mean())


def _entropy(logit: Tensor, inside: Tensor, outside: Tensor) -> Tensor:
    return inside * F.softplus(-logit) + outside * F.softplus(logit)


def _halves(**fields: Tensor) -> dict[str, np.ndarray]:
    return {name: value.half().numpy(force=True) for name, value in fields.items()}
