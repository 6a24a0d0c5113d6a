"""The part of the prompter that says what each patch is."""

from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgtwin.inputs.card_fields import TOOL
from surgtwin.models.prompter.encoder import TAPS

_HIDDEN = 128
_INPUT_DROPOUT, _HIDDEN_DROPOUT = 0.6, 0.2


def inner_layers(patches: Tensor) -> Tensor:
    """Return (..., width) patch features without DINOv2's last layer, which tells instruments apart less."""
    return patches.unflatten(-1, (len(TAPS), -1))[..., :-1, :].flatten(-2)


class PatchClassifier(nn.Module):
    """Classifies each patch with a two-layer network."""

    def __init__(self, width: int, taught: Collection[str], outlined: Mapping[str, Sequence[str]]) -> None:
        """`width` is that of the `inner_layers`. `taught` and `outlined` are as in the prompter's card."""
        super().__init__()
        categories, types = len(taught), outlined.get(TOOL)
        # Nothing tells an organ to keep off a bag, so where they can, only the types of instrument compete.
        competes = [name in types if types else name not in outlined for name in taught]
        self.competes = nn.Buffer(torch.tensor(competes), persistent=False)
        self.centre, self.spread = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(width))
        self.hidden, self.output = nn.Linear(width, _HIDDEN), nn.Linear(_HIDDEN, categories)
        self.handicap = nn.Buffer(torch.zeros(categories))
        """Taken off each category's logit after training."""
        nn.init.constant_(self.output.bias, -4)

    def forward(self, patches: Tensor) -> Tensor:
        """Map the (images, GRID², width) `inner_layers` to (images, categories, GRID²) logits.

        Each is the log-odds of a category against the background and those that it competes with.
        """
        # Standardising and dropping features is far cheaper on the weights than on the patches.
        weight = self.hidden.weight * F.dropout(1 / self.spread, _INPUT_DROPOUT, self.training)
        hidden = F.gelu(F.linear(patches, weight, self.hidden.bias - (weight * self.centre).sum(1)))
        logit = self.output(F.dropout(hidden, _HIDDEN_DROPOUT, self.training)).float().clamp(max=30)
        odds = logit.exp() * self.competes
        return (logit - self.competes * (1 + (odds.sum(2, keepdim=True) - odds).clamp(min=0)).log()).mT
