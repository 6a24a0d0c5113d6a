"""How the prompter's head learns: from views of the examples, each encoded once."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2 import ColorJitter

from surgtwin.methods.imaging.colours import restored
from surgtwin.methods.imaging.content_box import content_box, square, window
from surgtwin.methods.tracking.spots import GRID, SIDE, STRONGEST
from surgtwin.models.phase.network import Batch
from surgtwin.models.prompter.network import PatchEncoder, PrompterHead
from surgtwin.training.prompter.examples import Example
from surgtwin.training.task import TrainingTask

_VIEWS = 6
_MOST_VIEWS = 2000
"""The most views of examples with a drawing, and as many again of those without."""
_COLOURS = ColorJitter(0.3, 0.3, 0.3, 0.03)
_PLACE_WEIGHT = 0.3 / 8
_TIP_PATCHES = 8
_LABEL_WEIGHT = 3.0
_MOST_HANDICAP = 1.2


def choose_views(examples: Sequence[Example], seed: int) -> list[Example]:
    """Return the examples, repeated once for each augmented view to make of them.

    An example of a rare category is seen more often.
    """
    random, chosen = np.random.default_rng(seed), []
    for has_drawing in (True, False):
        if group := [each for each in examples if bool(each.drawing) == has_drawing]:
            shows = [[name for name, seen in each.in_view.items() if seen] or [""] for each in group]
            counts = Counter(name for names in shows for name in names)
            weights = np.array([min(counts[name] for name in names) ** -0.6 for names in shows])
            views = min(_VIEWS * len(group), _MOST_VIEWS)
            # Evenly along the summed weights, so that each example gets its share to within one view.
            steps = (np.arange(views) + random.random()) * weights.sum() / views
            chosen += [group[n] for n in np.searchsorted(weights.cumsum(), steps).clip(max=len(group) - 1)]
    return chosen


def view(example: Example, categories: Sequence[str], patches: PatchEncoder) -> Mapping[str, np.ndarray]:
    """Return the patch features and the targets of one augmented view of an example.

    The image is turned, mirrored and tinted with torch's random numbers.
    """
    rgb, drawing = example.picture(), example.drawing() if example.drawing else {}
    box, warp = content_box(rgb), _warp(strength=1.0 if drawing else 0.3)
    pixels = _warped(_COLOURS(torch.tensor(square(restored(rgb), box, SIDE))), warp, SIDE)

    inside, outside = torch.zeros(2, len(categories), GRID**2)
    in_view = torch.tensor([float(example.in_view.get(name, math.nan)) for name in categories])
    for n, name in enumerate(categories):
        if name in drawing:
            drawn = torch.tensor(np.stack(drawing[name])[:, *window(box, rgb.shape)])
            surely, maybe = F.avg_pool2d(_warped(drawn, warp, 4 * GRID), 4).flatten(1)
            inside[n], outside[n] = surely, 1 - maybe if name in example.outlined else maybe == 0
            if surely.max() < 0.3:  # The view has cut it off, wholly or nearly.
                in_view[n] = math.nan if maybe.any() else 0
        elif drawing and in_view[n] == 0:
            outside[n] = 1
    fields = {"inside": inside, "outside": outside, "in_view": in_view}
    fields["patches"] = patches([pixels.round().byte().numpy()])[0]
    return {name: value.half().numpy(force=True) for name, value in fields.items()}


def _warp(strength: float) -> Tensor:
    """Return a random (1, 2, 3) affine matrix.

    Without a drawing `strength` must stay low, since nothing would tell if the warp cut an instrument off.
    """
    zoom, turn, stretch, right, down = ((2 * torch.rand(5) - 1) * strength).tolist()
    scale, aspect = math.exp(0.2 * zoom - 0.1 * strength), math.exp(0.15 * stretch)
    cos, sin, mirror = (
        scale * math.cos(turn / 2),
        scale * math.sin(turn / 2),
        1 - 2 * int(torch.randint(2, ())),
    )
    return torch.tensor(
        [[[mirror * cos * aspect, -sin, right / 10], [mirror * sin, cos / aspect, down / 10]]]
    )


def _warped(layers: Tensor, warp: Tensor, side: int) -> Tensor:
    grid = F.affine_grid(warp, [1, 1, side, side], align_corners=False)
    return F.grid_sample(layers[None].float(), grid, align_corners=False)[0]


class PrompterTask(TrainingTask):
    """Trains the prompter's head on views whose patches have been encoded beforehand."""

    def __init__(self, views: np.ndarray) -> None:
        """`views` are records with the fields that `view` gives."""
        super().__init__()
        self._views, self.examples, self.validation_videos = views, len(views), 0
        sample = torch.tensor(views["patches"][:: math.ceil(len(views) / 200)]).flatten(0, 1).float()
        self.head = PrompterHead(sample.shape[1], views["in_view"].shape[1])
        self.head.centre.copy_(sample.mean(0))
        self.head.spread.copy_(sample.std(0) + 1e-3)
        # An instrument of an unfamiliar make is taken for the commonest one, so that must be surer.
        shown = (views["in_view"] == 1).sum(0).clip(1)
        self.head.handicap.copy_(torch.tensor(np.log(shown / np.median(shown)).clip(0, _MOST_HANDICAP)))

    def batch(self, numbers: Sequence[int]) -> Batch:
        names = self._views.dtype.names or ()
        return {name: torch.from_numpy(self._views[name][list(numbers)]) for name in names}

    def forward(self, batch: Batch) -> Tensor:
        """Map a batch of views to their loss, which has a term for presence and one for place.

        An image's strongest patches must tell what is in view. Where it is drawn, all patches must agree.
        """
        logit = self.head(batch["patches"].float())
        in_view, inside, outside = (batch[name].float() for name in ("in_view", "inside", "outside"))
        is_drawn = (inside + outside).flatten(1).any(1, keepdim=True)
        presence = F.binary_cross_entropy_with_logits(
            logit.topk(STRONGEST).values.mean(2),
            in_view.nan_to_num(),
            in_view.isfinite() * torch.where(is_drawn, 1, _LABEL_WEIGHT),
        )
        # A small object weighs as much as a tip of usual size.
        inside = inside * _TIP_PATCHES / inside.sum(2, keepdim=True).clamp(1, _TIP_PATCHES)
        place = (inside * F.softplus(-logit) + outside * F.softplus(logit)).sum(2).mean()
        return presence + _PLACE_WEIGHT * place
