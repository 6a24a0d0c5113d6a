"""The steps of SAM 2: encode images, segment what is prompted, follow what is remembered, memorise masks.

None of them waits for the device or loops over instances there, so a GPU can replay each as one graph.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.models.sam2_video.modeling_sam2_video import NO_OBJ_SCORE

from surgtwin.methods.imaging.colours import restored
from surgtwin.methods.tracking.prompts import Point, Prompt
from surgtwin.models.runtime.batches import AdaptiveBatcher
from surgtwin.models.runtime.device import Placement, to_numpy
from surgtwin.models.runtime.feed_forward import FeedForward
from surgtwin.models.runtime.replay import Replayed
from surgtwin.models.sam2.attention import MemoryAttention
from surgtwin.models.sam2.bank import BankLayout
from surgtwin.models.sam2.checkpoint import load_model
from surgtwin.models.sam2.decoder import MaskDecoder
from surgtwin.models.sam2.encoder import Encoder, ImageFeatures
from surgtwin.models.sam2.memory import TrackMemory
from surgtwin.models.sam2.profile import Profile

_NOT_A_POINT = [((0.0, 0.0), -1)]
_FEW_TOKENS = 1024
"""With more, one track's memory attention keeps all of a CPU's cores busy."""
_CERTAIN = 10.0
"""The logit that SAM 2 gives a mask prompt's pixels."""


class SegmentBatch(NamedTuple):
    """Holds the mask decoder's output for some instances in one image."""

    logits: Tensor
    """(instances, height / 4, width / 4); far below zero all over for an instance that is absent."""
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
        """Takes over `model`, a frozen `Sam2VideoModel` in float32, configured for the profile's shape."""
        self.profile, self.placement = profile, placement
        self.token_width: int = model.hidden_dim
        self.batches = AdaptiveBatcher(placement.device)
        self._model = model.to(placement.device)

        # Positions are computed in float32: bfloat16 cannot tell neighbouring pixels apart.
        grid = (1, 1, *profile.grid(16))
        model.prompt_encoder.image_embedding_size = profile.grid(16)
        positions = model.vision_encoder.neck.position_encoding(grid, placement.device, torch.float32)
        self._picture_positions = (0.1 * _tokens(positions)).to(placement.dtype)

        self._encoder = Encoder(model, profile, placement)
        self._attention = MemoryAttention(model.memory_attention, placement)
        self._bank = BankLayout(model, self._attention.rotation, profile, placement)
        self._decoder = MaskDecoder(model, placement)
        first = model.memory_encoder.mask_downsampler.layers[0]
        first.conv, first.layer_norm = _NormalisedConvolution(first.conv, first.layer_norm), nn.Identity()
        model.memory_encoder.to(placement.dtype, memory_format=torch.channels_last)
        self._no_prompt = self._embed(self._points([_NOT_A_POINT]), None)
        for block in model.memory_encoder.memory_fuser.layers:
            block.pointwise_conv1 = FeedForward(
                block.pointwise_conv1, "gelu", block.pointwise_conv2, int8=placement.int8
            )
            block.activation = block.pointwise_conv2 = nn.Identity()
        self._segmenting, self._following, self._memorising = (
            Replayed(step, placement.device) for step in (self._segment, self._follow, self._memorise)
        )

    @classmethod
    def load(cls, path: Path, profile: Profile, placement: Placement) -> Self:
        """Load SAM 2 from a folder in transformers' format, or from its makers' `.pt` file."""
        return cls(load_model(path, profile.shape), profile, placement)

    def encode(self, pictures: Iterable[np.ndarray]) -> Iterator[ImageFeatures]:
        """Yield the features of each (height, width, 3) uint8 image, while the next are being encoded."""
        in_batches = partial(self.batches.all, lambda batch: self.features(batch).apart())
        return self.batches.ahead(in_batches, pictures)

    @torch.inference_mode()
    def features(self, pictures: Sequence[np.ndarray]) -> ImageFeatures:
        """Encode (height, width, 3) uint8 images in one batch."""
        pictures = list(map(restored, pictures)) if self.profile.restores_colours else pictures
        return self._encoder(self.placement.pixels(pictures, self.profile.shape))

    @torch.inference_mode()
    def segment(
        self, features: ImageFeatures, prompt: Prompt, draft: SegmentBatch | None = None
    ) -> SegmentBatch:
        """Segment the object that a prompt marks in one image, without memory.

        `draft` is a mask for the prompt to correct. Its score stays: to SAM, negative points mean absence.
        """
        if prompt.mask is not None:
            draft = self._from_mask(prompt.mask)
        logits, scores = (draft.logits, draft.scores) if draft else (None, None)
        points = self._points([prompt.labelled() or _NOT_A_POINT])
        segments = SegmentBatch(*self._segmenting(*features, points, logits, scores))
        return segments._replace(logits=draft.logits) if draft and not prompt.labelled() else segments

    @torch.inference_mode()
    def refine(self, features: ImageFeatures, prompts: Sequence[Prompt], drafts: Tensor) -> SegmentBatch:
        """Correct the (instances, height / 4, width / 4) logits of objects that are known to be in view.

        Each has a prompt, and all those have equally many points.
        """
        points = self._points([prompt.labelled() for prompt in prompts])
        return SegmentBatch(*self._segmenting(*features, points, drafts, drafts.new_ones(len(drafts))))

    @torch.inference_mode()
    def outline(self, features: ImageFeatures, prompt: Prompt, shape: tuple[int, ...]) -> np.ndarray:
        """Return the object that a prompt marks in one image, as a bool mask of `shape`."""
        logits = self.segment(features, prompt).logits
        return to_numpy(F.interpolate(logits[None], shape, mode="bilinear")[0, 0] > 0)

    @torch.inference_mode()
    def follow(self, features: ImageFeatures, tracks: Sequence[TrackMemory], frame: int) -> SegmentBatch:
        """Segment each track's object in one image, in the light of its own memory."""
        step, stacked = partial(self._following, *features), self._bank.stacked(tracks, frame)
        is_small = math.prod(self.profile.grid(16)) <= _FEW_TOKENS
        return SegmentBatch(*(self.batches.apart(step, *stacked) if is_small else step(*stacked)))

    @torch.inference_mode()
    def memorise(
        self, features: ImageFeatures, segments: SegmentBatch, *, prompted: bool
    ) -> Sequence[Tensor]:
        """Return the instances' memories and their object pointers, as a `TrackMemory` keeps them."""
        return self.batches.apart(partial(self._memorising, features.coarse, prompted), *segments)

    def _from_mask(self, mask: np.ndarray) -> SegmentBatch:
        pixels = torch.tensor(mask).float()[None, None]
        share = self.placement.send(
            F.interpolate(pixels, self.profile.grid(4), mode="bilinear", antialias=True)[0]
        )
        no_token = share.new_zeros(1, self.token_width)
        return SegmentBatch(_CERTAIN * (2 * share - 1), no_token, share.new_full((1,), _CERTAIN))

    def _points(self, labelled: Sequence[Sequence[tuple[Point, int]]]) -> Tensor:
        """Return each instance's labelled points as (instances, 1, points, 3): x, y and the label."""
        rows = [[[(*point, label) for point, label in each]] for each in labelled]
        return self.placement.send(torch.tensor(rows, dtype=torch.float32))

    # What a GPU replays. These take and give nothing but tensors and flags.

    def _segment(
        self,
        fine: Tensor,
        medium: Tensor,
        coarse: Tensor,
        points: Tensor,
        drafts: Tensor | None,
        scores: Tensor | None,
    ) -> SegmentBatch:
        seen = _tokens(coarse) + self._model.no_memory_embedding.to(coarse.dtype)
        is_ambiguous = points.shape[2] == 1 and drafts is None
        prompt = self._embed(points, drafts)
        return self._decode([fine, medium], seen.expand(len(points), -1, -1), prompt, is_ambiguous, scores)

    def _follow(self, fine: Tensor, medium: Tensor, coarse: Tensor, *tracks: Tensor) -> SegmentBatch:
        recalled = self._attention(_tokens(coarse) + self._picture_positions, self._bank(*tracks))
        return self._decode([fine, medium], recalled, self._no_prompt, True, None)

    def _decode(
        self,
        finer: list[Tensor],
        seen: Tensor,
        prompt: tuple[Tensor, Tensor],
        is_ambiguous: bool,
        scores: Tensor | None,
    ) -> SegmentBatch:
        """Decode a mask for each row of the (instances, tokens, 256) features that it has `seen`."""
        sparse, dense = prompt
        logits, tokens, own_scores = self._decoder(seen + _tokens(dense), sparse, *finer, is_ambiguous)
        scores = own_scores.float() if scores is None else scores
        logits = logits.float().where(scores[:, None, None] > 0, NO_OBJ_SCORE)
        return SegmentBatch(logits, tokens.float(), scores)

    def _memorise(
        self, coarse: Tensor, prompted: bool, logits: Tensor, tokens: Tensor, scores: Tensor
    ) -> tuple[Tensor, Tensor]:
        model, config = self._model, self._model.config
        logits = F.interpolate(logits[:, None], scale_factor=4, mode="bilinear")
        masks = (logits > 0).float() if prompted else logits.sigmoid()
        masks = masks * config.sigmoid_scale_for_mem_enc + config.sigmoid_bias_for_mem_enc
        encoder = model.memory_encoder
        fused = encoder.feature_projection(coarse) + encoder.mask_downsampler(masks.to(coarse.dtype))
        memories, absent = _tokens(encoder.projection(encoder.memory_fuser(fused))), scores[:, None] <= 0
        if model.occlusion_spatial_embedding_parameter is not None:  # SAM 2.1 has it; SAM 2.0 does not.
            memories = memories + (absent * model.occlusion_spatial_embedding_parameter)[:, None]
        pointers = torch.where(absent, model.no_object_pointer, model.object_pointer_proj(tokens))
        return memories.to(torch.bfloat16).contiguous(), pointers

    def _embed(self, points: Tensor, drafts: Tensor | None) -> tuple[Tensor, Tensor]:
        encoder, labels = self._model.prompt_encoder, points[..., 2].long()
        masks = None if drafts is None else drafts[:, None].clamp(-32, 32)
        sparse, dense = encoder(points[..., :2] * encoder.input_image_size, labels, None, masks)
        return sparse.to(self.placement.dtype), dense.to(self.placement.dtype)


class _NormalisedConvolution(nn.Module):
    """Computes a convolution and a layer norm of its four channels, for which torch's own is slow."""

    def __init__(self, convolution: nn.Conv2d, norm: nn.LayerNorm) -> None:
        super().__init__()
        self.convolution, self.norm = convolution, norm
        for parameter in convolution.parameters():  # The channels then have a mean of zero.
            parameter.sub_(parameter.mean(0))

    def forward(self, masks: Tensor) -> Tensor:
        x = self.convolution(masks).float().contiguous()
        x = x * (x.square().mean(1, keepdim=True) + self.norm.eps).rsqrt()
        bias, weight = self.norm.bias[:, None, None], self.norm.weight[:, None, None]
        return torch.addcmul(bias, x, weight).to(masks.dtype)


def _tokens(maps: Tensor) -> Tensor:
    """Return (batch, channels, rows, columns) maps as (batch, rows × columns, channels) tokens."""
    return maps.flatten(2).mT
