"""The four steps of SAM 2 on one picture: encode it, recall, decode masks, memorise them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2 import InterpolationMode
from transformers import Sam2VideoConfig, Sam2VideoModel
from transformers.models.sam2_video.modeling_sam2_video import NO_OBJ_SCORE, get_1d_sine_pe

from surgtwin.models.device import Placement
from surgtwin.models.pretrained import load_pretrained
from surgtwin.models.sam2.attention import Bank, MemoryAttention
from surgtwin.models.sam2.memory import RECENT_POINTERS, Track
from surgtwin.models.sam2.prompt import Prompt

_NOT_A_POINT = ((0.0, 0.0), -1)


class Features(NamedTuple):
    """One picture at strides 4, 8 and 16, each (1, channels, rows, columns)."""

    fine: Tensor
    medium: Tensor
    coarse: Tensor


class Segments(NamedTuple):
    logits: Tensor
    """(instances, side / 4, side / 4); far below zero all over for an instance that is absent."""
    tokens: Tensor
    """(instances, 256): the decoder's token for the chosen mask."""
    scores: Tensor
    """(instances,): the logit that the instance is in the picture."""


def resized(config: Sam2VideoConfig, side: int) -> Sam2VideoConfig:
    """`config` for square pictures of `side` pixels. The weights do not depend on the size."""
    config.image_size = config.prompt_encoder_config.image_size = side
    config.vision_config.backbone_feature_sizes = [[side // stride] * 2 for stride in (4, 8, 16)]
    config.memory_attention_rope_feat_sizes = [side // 16] * 2
    return config


class Sam2:
    def __init__(self, model: Any, placement: Placement) -> None:
        """Takes over `model`, a frozen `Sam2VideoModel` in float32."""
        self.placement = placement
        self.side: int = model.config.image_size
        self.token_width: int = model.hidden_dim
        self._model = model.to(placement.device)

        # Positions are computed in float32: bfloat16 cannot tell neighbouring pixels apart.
        grid = (1, 1, self.side // 16, self.side // 16)
        picture_at, memory_at = (
            _tokens(part.position_encoding(grid, placement.device, torch.float32))[0]
            for part in (model.vision_encoder.neck, model.memory_encoder)
        )
        self._picture_positions = (0.1 * picture_at).to(placement.dtype)
        # Row a − 1 is for a memory that is a frames old. The last is for prompted frames.
        self._memory_positions = memory_at + model.memory_temporal_positional_encoding[:, 0]
        self._decoder_positions = model.get_image_wide_positional_embeddings().to(placement.dtype)

        self._attention = MemoryAttention(model.memory_attention, placement)
        for part in (model.vision_encoder, model.mask_decoder, model.memory_encoder):
            part.to(placement.dtype)

    @classmethod
    def load(cls, folder: Path, side: int, placement: Placement) -> Self:
        config = resized(Sam2VideoConfig.from_pretrained(folder), side)
        return cls(load_pretrained(Sam2VideoModel, folder, config=config), placement)

    def encode(self, rgb: np.ndarray) -> Features:
        """`rgb` is (height, width, 3) uint8 of any size."""
        pixels = self.placement.pixels(rgb, (self.side, self.side), InterpolationMode.BILINEAR)
        fine, medium, coarse = self._model.vision_encoder(pixels).fpn_hidden_states
        decoder = self._model.mask_decoder
        return Features(decoder.conv_s0(fine), decoder.conv_s1(medium), coarse)

    def recall(self, features: Features, tracks: Sequence[Track], frame: int) -> Tensor:
        """The picture as each track sees it in the light of its memory: (tracks, 256, rows, columns)."""
        banks = [self._bank(track, frame) for track in tracks]
        recalled = self._attention(_tokens(features.coarse)[0] + self._picture_positions, banks)
        return recalled.mT.unflatten(2, features.coarse.shape[2:])

    def without_memory(self, features: Features) -> Tensor:
        return features.coarse + self._model.no_memory_embedding.view(1, -1, 1, 1).to(features.coarse.dtype)

    def decode(
        self, features: Features, seen: Tensor, prompt: Prompt | None = None, draft: Segments | None = None
    ) -> Segments:
        """Masks from `seen`, which comes from `recall` or `without_memory`.

        `draft` is a mask for the prompt to correct. Its score stays: to SAM, negative points mean absence.
        """
        labelled = prompt.labelled() if prompt else [_NOT_A_POINT]
        points, labels = (torch.tensor(column, device=seen.device) for column in zip(*labelled, strict=True))
        sparse, dense = self._model.prompt_encoder(
            points[None, None] * self.side,
            labels[None, None],
            None,
            None if draft is None else draft.logits[None].clamp(-32, 32),
        )
        count = len(seen)
        logits, quality, tokens, scores = self._model.mask_decoder(
            image_embeddings=seen,
            image_positional_embeddings=self._decoder_positions.expand(count, -1, -1, -1),
            sparse_prompt_embeddings=sparse.to(seen.dtype).expand(count, -1, -1, -1),
            dense_prompt_embeddings=dense.to(seen.dtype),
            # One click, or none, is ambiguous: the decoder offers three masks and rates them.
            multimask_output=len(labelled) == 1 and draft is None,
            high_resolution_features=[features.fine, features.medium],
        )
        best = torch.arange(count, device=seen.device), 0, quality[:, 0].argmax(-1)
        scores = scores.flatten().float() if draft is None else draft.scores
        logits = logits[best].float().where(scores[:, None, None] > 0, NO_OBJ_SCORE)
        return Segments(logits, tokens[best].float(), scores)

    def memorise(self, features: Features, segments: Segments, *, prompted: bool) -> tuple[Tensor, Tensor]:
        """Each instance's memory and pointer, as a `Track` keeps them."""
        model, config = self._model, self._model.config
        logits = F.interpolate(segments.logits[:, None], (self.side, self.side), mode="bilinear")
        masks = (logits > 0).float() if prompted else logits.sigmoid()
        masks = masks * config.sigmoid_scale_for_mem_enc + config.sigmoid_bias_for_mem_enc
        memories = _tokens(model.memory_encoder(features.coarse, masks.to(features.coarse.dtype))[0])
        absent = segments.scores[:, None] <= 0
        if model.occlusion_spatial_embedding_parameter is not None:  # SAM 2.1 has it; SAM 2.0 does not.
            memories = memories + (absent * model.occlusion_spatial_embedding_parameter)[:, None]
        pointers = torch.where(absent, model.no_object_pointer, model.object_pointer_proj(segments.tokens))
        return memories.to(torch.bfloat16).contiguous(), pointers

    def _bank(self, track: Track, frame: int) -> Bank:
        memories = torch.stack(track.memories).float()
        rows = [-1, *(age - 1 for age in _recent_ages(track.memories))]
        width = memories.shape[-1]

        # A pointer is cut into pieces as wide as a memory, which share its position in time.
        pointers = torch.stack(track.pointers).unflatten(1, (-1, width))
        pointer_keys = pointers
        if self._model.config.enable_temporal_pos_encoding_for_object_pointers:
            ages = [frame - track.prompted_at, *_recent_ages(track.pointers)]
            when = get_1d_sine_pe(
                torch.tensor(ages, device=pointers.device) / RECENT_POINTERS, self.token_width
            )
            pointer_keys = pointers + self._model.temporal_positional_encoding_projection_layer(when)[:, None]

        values, keys = (
            torch.cat([spatial.flatten(0, 1), pieces.flatten(0, 1)]).to(self.placement.dtype)
            for spatial, pieces in (
                (memories, pointers),
                (memories + self._memory_positions[rows], pointer_keys),
            )
        )
        return Bank(values, keys, len(memories))


def _recent_ages(entries: Sequence[Tensor]) -> range:
    return range(len(entries) - 1, 0, -1)


def _tokens(maps: Tensor) -> Tensor:
    """(batch, channels, rows, columns) as (batch, rows × columns, channels)."""
    return maps.flatten(2).mT
