"""The four steps of SAM 2: encode an image, recall, decode masks, memorise them.

None of them waits for the device or loops over instances there.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2 import InterpolationMode
from transformers.models.sam2_video.modeling_sam2_video import NO_OBJ_SCORE

from surgtwin.methods.imaging.colours import restored
from surgtwin.methods.tracking.prompts import Prompt
from surgtwin.models.runtime.batches import AdaptiveBatcher
from surgtwin.models.runtime.device import Placement, to_numpy
from surgtwin.models.runtime.feed_forward import FeedForward
from surgtwin.models.sam2.attention import MemoryAttention
from surgtwin.models.sam2.bank import BankLayout
from surgtwin.models.sam2.checkpoint import load_model
from surgtwin.models.sam2.encoder import Encoder, ImageFeatures
from surgtwin.models.sam2.memory import TrackMemory
from surgtwin.models.sam2.profile import Profile

_NOT_A_POINT = [((0.0, 0.0), -1)]
_CERTAIN = 10.0
"""The logit that SAM 2 gives a mask prompt's pixels."""


class SegmentBatch(NamedTuple):
    """Holds the mask decoder's output for some instances in one image."""

    logits: Tensor
    """(instances, side / 4, side / 4); far below zero all over for an instance that is absent."""
    tokens: Tensor
    """(instances, 256): the decoder's token for the chosen mask."""
    scores: Tensor
    """(instances,): the logit that the instance is in the picture."""

    def apart(self) -> list["SegmentBatch"]:
        """Split these into one `SegmentBatch` for each instance."""
        return [SegmentBatch(*each) for each in zip(*(part.split(1) for part in self), strict=True)]


class Sam2:
    """Runs SAM 2's image encoder, memory attention, mask decoder and memory encoder as separate steps."""

    def __init__(self, model: Any, profile: Profile, placement: Placement) -> None:
        """Takes over `model`, a frozen `Sam2VideoModel` in float32, configured for the profile's side."""
        self.profile, self.placement = profile, placement
        self.token_width: int = model.hidden_dim
        self.batches = AdaptiveBatcher(placement.device)
        self._model = model.to(placement.device)

        # Positions are computed in float32: bfloat16 cannot tell neighbouring pixels apart.
        grid = (1, 1, profile.side // 16, profile.side // 16)
        positions = model.vision_encoder.neck.position_encoding(grid, placement.device, torch.float32)
        self._picture_positions = (0.1 * _tokens(positions)).to(placement.dtype)
        self._decoder_positions = model.get_image_wide_positional_embeddings().to(placement.dtype)

        self._encoder = Encoder(model, placement)
        self._attention = MemoryAttention(model.memory_attention, placement)
        self._bank = BankLayout(model, self._attention.rotation, profile, placement)
        for part in (model.mask_decoder, model.memory_encoder):
            part.to(placement.dtype, memory_format=torch.channels_last)
        self._no_prompt = self._embed(_NOT_A_POINT, None)
        for block in model.memory_encoder.memory_fuser.layers:
            block.pointwise_conv1 = FeedForward(
                block.pointwise_conv1, "gelu", block.pointwise_conv2, int8=placement.int8
            )
            block.activation = block.pointwise_conv2 = torch.nn.Identity()

    @classmethod
    def load(cls, path: Path, profile: Profile, placement: Placement) -> Self:
        """Load SAM 2 from a folder in transformers' format, or from its makers' `.pt` file."""
        return cls(load_model(path, profile.side), profile, placement)

    @torch.inference_mode()
    def encode(self, pictures: Sequence[np.ndarray]) -> list[ImageFeatures]:
        """Encode the first (height, width, 3) uint8 image, and as many more as suit the device."""
        return self.batches.first(lambda batch: self.features(batch).apart(), pictures)

    def features(self, pictures: Sequence[np.ndarray]) -> ImageFeatures:
        """Encode (height, width, 3) uint8 images in one batch."""
        size = (self.profile.side, self.profile.side)
        pictures = list(map(restored, pictures)) if self.profile.restores_colours else pictures
        return self._encoder(self.placement.pixels(pictures, size, InterpolationMode.BILINEAR))

    def recall(self, features: ImageFeatures, tracks: Sequence[TrackMemory], frame: int) -> Tensor:
        """Return the image's features conditioned on each track's memory: (tracks, 256, rows, columns)."""
        recalled = self._attention(
            _tokens(features.coarse) + self._picture_positions, self._bank(tracks, frame)
        )
        return recalled.mT.unflatten(2, features.coarse.shape[2:])

    def without_memory(self, features: ImageFeatures) -> Tensor:
        """Return the image's features for decoding with no memory: (1, 256, rows, columns)."""
        return features.coarse + self._model.no_memory_embedding.view(1, -1, 1, 1).to(features.coarse.dtype)

    def decode(
        self,
        features: ImageFeatures,
        seen: Tensor,
        prompt: Prompt | None = None,
        draft: SegmentBatch | None = None,
    ) -> SegmentBatch:
        """Decode a mask for each row of `seen`, which comes from `recall` or `without_memory`.

        `draft` is a mask for the prompt to correct. Its score stays: to SAM, negative points mean absence.
        """
        labelled = (prompt and prompt.labelled()) or _NOT_A_POINT
        sparse, dense = self._embed(labelled, draft) if prompt else self._no_prompt
        count = len(seen)
        logits, quality, tokens, scores = self._model.mask_decoder(
            image_embeddings=seen,
            image_positional_embeddings=self._decoder_positions.expand(count, -1, -1, -1),
            sparse_prompt_embeddings=sparse.expand(count, -1, -1, -1),
            dense_prompt_embeddings=dense,
            # One click, or none, is ambiguous: the decoder offers three masks and rates them.
            multimask_output=len(labelled) == 1 and draft is None,
            high_resolution_features=[features.fine, features.medium],
        )
        best = torch.arange(count, device=seen.device), 0, quality[:, 0].argmax(-1)
        scores = scores.flatten().float() if draft is None else draft.scores
        logits = logits[best].float().where(scores[:, None, None] > 0, NO_OBJ_SCORE)
        return SegmentBatch(logits, tokens[best].float(), scores)

    def segment(
        self, features: ImageFeatures, prompt: Prompt, draft: SegmentBatch | None = None
    ) -> SegmentBatch:
        """Segment the object that a prompt marks in one image, without memory."""
        if prompt.mask is not None:
            draft = self._from_mask(prompt.mask)
        segments = self.decode(features, self.without_memory(features), prompt, draft)
        return segments._replace(logits=draft.logits) if draft and not prompt.labelled() else segments

    @torch.inference_mode()
    def outline(self, features: ImageFeatures, prompt: Prompt, shape: tuple[int, ...]) -> np.ndarray:
        """Return the object that a prompt marks in one image, as a bool mask of `shape`."""
        logits = self.segment(features, prompt).logits
        return to_numpy(F.interpolate(logits[None], shape, mode="bilinear")[0, 0] > 0)

    def _from_mask(self, mask: np.ndarray) -> SegmentBatch:
        pixels = self.placement.send(torch.tensor(mask)).float()[None, None]
        share = F.interpolate(pixels, self.profile.side // 4, mode="bilinear", antialias=True)[0]
        no_token = share.new_zeros(1, self.token_width)
        return SegmentBatch(_CERTAIN * (2 * share - 1), no_token, share.new_full((1,), _CERTAIN))

    def memorise(
        self, features: ImageFeatures, segments: SegmentBatch, *, prompted: bool
    ) -> tuple[Tensor, Tensor]:
        """Return each instance's memory and object pointer, as a `TrackMemory` keeps them."""
        model, config = self._model, self._model.config
        logits = F.interpolate(segments.logits[:, None], scale_factor=4, mode="bilinear")
        masks = (logits > 0).float() if prompted else logits.sigmoid()
        masks = masks * config.sigmoid_scale_for_mem_enc + config.sigmoid_bias_for_mem_enc
        memories = _tokens(model.memory_encoder(features.coarse, masks.to(features.coarse.dtype))[0])
        absent = segments.scores[:, None] <= 0
        if model.occlusion_spatial_embedding_parameter is not None:  # SAM 2.1 has it; SAM 2.0 does not.
            memories = memories + (absent * model.occlusion_spatial_embedding_parameter)[:, None]
        pointers = torch.where(absent, model.no_object_pointer, model.object_pointer_proj(segments.tokens))
        return memories.to(torch.bfloat16).contiguous(), pointers

    def _embed(self, labelled: Sequence[Any], draft: SegmentBatch | None) -> tuple[Tensor, Tensor]:
        points, labels = (self.placement.send(torch.tensor([[part]])) for part in zip(*labelled, strict=True))
        mask = None if draft is None else draft.logits[None].clamp(-32, 32)
        sparse, dense = self._model.prompt_encoder(points * self.profile.side, labels, None, mask)
        return sparse.to(self.placement.dtype), dense.to(self.placement.dtype)


def _tokens(maps: Tensor) -> Tensor:
    """Return (batch, channels, rows, columns) maps as (batch, rows × columns, channels) tokens."""
    return maps.flatten(2).mT
