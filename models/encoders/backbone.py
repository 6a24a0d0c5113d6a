"""A pretrained image encoder, from timm or transformers, that gives one vector for each image.

Each library takes a second to import, so that waits until one of its models is loaded.
"""

import inspect
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from surgtwin.models import ModelError
from surgtwin.models.runtime import hub
from surgtwin.models.runtime.device import IMAGENET, normalised, to_numpy
from surgtwin.models.runtime.weight_files import serialised

_WEIGHTS, _CONFIG, _PREPROCESSOR = "model.safetensors", "config.json", "preprocessor_config.json"
_USUAL_SIDE = 224


class Backbone(nn.Module):
    """Encodes each image as one feature vector, with a pretrained timm or transformers model."""

    def __init__(self, folder: Path) -> None:
        """Load the model in `folder`, frozen, in float32 on the CPU."""
        super().__init__()
        self._config = hub.config(folder)
        self._is_timm = "pretrained_cfg" in self._config
        self.whole_picture: bool = self._config.get("whole_picture", False)
        """Whether it was trained with the black border left on."""
        self.network = (self._from_timm if self._is_timm else self._from_transformers)(folder)
        self.eval().requires_grad_(False)
        try:
            self.width: int = self(torch.zeros(1, 3, self.side, self.side)).shape[1]
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise ModelError(
                f"The model in {folder} does not turn a picture into a vector: {error}"
            ) from error

    def _from_timm(self, folder: Path) -> Any:
        import timm

        about = self._config["pretrained_cfg"]
        self.side: int = about["input_size"][-1]
        self.colours: Any = about["mean"], about["std"]
        try:
            options = self._config.get("model_args", {}) | {"num_classes": 0}
            network = timm.create_model(self._config["architecture"], **options)
            missing, _ = network.load_state_dict(safetensors.torch.load_file(folder / _WEIGHTS), strict=False)
        except (OSError, RuntimeError, safetensors.SafetensorError) as error:
            raise ModelError(f"The model in {folder} cannot be loaded: {error}") from error
        if missing:
            raise ModelError(f"{folder} lacks {len(missing)} weights, such as {missing[0]}.")
        return network

    def _from_transformers(self, folder: Path) -> Any:
        from transformers import MODEL_MAPPING, AutoConfig

        from surgtwin.models.runtime.pretrained import load_pretrained

        about = hub.config(folder, _PREPROCESSOR) if (folder / _PREPROCESSOR).exists() else {}
        size = about.get("crop_size") or about.get("size") or _USUAL_SIDE
        self.side = size if isinstance(size, int) else size.get("height") or size["shortest_edge"]
        self.colours = about.get("image_mean", IMAGENET[0]), about.get("image_std", IMAGENET[1])
        try:
            architecture = MODEL_MAPPING[type(AutoConfig.from_pretrained(folder, trust_remote_code=False))]
        except (KeyError, ValueError):
            raise ModelError(
                f"{folder} holds neither a timm model nor one that transformers knows."
            ) from None
        # A classifier's checkpoint, such as ViT's, has no weights for the optional pooling layer.
        has_pooler = "add_pooling_layer" in inspect.signature(architecture).parameters
        network = load_pretrained(
            architecture, folder, **({"add_pooling_layer": False} if has_pooler else {})
        )
        return network.vision_model if hasattr(network, "text_model") else network

    def forward(self, rgb: Tensor) -> Tensor:
        """Map (images, 3, side, side) pixels, from 0 to 255, to (images, width) features."""
        pixels = normalised(rgb, self.colours).to(next(self.parameters()).dtype)
        if self._is_timm:
            return self.network(pixels)
        output = self.network(pixel_values=pixels)
        if (pooled := output.get("pooler_output")) is not None:
            return pooled.flatten(1)
        tokens = output.last_hidden_state
        return (
            tokens[:, 0]
            if any("cls_token" in name for name, _ in self.named_parameters())
            else tokens.mean(1)
        )

    @torch.inference_mode()
    def extract_features(self, squares: list[np.ndarray]) -> list[np.ndarray]:
        """Return a feature vector for each (3, side, side) uint8 image."""
        return list(to_numpy(self(torch.tensor(np.stack(squares), device=next(self.parameters()).device))))

    def files(self) -> dict[str, bytes]:
        """Return, by name, the files of a folder from which this backbone loads again."""
        mean, std = self.colours
        if self._is_timm:
            return timm_files(self._config, self.network.state_dict(), self.side, self.colours)
        return {
            _CONFIG: self.network.config.to_json_string().encode(),
            _PREPROCESSOR: json.dumps({"size": self.side, "image_mean": mean, "image_std": std}).encode(),
            _WEIGHTS: serialised(self.network.state_dict()),
        }


def timm_files(
    config: dict[str, Any], weights: dict[str, Tensor], side: int, colours: Any
) -> dict[str, bytes]:
    """Return, by name, the files of a folder from which `Backbone` loads a timm model."""
    about = {"input_size": [3, side, side], "mean": colours[0], "std": colours[1]}
    return {_CONFIG: json.dumps(config | {"pretrained_cfg": about}).encode(), _WEIGHTS: serialised(weights)}
