"""The optimisation of a DT Former."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from surgtwin.experiments.clips import Clips
from surgtwin.experiments.recipes import TrainingRecipe
from surgtwin.models import ModelError
from surgtwin.models.device import Placement
from surgtwin.models.dt_former import DTFormer, Twin
from surgtwin.stages.contract import spans
from surgtwin.stages.model_card import Epoch

_EMBEDDINGS = ("patch_embed", "cls_token", "pos_embed", "time_embed")


def fit(
    network: DTFormer, recipe: TrainingRecipe, train: Clips, val: Clips, report: Callable[[int, int], None]
) -> tuple[list[Epoch], int]:
    """Leaves `network` at its best epoch on `val`, or at its last if `val` is empty.

    Returns the learning curve and that epoch, counted from 1.
    """
    placement = Placement.choose()
    device = placement.device
    mixed = device.type == "cuda" and placement.dtype == torch.bfloat16
    network.to(device)
    optimiser = torch.optim.AdamW(parameter_groups(network, recipe), fused=True)
    per_epoch = min(len(train), recipe.clips_per_epoch or len(train))
    steps, step = recipe.epochs * math.ceil(per_epoch / recipe.batch), 0
    curve: list[Epoch] = []
    best, kept, kept_weights = -1.0, recipe.epochs, None
    report(0, steps)
    for epoch in range(1, recipe.epochs + 1):
        network.train()
        losses = []
        for numbers in torch.randperm(len(train))[:per_epoch].split(recipe.batch):
            step += 1
            for group in optimiser.param_groups:
                group["lr"] = group["scale"] * learning_rate(recipe, step / steps)
            clips, phases = train.batch(numbers.tolist(), augment=True)
            with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
                logits = network(Twin.on(device, clips))
            truth = torch.tensor(phases, device=device)
            loss = F.cross_entropy(logits.float(), truth, label_smoothing=recipe.label_smoothing)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
            if not math.isfinite(losses[-1]):
                raise ModelError(f"Training diverged in epoch {epoch}. No model was written.")
            report(step, steps)
        score = accuracy(network.eval(), val, recipe.batch) if len(val) else None
        curve.append(Epoch(loss=float(np.mean(losses)), val_accuracy=score))
        if score is not None and score >= best:
            best, kept, kept_weights = score, epoch, copy.deepcopy(network.state_dict())
    if kept_weights:
        network.load_state_dict(kept_weights)
    return curve, kept


def accuracy(network: DTFormer, clips: Clips, batch: int) -> float:
    """The share of right frames in each video, averaged over the videos."""
    batches = (clips.batch(numbers) for numbers in spans(0, len(clips), batch))
    right = np.concatenate([network.read(inputs)[0].argmax(1) == phases for inputs, phases in batches])
    return float(np.mean([video.mean() for video in np.split(right, np.cumsum(clips.video_lengths)[:-1])]))


def learning_rate(recipe: TrainingRecipe, progress: float) -> float:
    """A linear warm-up from zero, then a cosine, as `progress` goes from 0 to 1."""
    if progress < recipe.warm_up:
        return recipe.peak_rate * progress / recipe.warm_up
    cosine = (1 + math.cos(math.pi * (progress - recipe.warm_up) / (1 - recipe.warm_up))) / 2
    return recipe.final_rate + (recipe.peak_rate - recipe.final_rate) * cosine


def parameter_groups(network: DTFormer, recipe: TrainingRecipe) -> list[dict[str, Any]]:
    """Earlier layers learn more slowly. Norms, biases and learned tokens and positions do not decay."""
    top = recipe.architecture.depth + 1
    groups: dict[tuple[int, bool], list[torch.Tensor]] = {}
    for name, parameter in network.named_parameters():
        _, part, *rest = name.split(".")
        layer = 0 if part in _EMBEDDINGS else int(rest[0]) + 1 if part == "blocks" else top
        decays = parameter.ndim > 1 and name.endswith("weight")
        groups.setdefault((layer, decays), []).append(parameter)
    return [
        {
            "params": params,
            "scale": recipe.layer_decay ** (top - layer),
            "weight_decay": recipe.weight_decay * decays,
        }
        for (layer, decays), params in groups.items()
    ]
