"""Loads DINOv2 from a folder in transformers' format, or from a `.pth` file in its makers' layout."""

import math
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import Dinov2Model, Dinov2WithRegistersModel

from surgtwin.models import ModelError
from surgtwin.models.runtime import hub
from surgtwin.models.runtime.pretrained import load_pretrained
from surgtwin.models.runtime.weight_files import read_checkpoint

_ARCHITECTURES = {"dinov2": Dinov2Model, "dinov2_with_registers": Dinov2WithRegistersModel}
_PATCH = 14
_HEAD_WIDTH = 64
"""In every size of DINOv2. The weights do not tell how many heads there are."""

# The names of the network's own weights. Others in a file belong to heads.
_OWN = r"(cls_token|register_tokens|pos_embed|patch_embed\.|blocks\.|norm\.)"
# From the makers' names to transformers', applied in this order.
_RENAMES = {
    r"^(cls_token|register_tokens)": r"embeddings.\1",
    r"^pos_embed": "embeddings.position_embeddings",
    r"^patch_embed\.proj": "embeddings.patch_embeddings.projection",
    r"^norm\.": "layernorm.",
    # Training groups the blocks into chunks. A block keeps its own number, after that of its chunk.
    r"^blocks\.(?:\d+\.)?(\d+)\.": r"encoder.layer.\1.",
    r"\.attn\.proj\.": ".attention.o_proj.",
    r"\.ls(\d)\.gamma": r".layer_scale\1.lambda1",
    r"\.mlp\.w3\.": ".mlp.down_proj.",
}
# The makers stack these layers' weights in one.
_STACKED = {
    ".attn.qkv.": (".attention.q_proj.", ".attention.k_proj.", ".attention.v_proj."),
    ".mlp.w12.": (".mlp.gate_proj.", ".mlp.up_proj."),
}


def load_dinov2(path: Path) -> Any:
    """Return a frozen `Dinov2Model` in float32, or a `Dinov2WithRegistersModel` if it has registers."""
    if path.is_dir():
        config = hub.config(path)
        if config.get("model_type") not in _ARCHITECTURES or config.get("patch_size") != _PATCH:
            raise ModelError("[prompter] model must be a DINOv2, such as facebook/dinov2-small.")
        return load_pretrained(_ARCHITECTURES[config["model_type"]], path)
    weights = _backbone(read_checkpoint(path, "teacher", "state_dict", "model_state_dict", "model"))
    # DINOv1 scales no layers, and DINOv3 learns no positions. Neither has patches of 14 pixels.
    patches = weights.get("patch_embed.proj.weight")
    is_scaled = any(name.endswith(".ls1.gamma") for name in weights)
    if (
        patches is None
        or patches.shape[2:] != (_PATCH, _PATCH)
        or "pos_embed" not in weights
        or not is_scaled
    ):
        raise ModelError(
            f"{path.name} does not hold a DINOv2 with patches of {_PATCH} pixels. [prompter] model must be "
            "one, such as facebook/dinov2-small: DINOv1, DINOv3 and other networks do not fit."
        )
    try:
        model = _model_for(weights)
        model.load_state_dict(_renamed(weights), assign=True)
    except (IndexError, KeyError, RuntimeError, ValueError, ZeroDivisionError) as error:
        raise ModelError(
            f"{path.name} does not hold DINOv2 as its makers save it: {str(error)[:300]}"
        ) from None
    return model.float().eval().requires_grad_(False)


def _backbone(saved: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return one network's weights without a prefix such as `backbone.`: the teacher's, if there are two."""
    prefixes = [name.removesuffix("cls_token") for name in saved if name.endswith("cls_token")]
    prefix = min(prefixes, key=lambda each: "teacher" not in each, default="")
    inside = {name.removeprefix(prefix): value for name, value in saved.items() if name.startswith(prefix)}
    return {name: value for name, value in inside.items() if re.match(_OWN, name)}


def _renamed(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    # Only training uses the mask token, and many files leave it out.
    renamed = {"embeddings.mask_token": weights["cls_token"].new_zeros(weights["cls_token"].shape[1:])}
    for name, value in weights.items():
        for pattern, replacement in _RENAMES.items():
            name = re.sub(pattern, replacement, name)
        if stack := next((stack for stack in _STACKED if stack in name), None):
            names = [name.replace(stack, layer) for layer in _STACKED[stack]]
            renamed.update(zip(names, value.chunk(len(names)), strict=True))
        else:
            renamed[name] = value
    return renamed


def _model_for(weights: dict[str, Tensor]) -> Any:
    """Return an empty model of the shape that these weights have. A file has no configuration."""
    _, positions, width = weights["pos_embed"].shape
    options = {
        "hidden_size": width,
        "num_attention_heads": width // _HEAD_WIDTH,
        "num_hidden_layers": sum(name.endswith(".attn.qkv.weight") for name in weights),
        "patch_size": _PATCH,
        "image_size": _PATCH * math.isqrt(positions - 1),
        "use_swiglu_ffn": any(".mlp.w12." in name for name in weights),
    }
    architecture = Dinov2Model
    if "register_tokens" in weights:
        architecture = Dinov2WithRegistersModel
        options["num_register_tokens"] = weights["register_tokens"].shape[1]
    with torch.device("meta"):
        return architecture(architecture.config_class(**options))
