"""Reads the checkpoints of Surgformer, TeCNO and TimeSformer as their authors lay them out."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from surgtwin.models import ModelError
from surgtwin.models.encoders.backbone import timm_files
from surgtwin.models.phase.dt_former import DTFormerArchitecture
from surgtwin.models.phase.tecno import TeCNOArchitecture
from surgtwin.models.runtime.weight_files import load_checkpoint, options_of, tensors_of

Weights = dict[str, Tensor]

TECNO_COLOURS = (0.3456, 0.2281, 0.2233), (0.2528, 0.2135, 0.2104)
_HEAD_WIDTH = 64
_FEWEST_ACTIONS = 100
"""The published TimeSformers tell 174 actions apart, or more."""
_IDENTIFYING_WEIGHTS = {
    "surgformer": "blocks.0.temporal_attn.qkv_16.weight",
    "timesformer": "blocks.0.temporal_attn.qkv.weight",
    "tecno": "stage1.conv_1x1.weight",
    "tecno-frames": "fc_phase.weight",
}


def read(path: Path) -> tuple[str, Weights]:
    """Return which of the four layouts a file has, and its weights without the training script's prefix."""
    saved = load_checkpoint(path)
    found = tensors_of(saved, path, "module", "model", "model_state", "state_dict")
    weights = {
        name.removeprefix("model.").replace("stage1_phase.", "stage1."): value
        for name, value in found.items()
    }
    for layout, name in _IDENTIFYING_WEIGHTS.items():
        if name in weights:
            _check_supported(path, layout, weights, options_of(saved, "hyper_parameters", "hparams"))
            return layout, weights
    raise ModelError(
        f"{path.name} is not a checkpoint of Surgformer, TeCNO or TimeSformer: "
        f"its first weight is called {next(iter(found))}."
    )


def _check_supported(path: Path, layout: str, weights: Weights, options: Mapping[str, Any]) -> None:
    """Raise for two other networks that have the same weight names, and would run but be wrong."""
    if layout == "tecno" and not options.get("mstcn_causal_conv", True):
        raise ModelError(
            f"{path.name} is a TeCNO that was trained to look ahead: its mstcn_causal_conv is off. "
            "surgtwin's TeCNO is causal, and would misread its weights."
        )
    outputs = len(torch.atleast_1d(weights.get("head.weight", torch.empty(0))))
    if layout == "timesformer" and 0 < outputs < _FEWEST_ACTIONS:
        raise ModelError(
            f"{path.name} has TimeSformer's layers but only {outputs} outputs, so it is a phase model "
            "such as surgformer_base. Import Surgformer's HTA model, or TimeSformer's own weights."
        )


def surgformer(weights: Weights, fps: float) -> tuple[DTFormerArchitecture, Weights]:
    """Return the architecture that Surgformer's weights imply, and the weights under `DTFormer`'s names."""
    width, _, patch, _ = weights["patch_embed.proj.weight"].shape
    architecture = DTFormerArchitecture(
        reads=("frames",),
        width=width,
        depth=_count(weights, "blocks"),
        heads=max(1, width // _HEAD_WIDTH),  # The weights do not tell. Every published size has such heads.
        side=patch * math.isqrt(weights["pos_embed"].shape[1] - 1),
        patch=patch,
        clip_frames=weights["time_embed"].shape[1],
        clip_step_s=4 / fps,
        kca="blocks.0.norm_cls.weight" in weights,
    )
    return architecture, {f"backbone.{name}": value for name, value in weights.items()}


def tecno(
    weights: Weights, other_outputs: tuple[int, int], *, relu: bool
) -> tuple[TeCNOArchitecture, Weights]:
    """Return the architecture that TeCNO's weights imply, and the weights as `TeCNO` loads them."""
    width, features, _ = weights["stage1.conv_1x1.weight"].shape
    architecture = TeCNOArchitecture(
        width, _count(weights, "stage1.layers"), 1 + _count(weights, "stages"), relu, other_outputs
    )
    stages = {name: value for name, value in weights.items() if name.startswith("stage")}
    return architecture, stages | {"centre": torch.zeros(features), "spread": torch.ones(features)}


def tecno_frames(weights: Weights) -> dict[str, bytes]:
    """Return the ResNet-50 of TeCNO's first step, as the files of a backbone's folder.

    The weights need no translation, because timm's layers have torchvision's names.
    """
    resnet = {name.removeprefix("model."): w for name, w in weights.items() if name.startswith("model.")}
    return timm_files({"architecture": "resnet50", "whole_picture": True}, resnet, 224, TECNO_COLOURS)


def start_from_timesformer(network: Any, timesformer: Mapping[str, Tensor]) -> None:
    """Copy TimeSformer's weights into the backbone of a `DTFormer`.

    Each temporal layer is copied into all three windows. The head and KCA's norm are not copied, and the time
    embedding is set to zero.
    """
    own = network.backbone.state_dict()
    given = {name: timesformer.get(re.sub(r"(qkv|proj)_\d+", r"\1", name)) for name in own}
    fresh = ("head.", "time_embed", "norm_cls")
    copied = {name: value for name, value in given.items() if not any(part in name for part in fresh)}
    for name, value in copied.items():
        if name == "patch_embed.proj.weight" and value is not None:
            value = _input_kernels(value, own[name].shape[1], has_rgb="frames" in network.reads)
        if value is None or value.shape != own[name].shape:
            raise ModelError(
                f"The imported TimeSformer does not fit this model: {name} is absent or differs."
            )
        own[name].copy_(value)
    own["time_embed"].zero_()


def _input_kernels(rgb: Tensor, channels: int, *, has_rgb: bool) -> Tensor:
    """Return the patch embedding's kernels for `channels` input channels.

    Beside the pixels, the twin's channels start at zero. Alone, they share the colours' summed kernel.
    """
    if has_rgb:
        return torch.nn.functional.pad(rgb, (0, 0, 0, 0, 0, channels - 3))
    return rgb.sum(1, keepdim=True).expand(-1, channels, -1, -1) / channels


def _count(weights: Weights, prefix: str) -> int:
    return len({found[1] for name in weights if (found := re.match(rf"{re.escape(prefix)}\.(\d+)\.", name))})
