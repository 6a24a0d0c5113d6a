"""The frozen DINOv2 whose patches the prompter reads."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgtwin.methods.detection.spots import GRID, SIDE
from surgtwin.models.prompter.checkpoint import load_dinov2
from surgtwin.models.runtime.attend import attend
from surgtwin.models.runtime.device import Placement, normalised
from surgtwin.models.runtime.int8 import quantise

TAPS = (8 / 12, 10 / 12, 1)
"""How deep the layers that are read lie."""


class PatchEncoder(nn.Module):
    """Encodes the patches of an image with three late layers of a frozen DINOv2."""

    def __init__(self, path: Path, precision: str) -> None:
        super().__init__()
        model = load_dinov2(path)
        embeddings, width = model.embeddings, model.config.hidden_size
        self.placement = Placement.choose(precision, allow_int8=True)
        self._taps = [round(depth * len(model.encoder.layer)) for depth in TAPS]
        self._heads: int = model.config.num_attention_heads
        self.width: int = len(TAPS) * width
        self.embed, self.layers = embeddings.patch_embeddings, model.encoder.layer
        positions = embeddings.interpolate_pos_encoding(torch.empty(1, 1 + GRID**2, width), SIDE, SIDE)
        registers = getattr(embeddings, "register_tokens", torch.empty(1, 0, width))
        self.first = nn.Buffer(torch.cat([embeddings.cls_token + positions[:, :1], registers], dim=1))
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
            tapped += [F.layer_norm(x[:, -(GRID**2) :].float(), x.shape[2:])] * self._taps.count(depth)
        return torch.cat(tapped, dim=2)
