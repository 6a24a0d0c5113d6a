"""DT Former: Surgformer reading the digital twin in place of the pixels, or beside them.

A batch has these fields, as far as the architecture reads them. Tokens are those of a clip's last frame.

    rgb            (batch, frames, 3, side, side), from 0 to 255
    label_map      (batch, frames, side, side): 0 for background, else 1 + the instance that covers the pixel
    disparity      (batch, frames, side, side), from 0 to 1
    mask_token     (batch, instances, 256)
    present        (batch, instances) bool
    encoder_token  (batch, 4, width), and decoder_token likewise
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from surgtwin.inputs.card_fields import InputShape
from surgtwin.models.phase.network import Batch, NetworkOutput, PhaseNetwork
from surgtwin.models.phase.surgformer import Surgformer, SurgformerSizes
from surgtwin.models.runtime.device import normalised

_EMBEDDINGS = ("patch_embed", "cls_token", "pos_embed", "time_embed")


@dataclass(frozen=True)
class DTFormerArchitecture(SurgformerSizes):
    """Describes DT Former, and with `reads = ("frames",)` Surgformer."""

    network = "surgformer"

    @property
    def block(self) -> int:
        """Return how many clips make a block: 2 at the published size, more for a cheaper network."""
        published, own = (
            each.depth * (each.width * each.side / each.patch) ** 2 for each in (type(self)(), self)
        )
        return min(512, math.ceil(2 * published / own))

    def build(self, shape: InputShape) -> PhaseNetwork:
        return DTFormer(self, shape)


def sinusoids(count: int, width: int, device: torch.device) -> Tensor:
    """Return the (count, width) sinusoidal encodings of the positions 0 to `count` − 1."""
    frequencies = 10_000 ** -(torch.arange(0, width, 2, device=device) / width)
    angles = torch.arange(count, device=device)[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


class TokenTransformer(nn.Module):
    """Gathers a set of tokens into one learned token. Its read-out starts at zero, so it is added gently."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.summary = nn.Parameter(nn.init.trunc_normal_(torch.empty(1, 1, width), std=0.02))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(2)
        )
        self.readout = nn.Linear(width, width)
        nn.init.zeros_(self.readout.weight)
        nn.init.zeros_(self.readout.bias)

    def forward(self, tokens: Tensor, present: Tensor | None = None) -> Tensor:
        """Map (batch, count, width) tokens to a (batch, width) summary of those that are `present`."""
        batch, count, width = tokens.shape
        x = torch.cat(
            [tokens + sinusoids(count, width, tokens.device), self.summary.expand(batch, 1, -1)], dim=1
        )
        hidden = None if present is None else torch.cat([~present, present.new_zeros(batch, 1)], dim=1)
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=hidden)
        return self.readout(x[:, -1])


class DTFormer(PhaseNetwork):
    """Predicts the phase of a clip's last frame from its masks, depth or pixels, with Surgformer.

    The mask tokens are added to the class token before the backbone, and the depth tokens after it. Reading
    only frames, it is Surgformer itself.
    """

    def __init__(self, architecture: DTFormerArchitecture, shape: InputShape) -> None:
        super().__init__()
        width, self.reads = architecture.width, architecture.reads
        channels = {"frames": 3, "masks": shape.instances, "depth": 1}
        self.backbone = Surgformer(architecture, sum(channels[stage] for stage in self.reads), shape.phases)
        if "masks" in self.reads:
            self.mask_projection = nn.Linear(shape.mask_token + 1, width)
            self.mask_transformer = TokenTransformer(width, architecture.heads)
        if "depth" in self.reads:
            self.encoder_projection = nn.Linear(shape.encoder_token, width)
            self.decoder_projection = nn.Linear(shape.decoder_token, width)
            self.depth_transformer = TokenTransformer(width, architecture.heads)

    def forward(self, batch: Batch) -> NetworkOutput:
        """Map a batch of clips to (1, batch, phases) logits and (batch, width) class tokens."""
        channels = [normalised(batch["rgb"])] if "frames" in self.reads else []
        early: Tensor | float = 0.0
        late: Tensor | float = 0.0
        if "masks" in self.reads:
            present = batch["present"]
            instances = torch.arange(1, present.shape[1] + 1, device=present.device)
            channels.append((batch["label_map"][:, :, None] == instances[:, None, None]).float())
            tokens = self.mask_projection(torch.cat([batch["mask_token"], present[..., None]], dim=-1))
            early = self.mask_transformer(tokens, present)
        if "depth" in self.reads:
            channels.append(batch["disparity"][:, :, None].float())
            encoded = self.encoder_projection(batch["encoder_token"])
            late = self.depth_transformer(
                torch.cat([encoded, self.decoder_projection(batch["decoder_token"])], 1)
            )
        units = self.backbone.encode(torch.cat(channels, dim=2), early) + late
        return NetworkOutput(self.backbone.classify(units)[None], units)

    @property
    def unit_weights(self) -> Tensor:
        return self.backbone.head.weight

    def start_from_scratch(self) -> None:
        self.backbone.init_for_scratch_training()

    def layers_below_top(self, parameter: str) -> int:
        depth, (_, part, *rest) = len(self.backbone.blocks), parameter.split(".")
        return depth + 1 if part in _EMBEDDINGS else depth - int(rest[0]) if part == "blocks" else 0
