"""DT Former: Surgformer reading the digital twin in place of the pixels."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from surgtwin.models import ModelError
from surgtwin.models.architecture import Architecture, TwinShape
from surgtwin.models.device import to_numpy
from surgtwin.models.surgformer import Surgformer


class Twin(NamedTuple):
    """A batch of clips. The tokens are those of each clip's last frame."""

    owner: Tensor
    """(batch, frames, side, side) uint8: 0 for background, else 1 + the instance that covers the pixel."""
    disparity: Tensor
    """(batch, frames, side, side) in 0–1."""
    mask_token: Tensor
    """(batch, instances, 256)."""
    present: Tensor
    """(batch, instances) bool."""
    encoder_token: Tensor
    """(batch, 4, width)."""
    decoder_token: Tensor
    """(batch, 4, width)."""

    @classmethod
    def on(cls, device: torch.device, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(*(torch.tensor(arrays[name], device=device) for name in cls._fields))


def sinusoids(count: int, width: int, device: torch.device) -> Tensor:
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
        batch, count, width = tokens.shape
        x = torch.cat(
            [tokens + sinusoids(count, width, tokens.device), self.summary.expand(batch, 1, -1)], dim=1
        )
        hidden = None if present is None else torch.cat([~present, present.new_zeros(batch, 1)], dim=1)
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=hidden)
        return self.readout(x[:, -1])


class DTFormer(nn.Module):
    def __init__(self, architecture: Architecture, shape: TwinShape, phases: int) -> None:
        super().__init__()
        width = architecture.width
        self.backbone = Surgformer(architecture, shape.instances + 1, phases)
        self.mask_projection = nn.Linear(shape.mask_token + 1, width)
        self.mask_transformer = TokenTransformer(width, architecture.heads)
        self.encoder_projection = nn.Linear(shape.encoder_token, width)
        self.decoder_projection = nn.Linear(shape.decoder_token, width)
        self.depth_transformer = TokenTransformer(width, architecture.heads)

    def units(self, twin: Twin) -> Tensor:
        """The (batch, width) signed values that the classifier reads."""
        instances = torch.arange(1, twin.present.shape[1] + 1, device=twin.owner.device)
        masks = twin.owner[:, :, None] == instances[:, None, None]
        clips = torch.cat([masks, twin.disparity[:, :, None].float()], dim=2)

        mask_tokens = self.mask_projection(torch.cat([twin.mask_token, twin.present[..., None]], dim=-1))
        early = self.mask_transformer(mask_tokens, twin.present)
        depth_tokens = [
            self.encoder_projection(twin.encoder_token),
            self.decoder_projection(twin.decoder_token),
        ]
        late = self.depth_transformer(torch.cat(depth_tokens, dim=1))
        return self.backbone.encode(clips, early) + late

    def forward(self, twin: Twin) -> Tensor:
        return self.backbone.classify(self.units(twin))

    @property
    def classifier(self) -> np.ndarray:
        """(phases, width) weights from units to logits."""
        return to_numpy(self.backbone.head.weight)

    @torch.inference_mode()
    def read(self, clips: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Logits and units for a batch that has the fields of `Twin`."""
        units = self.units(Twin.on(self.backbone.head.weight.device, clips))
        return to_numpy(self.backbone.classify(units)), to_numpy(units)

    def restore(self, weights: Path) -> Self:
        try:
            self.load_state_dict(safetensors.torch.load_file(weights))
        except (RuntimeError, safetensors.SafetensorError) as error:
            raise ModelError(f"{weights} does not hold the model that its card describes: {error}") from error
        return self.eval()
