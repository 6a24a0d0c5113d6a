"""Lays out the memories of several tracks as one batch for memory attention.

Each track's tokens are its pointers, its prompted frame, then its recent frames from new to old. So a
token's place gives its position in space and time, and a young track lacks only the end. Once the tracks
have their full memory, the shapes never change.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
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
        self._side = profile.side // 16
        self._pieces = model.hidden_dim // model.mem_dim
        pointer_tokens = (1 + RECENT_POINTERS) * self._pieces
        sizes = [(self._side // pooling) ** 2 for pooling in profile.pooling]
        self._ends = list(accumulate(sizes, initial=pointer_tokens))

        grid = (1, 1, self._side, self._side)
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

    def __call__(self, tracks: Sequence[TrackMemory], frame: int) -> MemoryBank:
        pointer_tokens = self._ends[0]
        memories = pad_sequence([self._pooled(track.memories) for track in tracks], batch_first=True)
        pointers = torch.stack(
            [
                F.pad(torch.stack(each.pointers), (0, 0, 0, 1 + RECENT_POINTERS - len(each.pointers)))
                for each in tracks
            ]
        )
        # A pointer is cut into pieces as wide as a memory, which share its position in time.
        pieces = pointers.unflatten(2, (self._pieces, -1))
        piece_keys = pieces + self._pointer_positions(tracks, frame)
        values = torch.cat([pieces.flatten(1, 2), memories], dim=1)
        keys = torch.cat([piece_keys.flatten(1, 2), memories + self._positions[: memories.shape[1]]], dim=1)

        ends = [(len(track.pointers) * self._pieces, self._ends[len(track.memories)]) for track in tracks]
        pointers_end, memories_end = self._placement.send(torch.tensor(ends)).T[..., None, None]
        token = self._token[: values.shape[1]]
        filled = (token < pointers_end) | ((token >= pointer_tokens) & (token < memories_end))
        bias = self._bias[: len(token)].where(filled, -math.inf)
        dtype = self._placement.dtype
        return MemoryBank(values.to(dtype), keys.to(dtype), self._rotation[: len(token)], bias.to(dtype))

    def _pointer_positions(self, tracks: Sequence[TrackMemory], frame: int) -> Tensor | float:
        if not self._model.config.enable_temporal_pos_encoding_for_object_pointers:  # As in SAM 2.0.
            return 0.0
        ages = torch.tensor([[frame - track.prompted_at, *range(1, RECENT_POINTERS + 1)] for track in tracks])
        waves = get_1d_sine_pe(self._placement.send(ages) / RECENT_POINTERS, self._model.hidden_dim)
        return self._model.temporal_positional_encoding_projection_layer(waves)[:, :, None]

    def _pooled(self, frames: Sequence[Tensor]) -> Tensor:
        """Pool each (tokens, channels) frame as the profile asks, and join them in float32."""
        squares = (
            frame.float().reshape(self._side // n, n, self._side // n, n, -1)
            for frame, n in zip(frames, self._pooling, strict=False)
        )
        return torch.cat([each.mean((1, 3)).flatten(0, 1) for each in squares])
