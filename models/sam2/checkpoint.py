"""Loads SAM 2 from a folder in transformers' format, or from a `.pt` file in its makers' layout."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import Sam2VideoConfig, Sam2VideoModel

from surgtwin.models import ModelError
from surgtwin.models.runtime.pretrained import load_pretrained
from surgtwin.models.runtime.weight_files import read_checkpoint

# A .pt file has no configuration, but its number of blocks tells which of the four sizes it is.
_SIZES: dict[int, dict[str, Any]] = {
    12: {"width": 96, "heads": 1, "blocks": [1, 2, 7, 2], "global": [5, 7, 9], "windows": [8, 4, 14, 7]},
    16: {"width": 96, "heads": 1, "blocks": [1, 2, 11, 2], "global": [7, 10, 13], "windows": [8, 4, 14, 7]},
    24: {"width": 112, "heads": 2, "blocks": [2, 3, 16, 3], "global": [12, 16, 20], "windows": [8, 4, 14, 7]},
    48: {"width": 144, "heads": 2, "blocks": [2, 6, 36, 4], "global": [23, 33, 43], "windows": [8, 4, 16, 8]},
}

_HEADS = r"(hypernetworks_mlps\.\d|iou_prediction_head|pred_obj_score_head|object_pointer_proj)"
# From the makers' names to transformers', applied in this order.
_RENAMES = {
    r"^image_encoder\.trunk": "vision_encoder.backbone",
    r"^image_encoder\.neck\.convs\.(\d)\.conv": r"vision_encoder.neck.convs.\1",
    r"patch_embed\.proj": "patch_embed.projection",
    r"^sam_": "",
    r"^obj_ptr_proj": "object_pointer_proj",
    r"^obj_ptr_tpos_proj": "temporal_positional_encoding_projection_layer",
    r"^maskmem_tpos_enc": "memory_temporal_positional_encoding",
    r"^no_mem_embed": "no_memory_embedding",
    r"^no_mem_pos_enc": "no_memory_positional_encoding",
    r"^no_obj_ptr": "no_object_pointer",
    r"^no_obj_embed_spatial": "occlusion_spatial_embedding_parameter",
    r"pe_layer\.positional_encoding_gaussian_matrix": "shared_embedding.positional_embedding",
    **{rf"mask_downscaling\.{n}\.": f"mask_embed.conv{n // 3 + 1}." for n in (0, 3, 6)},
    **{rf"mask_downscaling\.{n}\.": f"mask_embed.layer_norm{n // 3 + 1}." for n in (1, 4)},
    **{rf"output_upscaling\.{n}\.": f"upscale_conv{n // 3 + 1}." for n in (0, 3)},
    r"output_upscaling\.1\.": "upscale_layer_norm.",
    **{rf"downsampler\.encoder\.{n}\.": f"downsampler.layers.{n // 3}.conv." for n in (0, 3, 6, 9)},
    **{rf"downsampler\.encoder\.{n}\.": f"downsampler.layers.{n // 3}.layer_norm." for n in (1, 4, 7, 10)},
    r"downsampler\.encoder\.12\.": "downsampler.final_conv.",
    r"^memory_encoder\.pix_feat_proj": "memory_encoder.feature_projection",
    r"^memory_encoder\.out_proj": "memory_encoder.projection",
    r"\.fuser\.": ".memory_fuser.",
    r"\.dwconv": ".depthwise_conv",
    r"\.pwconv": ".pointwise_conv",
    r"\.gamma": ".scale",
    r"\.out_proj": ".o_proj",
    r"\.norm": ".layer_norm",
    rf"(\.mlp|{_HEADS})\.layers\.0": r"\1.proj_in",
    r"\.mlp\.layers\.1": ".mlp.proj_out",
    rf"{_HEADS}\.layers\.1": r"\1.layers.0",
    rf"{_HEADS}\.layers\.2": r"\1.proj_out",
}


def load_model(path: Path, shape: tuple[int, int]) -> Any:
    """Return a frozen `Sam2VideoModel` in float32, for images of this height and width."""
    if path.is_dir():
        return load_pretrained(
            Sam2VideoModel, path, config=resized(Sam2VideoConfig.from_pretrained(path), shape)
        )
    try:
        weights = _renamed(read_checkpoint(path, "model"))
        model = Sam2VideoModel(resized(_config_of(weights), shape))
        model.load_state_dict(weights)
    except (KeyError, RuntimeError) as error:
        raise ModelError(
            f"{path.name} does not hold SAM 2 as its makers save it: {str(error)[:300]}"
        ) from None
    return model.eval().requires_grad_(False)


def resized(config: Sam2VideoConfig, shape: tuple[int, int]) -> Sam2VideoConfig:
    """Set `config` for images of this height and width, and return it. The weights fit any size."""
    height, width = shape
    config.image_size = config.prompt_encoder_config.image_size = width
    config.vision_config.backbone_feature_sizes = [[height // each, width // each] for each in (4, 8, 16)]
    config.memory_attention_rope_feat_sizes = [width // 16, height // 16]
    return config


def translate(name: str) -> str:
    """Return transformers' name for a weight of the makers' checkpoints."""
    for pattern, replacement in _RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def _renamed(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {translate(name): value for name, value in weights.items()}
    points = [renamed.pop(f"prompt_encoder.point_embeddings.{n}.weight") for n in range(4)]
    return renamed | {
        "prompt_encoder.point_embed.weight": torch.cat(points),
        "shared_image_embedding.positional_embedding": renamed[
            "prompt_encoder.shared_embedding.positional_embedding"
        ],
    }


def _config_of(weights: dict[str, Tensor]) -> Sam2VideoConfig:
    size = _SIZES[sum(name.endswith(".attn.qkv.weight") for name in weights)]
    widths = [size["width"] * 2**stage for stage in range(4)]
    hiera = {
        "model_type": "sam2_hiera_det_model",
        "hidden_size": size["width"],
        "embed_dim_per_stage": widths,
        "num_attention_heads_per_stage": [size["heads"] * 2**stage for stage in range(4)],
        "blocks_per_stage": size["blocks"],
        "global_attention_blocks": size["global"],
        "window_size_per_stage": size["windows"],
        "window_positional_embedding_background_size": list(
            weights["vision_encoder.backbone.pos_embed"].shape[2:]
        ),
    }
    return Sam2VideoConfig(
        vision_config={"backbone_config": hiera, "backbone_channel_list": widths[::-1]},
        enable_occlusion_spatial_embedding="occlusion_spatial_embedding_parameter" in weights,
        enable_temporal_pos_encoding_for_object_pointers="temporal_positional_encoding_projection_layer.bias"
        in weights,
    )
