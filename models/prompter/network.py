"""The prompter's two parts: a frozen DINOv2, and the head that is learnt on its patches."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Dinov2Model

from surgtwin.methods.tracking.spots import GRID, SIDE
from surgtwin.models import ModelError
from surgtwin.models.runtime import hub
from surgtwin.models.runtime.attend import attend
from surgtwin.models.runtime.batches import AdaptiveBatcher
from surgtwin.models.runtime.device import Placement, normalised, to_numpy
from surgtwin.models.runtime.int8 import quantise
from surgtwin.models.runtime.pretrained import load_pretrained
from surgtwin.models.runtime.weight_files import restore

_TAPS = (8 / 12, 10 / 12)
"""How deep the layers that are read lie. The last ones tell instruments apart less well."""
_HIDDEN = 128
_DROPOUT = 0.4


class PatchEncoder(nn.Module):
    """Encodes the patches of an image with two inner layers of a frozen DINOv2."""

    def __init__(self, folder: Path, precision: str) -> None:
        super().__init__()
        config = hub.config(folder)
        if (config.get("model_type"), config.get("patch_size")) != ("dinov2", SIDE // GRID):
            raise ModelError("[prompter] model must be a DINOv2, such as facebook/dinov2-small.")
        model = load_pretrained(Dinov2Model, folder)
        self.placement = Placement.choose(precision, allow_int8=True)
        self._taps = [round(depth * len(model.encoder.layer)) for depth in _TAPS]
        self._heads: int = model.config.num_attention_heads
        self.width: int = len(_TAPS) * model.config.hidden_size
        self.embed, self.layers = model.embeddings.patch_embeddings, model.encoder.layer[: self._taps[-1]]
        tokens = torch.empty(1, 1 + GRID**2, model.config.hidden_size)
        positions = model.embeddings.interpolate_pos_encoding(tokens, SIDE, SIDE)
        self.first = nn.Buffer(model.embeddings.cls_token + positions[:, :1])
        self.positions = nn.Buffer(positions[:, 1:].contiguous())
        if self.placement.int8:  # Not fc2: in the larger DINOv2s, a few of its inputs dwarf the others.
            quantise(self.layers, "_proj", "fc1")
        self.to(self.placement.device, self.placement.dtype)

    @torch.inference_mode()
    def forward(self, squares: Sequence[np.ndarray]) -> Tensor:
        """Map (3, SIDE, SIDE) uint8 images to (images, GRID², width) patch features."""
        pixels = normalised(self.placement.send(torch.tensor(np.stack(squares)))).to(self.placement.dtype)
        x = torch.cat([self.first.expand(len(pixels), -1, -1), self.embed(pixels) + self.positions], dim=1)
        tapped = []
        for depth, layer in enumerate(self.layers, 1):
            normed, attention = layer.norm1(x), layer.attention
            heads = (
                project(normed).unflatten(2, (self._heads, -1)).transpose(1, 2)
                for project in (attention.q_proj, attention.k_proj, attention.v_proj)
            )
            x = x + layer.layer_scale1(attention.o_proj(attend(*heads).transpose(1, 2).flatten(2)))
            x = x + layer.layer_scale2(layer.mlp(layer.norm2(x)))
            if depth in self._taps:
                tapped.append(F.layer_norm(x[:, 1:].float(), x.shape[2:]))
        return torch.cat(tapped, dim=2)


class PrompterHead(nn.Module):
    """Classifies each patch with a two-layer network. It is the part of the prompter that is trained."""

    def __init__(self, width: int, categories: int) -> None:
        super().__init__()
        self.centre, self.spread = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(width))
        self.hidden, self.output = nn.Linear(width, _HIDDEN), nn.Linear(_HIDDEN, categories)
        self.handicap = nn.Buffer(torch.zeros(categories))
        """Taken off each category's logit after training."""
        nn.init.constant_(self.output.bias, -4)

    def forward(self, patches: Tensor) -> Tensor:
        """Map (images, GRID², width) patch features to (images, categories, GRID²) logits.

        Each is the log-odds of a category against the others and the background.
        """
        # Standardising and dropping features is far cheaper on the weights than on the patches.
        weight = self.hidden.weight * F.dropout(1 / self.spread, _DROPOUT, self.training)
        hidden = F.gelu(F.linear(patches, weight, self.hidden.bias - (weight * self.centre).sum(1)))
        logit = self.output(hidden).float().clamp(max=30)
        odds = logit.exp()
        return (logit - (1 + (odds.sum(2, keepdim=True) - odds).clamp(min=0)).log()).mT


class Prompter:
    """Locates each category in an image, with the frozen encoder and the trained head."""

    def __init__(self, patches: PatchEncoder, head: PrompterHead) -> None:
        self.placement = patches.placement
        self._patches, self._head = patches, head.to(self.placement.device)
        self._batches = AdaptiveBatcher(self.placement.device)

    @classmethod
    def load(cls, encoder: Path, precision: str, head: Path, categories: int) -> Self:
        """Load the DINOv2 in the folder `encoder`, and the trained weights in the file `head`."""
        patches = PatchEncoder(encoder, precision)
        return cls(patches, restore(PrompterHead(patches.width, categories), head))

    def maps(self, squares: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield (categories, GRID, GRID) logits for each (3, SIDE, SIDE) uint8 image."""
        return self._batches.all(self._maps, squares)

    @torch.inference_mode()
    def _maps(self, squares: list[np.ndarray]) -> list[np.ndarray]:
        logit = self._head(self._patches(squares)) - self._head.handicap[:, None]
        return list(to_numpy(logit.unflatten(2, (GRID, GRID))))
