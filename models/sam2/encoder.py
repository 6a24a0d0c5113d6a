"""SAM 2's image encoder, Hiera and its neck: the same sums as transformers', without the wasted ones.

- Tokens are projected before they are padded to whole windows, and after the padding is cut off again.
- No attention matrix is computed beside the one that is used.
- On the two fine levels, the neck's projection and the decoder's merge into one narrow projection.
- Positions are computed once.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgtwin.models.runtime.algebra import as_linear, merged
from surgtwin.models.runtime.attend import attend
from surgtwin.models.runtime.device import Placement
from surgtwin.models.runtime.feed_forward import FeedForward
from surgtwin.models.runtime.int8 import quantise
from surgtwin.models.sam2.profile import Profile


class ImageFeatures(NamedTuple):
    """Holds the feature maps at strides 4, 8 and 16, each (images, channels, rows, columns)."""

    fine: Tensor
    medium: Tensor
    coarse: Tensor

    def apart(self) -> list["ImageFeatures"]:
        """Split these into one `ImageFeatures` for each image."""
        return [ImageFeatures(*each) for each in zip(*(level.split(1) for level in self), strict=True)]


class Encoder(nn.Module):
    """Encodes images with Hiera and its neck."""

    def __init__(self, model: Any, profile: Profile, placement: Placement) -> None:
        """Takes over the encoder of `model`, a `Sam2VideoModel` in float32."""
        super().__init__()
        self.hiera = model.vision_encoder.backbone
        self.positions = nn.Buffer(self.hiera._get_pos_embed(profile.grid(4)).contiguous())
        self.top, self.coarse, medium, fine = map(as_linear, model.vision_encoder.neck.convs)
        self.medium = merged(medium, as_linear(model.mask_decoder.conv_s1))
        self.fine = merged(fine, as_linear(model.mask_decoder.conv_s0))
        for block in self.hiera.blocks:
            block.mlp = FeedForward(block.mlp.proj_in, "gelu", block.mlp.proj_out, int8=placement.int8)
        if placement.int8:
            quantise(self.hiera, "qkv", "attn.proj")
        self.to(placement.device, placement.dtype)

    def forward(self, pixels: Tensor) -> ImageFeatures:
        """Map normalised (images, 3, height, width) pixels to their feature maps at three strides."""
        x = self.hiera.patch_embed(pixels.contiguous(memory_format=torch.channels_last)) + self.positions
        stages = []
        for number, block in enumerate(self.hiera.blocks):
            x = _block(block, x)
            if number in self.hiera.stage_ends:
                stages.append(x)
        fine, medium, coarse, top = (
            layer(stage).permute(0, 3, 1, 2)
            for layer, stage in zip((self.fine, self.medium, self.coarse, self.top), stages, strict=True)
        )
        return ImageFeatures(fine, medium, coarse + F.interpolate(top, scale_factor=2))


def _block(block: Any, x: Tensor) -> Tensor:
    """Apply a Hiera block to (images, rows, columns, channels). A stage's first block halves both."""
    normed = block.layer_norm1(x)
    if block.dim != block.dim_out:
        x = _halve(block.proj(normed))
    x = x + block.attn.proj(_attend_in_windows(block, block.attn.qkv(normed)))
    return x + block.mlp(block.layer_norm2(x))


def _attend_in_windows(block: Any, qkv: Tensor) -> Tensor:
    pictures, rows, columns, channels = qkv.shape
    height, width = block.window_size or rows, block.window_size or columns
    down, across = -(-rows // height), -(-columns // width)
    if (down * height, across * width) != (rows, columns):
        # SAM 2 pads with zeros before the projection, and attends to them. Projected, they are its bias.
        padded = block.attn.qkv.bias.expand(pictures, down * height, across * width, channels).clone()
        padded[:, :rows, :columns] = qkv
        qkv = padded
    queries, keys, values = qkv.chunk(3, dim=-1)
    if block.query_stride:
        queries, rows, columns = _halve(queries), rows // 2, columns // 2

    def windows(x: Tensor) -> Tensor:
        grid = x.unflatten(2, (across, -1)).unflatten(1, (down, -1)).transpose(2, 3)
        heads = grid.flatten(3, 4).flatten(0, 2).unflatten(2, (block.attn.num_attention_heads, -1))
        return heads.transpose(1, 2)

    attended = attend(windows(queries), windows(keys), windows(values)).transpose(1, 2)
    grid = attended.reshape(pictures, down, across, queries.shape[1] // down, queries.shape[2] // across, -1)
    return grid.transpose(2, 3).reshape(queries.shape)[:, :rows, :columns]


def _halve(x: Tensor) -> Tensor:
    rows = torch.maximum(x[:, ::2], x[:, 1::2])
    return torch.maximum(rows[:, :, ::2], rows[:, :, 1::2])
