"""Lays out the memories of several tracks as one batch for memory attention.

Each track's tokens are its pointers, its prompted frame, then its recent frames from new to old. So a
token's place gives its position in space and time, and a young track lacks only the end. What it lacks is
masked, so the shapes never change.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.models.sam2_video.modeling_sam2_video import get_1d_sine_pe

from surgtwin.models.runtime.device import Placement
from surgtwin.models.sam2.memory import RECENT_POINTERS, TrackMemory
from surgtwin.models.sam2.profile import Profile


class MemoryBank(NamedTuple):
    """Holds the memories of all tracks, padded to one length, as memory attention reads them."""

    values: Tensor
    """(tracks, tokens, 64)."""
    keys: Tensor
    """The values plus their positions in space and time."""
    rotation: Tensor
    """(tokens, 128) complex: the rotary encoding of the keys."""
    bias: Tensor
    """(tracks, 1, tokens), added to the scores: −∞ for padding, and log n for the mean of n tokens."""


class BankLayout:
    """Builds the `MemoryBank` of some tracks at a frame, with positions that are computed once."""

    def __init__(self, model: Any, rotation: Tensor, profile: Profile, placement: Placement) -> None:
        """`rotation` is that of one frame's tokens."""
        self._model, self._placement, self._pooling = model, placement, profile.pooling
        self._grid = profile.grid(16)
        self._pieces = model.hidden_dim // model.mem_dim
        pointer_tokens = (1 + RECENT_POINTERS) * self._pieces
        sizes = [math.prod(self._grid) // pooling**2 for pooling in profile.pooling]
        self._ends = list(accumulate(sizes, initial=pointer_tokens))

        grid = (1, 1, *self._grid)
        in_space = (
            model.memory_encoder.position_encoding(grid, placement.device, torch.float32)[0].flatten(1).T
        )
        # Row a − 1 is for a memory that is a frames old, and the last row is for a prompted frame.
        in_time = model.memory_temporal_positional_encoding[:, 0].roll(1, dims=0)
        self._positions = self._pooled([in_space + age for age in in_time])

        # Pointers have no place in the picture, so they are not rotated.
        pooled = self._pooled([torch.view_as_real(rotation).flatten(1)] * len(sizes))
        still = rotation.new_ones(pointer_tokens, rotation.shape[1])
        self._rotation = torch.cat([still, torch.view_as_complex(pooled.unflatten(1, (-1, 2)))])

        weights = [
            torch.full((size,), 2 * math.log(n)) for size, n in zip(sizes, profile.pooling, strict=True)
        ]
        self._bias = placement.send(torch.cat([torch.zeros(pointer_tokens), *weights]))
        self._token = placement.send(torch.arange(self._ends[-1]))

    def stacked(self, tracks: Sequence[TrackMemory], frame: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the tracks' memories, pointers and extents, which `__call__` takes."""

        def filled(lists: Sequence[list[Tensor]], length: int) -> Tensor:
            each = [tensor for own in lists for tensor in own + own[:1] * (length - len(own))]
            return torch.stack(each).unflatten(0, (len(lists), length))

        extents = [
            (len(each.pointers) * self._pieces, self._ends[len(each.memories)], frame - each.prompted_at)
            for each in tracks
        ]
        return (
            filled([each.memories for each in tracks], len(self._pooling)),
            filled([each.pointers for each in tracks], 1 + RECENT_POINTERS),
            self._placement.send(torch.tensor(extents)),
        )

    def __call__(self, frames: Tensor, pointers: Tensor, extents: Tensor) -> MemoryBank:
        """Lay out (tracks, frames, tokens, 64) memories and (tracks, pointers, 256) pointers.

        `extents` has, for each track, the token at which each kind ends, and the age of its prompt.
        """
        memories = self._pooled(frames.unbind(1))
        pointers_end, memories_end, age = extents.T[..., None]
        # A pointer is cut into pieces as wide as a memory, which share its position in time.
        pieces = pointers.unflatten(2, (self._pieces, -1))
        piece_keys = pieces + self._pointer_positions(age)
        values = torch.cat([pieces.flatten(1, 2), memories], dim=1)
        keys = torch.cat([piece_keys.flatten(1, 2), memories + self._positions], dim=1)
        token, dtype = self._token, self._placement.dtype
        filled = (token < pointers_end) | ((token >= self._ends[0]) & (token < memories_end))
        bias = self._bias.where(filled, -math.inf)[:, None]
        return MemoryBank(values.to(dtype), keys.to(dtype), self._rotation, bias.to(dtype))

    def _pointer_positions(self, age: Tensor) -> Tensor | float:
        if not self._model.config.enable_temporal_pos_encoding_for_object_pointers:  # As in SAM 2.0.
            return 0.0
        recent = self._token[: 1 + RECENT_POINTERS]
        waves = get_1d_sine_pe(recent.where(recent > 0, age) / RECENT_POINTERS, self._model.hidden_dim)
        return self._model.temporal_positional_encoding_projection_layer(waves)[:, :, None]

    def _pooled(self, frames: Sequence[Tensor]) -> Tensor:
        """Pool each (..., tokens, channels) frame as the profile asks, and join them in float32."""
        rows, columns = self._grid
        squares = (
            frame.float().unflatten(-2, (rows // n, n, columns // n, n))
            for frame, n in zip(frames, self._pooling, strict=False)
        )
        return torch.cat([each.mean((-4, -2)).flatten(-3, -2) for each in squares], dim=-2)
