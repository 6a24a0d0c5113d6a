"""One optimiser step of each model's paper recipe, at the published size, on one random example."""

import time
from typing import NamedTuple

import numpy as np
import torch

from surgtwin.inputs.card_fields import InputShape
from surgtwin.models.runtime.device import Placement
from surgtwin.training.loop import MicroBatch, Trainer
from surgtwin.training.phase.clip_task import ClipRecipe, ClipTask
from surgtwin.training.phase.recipes import RECIPES
from surgtwin.training.phase.sequence_task import SequenceTask
from surgtwin.training.phase.videos import LabelledVideo, TrainingVideos
from surgtwin.training.process_group import ProcessGroup

_FIELDS = {
    "frames": [("rgb", "u1", (3, 224, 224))],
    "masks": [("label_map", "u1", (224, 224)), ("mask_token", "f4", (10, 256)), ("present", "?", (10,))],
    "depth": [
        ("disparity", "f2", (224, 224)),
        ("encoder_token", "f4", (4, 384)),
        ("decoder_token", "f4", (4, 64)),
    ],
}


class Step(NamedTuple):
    parameters: int
    loss: float
    changed: float
    """The share of the network's tensors."""
    seconds: float


def one_step(model: str) -> Step:
    recipe, width = RECIPES[model]["paper"], 2048 if model == "tecno" else 768
    torch.manual_seed(0)
    network = recipe.architecture.build(InputShape(7, 1, width, 10, 256, 384, 64))
    if isinstance(recipe, ClipRecipe):
        fields = [field for stage in recipe.architecture.input_stages for field in _FIELDS[stage]]
        task = ClipTask(network, recipe, _videos(fields, frames=61))
    else:
        task = SequenceTask(network, recipe, _videos([("feature", "f4", (width,))], frames=2000))
    trainer = Trainer(task.train(), recipe.schedule, ProcessGroup(), Placement.choose())
    before = [parameter.detach().double().sum() for parameter in network.parameters()]
    began = time.perf_counter()
    loss = trainer.step([MicroBatch(task.batch([task.examples - 1]), share=1, seed=0)], recipe.schedule.rate)
    seconds = time.perf_counter() - began
    changed = [bool(now.double().sum() != old) for now, old in zip(network.parameters(), before, strict=True)]
    return Step(sum(each.numel() for each in network.parameters()), loss, float(np.mean(changed)), seconds)


def _videos(fields: list[tuple[str, str, tuple[int, ...]]], frames: int) -> TrainingVideos:
    random, records = np.random.default_rng(0), np.zeros(frames, np.dtype(fields, align=True))
    for name, _, shape in fields:
        records[name] = random.random((frames, *shape)) * {"rgb": 256, "label_map": 11}.get(name, 1)
    return TrainingVideos(
        [LabelledVideo(records, np.arange(float(frames)), np.arange(frames) * 7 // frames)], []
    )


if __name__ == "__main__":
    for name in (
        model for model, recipes in RECIPES.items() if "paper" in recipes and "offline" not in model
    ):
        print(name, one_step(name), flush=True)
