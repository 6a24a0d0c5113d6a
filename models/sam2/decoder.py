"""SAM 2's mask decoder: the same sums as transformers', with the channels last throughout."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgtwin.models.runtime.attend import attend
from surgtwin.models.runtime.device import Placement

_STEADY_LOGIT, _STEADY_SHARE = 0.05, 0.98
"""A mask is steady if this share of it stays when the threshold moves by this much either way."""


class MaskDecoder(nn.Module):
    """Turns an image's features and a prompt into one mask for each instance."""

    def __init__(self, model: Any, placement: Placement) -> None:
        """Takes over the decoder of `model`, a `Sam2VideoModel` in float32."""
        super().__init__()
        self.stock = stock = model.mask_decoder
        self.positions = nn.Buffer(model.get_image_wide_positional_embeddings().flatten(2).mT.contiguous())
        self.outputs = nn.Buffer(
            torch.cat([each.weight for each in (stock.obj_score_token, stock.iou_token, stock.mask_tokens)])
        )
        self.to(placement.dtype).to(memory_format=torch.channels_last)

    def forward(
        self, image: Tensor, points: Tensor, fine: Tensor, medium: Tensor, is_ambiguous: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Map (instances, tokens, 256) features and embedded points to mask logits, tokens and scores.

        The decoder offers one mask for a clear prompt, and three that it rates. The best of the three is
        taken if the prompt `is_ambiguous`; or, with the first one's token, if that one is not steady.
        """
        stock, count = self.stock, len(image)
        tokens, image = self._transform(
            torch.cat([self.outputs.expand(count, -1, -1), points[:, 0].expand(count, -1, -1)], 1), image
        )
        coarse = image.mT.unflatten(2, (medium.shape[2] // 2, -1))
        maps = F.gelu(stock.upscale_layer_norm(stock.upscale_conv1(coarse) + medium))
        maps = F.gelu(stock.upscale_conv2(maps) + fine)
        filters = torch.stack(
            [head(tokens[:, 2 + n]) for n, head in enumerate(stock.output_hypernetworks_mlps)], 1
        )
        masks, each = filters @ maps.flatten(2), torch.arange(count, device=image.device)
        best = 1 + stock.iou_prediction_head(tokens[:, 1])[:, 1:].argmax(1)
        token = tokens[each, 2 + best] if is_ambiguous else tokens[:, 2]
        if not is_ambiguous:
            inner, outer = ((masks[:, 0] > logit).sum(1) for logit in (_STEADY_LOGIT, -_STEADY_LOGIT))
            best = best * (inner < _STEADY_SHARE * outer)
        return (
            masks[each, best].unflatten(1, fine.shape[2:]),
            token,
            stock.pred_obj_score_head(tokens[:, 0])[:, 0],
        )

    def _transform(self, prompt: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
        """Let the prompt's tokens and the image's attend to each other in turn."""
        transformer, tokens = self.stock.transformer, prompt
        for number, layer in enumerate(transformer.layers):
            placed = tokens + prompt if number else tokens
            attended = _attend(layer.self_attn, placed, placed, tokens)
            tokens, keys = (
                layer.layer_norm1(tokens + attended if number else attended),
                image + self.positions,
            )
            tokens = layer.layer_norm2(
                tokens + _attend(layer.cross_attn_token_to_image, tokens + prompt, keys, image)
            )
            tokens = layer.layer_norm3(tokens + layer.mlp(tokens))
            image = layer.layer_norm4(
                image + _attend(layer.cross_attn_image_to_token, keys, tokens + prompt, tokens)
            )
        last = _attend(transformer.final_attn_token_to_image, tokens + prompt, image + self.positions, image)
        return transformer.layer_norm_final_attn(tokens + last), image


def _attend(layer: Any, *inputs: Tensor) -> Tensor:
    heads = (
        project(x).unflatten(2, (layer.num_attention_heads, -1)).transpose(1, 2)
        for project, x in zip((layer.q_proj, layer.k_proj, layer.v_proj), inputs, strict=True)
    )
    return layer.o_proj(attend(*heads).transpose(1, 2).flatten(2))
