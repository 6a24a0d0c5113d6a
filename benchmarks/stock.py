"""transformers' own SAM 2 tracker and Depth Anything, driven as their documentation shows.

The tests and the benchmarks both compare with these.
"""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import (
    DepthAnythingForDepthEstimation,
    DPTImageProcessor,
    Sam2VideoConfig,
    Sam2VideoModel,
    Sam2VideoProcessor,
)

from surgtwin.models.sam2.network import resized
from surgtwin.models.sam2.prompt import Prompt


class StockScene(NamedTuple):
    mask: np.ndarray
    """(objects, height, width), with overlaps given to the highest logit."""
    score: np.ndarray
    token: np.ndarray
    """What the model passed to its pointer projection, which it does not return."""


@torch.inference_mode()
def stock_tracking(
    folder: Path, side: int, frames: Iterable[np.ndarray], prompts: Mapping[int, Prompt]
) -> Iterator[StockScene]:
    """In float32, with `prompts` on the first frame."""
    model = Sam2VideoModel.from_pretrained(
        folder, config=resized(Sam2VideoConfig.from_pretrained(folder), side)
    )
    processor = Sam2VideoProcessor.from_pretrained(folder)
    processor.target_size = side
    session = processor.init_video_session(dtype=torch.float32)
    tokens: list[torch.Tensor] = []
    model.object_pointer_proj.register_forward_pre_hook(lambda _, inputs: tokens.append(inputs[0].flatten()))
    for number, rgb in enumerate(frames):
        shape = rgb.shape[:2]
        if number == 0:
            for instance, prompt in prompts.items():
                marks = _stock_marks(prompt, np.array(shape[::-1]))
                processor.add_inputs_to_inference_session(session, 0, instance, original_size=shape, **marks)
            session.obj_with_new_inputs = list(prompts)  # Each call above replaces this list.
        tokens.clear()
        pixels = processor.image_processor(rgb, size={"height": side, "width": side}, return_tensors="pt")
        output = model(session, frame=pixels.pixel_values[0])
        logits = processor.post_process_masks([output.pred_masks], [shape], binarize=False)[0][:, 0]
        masks = (logits > 0) & (logits == logits.amax(0))
        yield StockScene(
            masks.numpy(), output.object_score_logits.flatten().sigmoid().numpy(), torch.stack(tokens).numpy()
        )


def _stock_marks(prompt: Prompt, size: np.ndarray) -> dict[str, Any]:
    marks: dict[str, Any] = {}
    if points := prompt.points + prompt.negatives:
        marks["input_points"] = [[(points * size).tolist()]]
        marks["input_labels"] = [[[1] * len(prompt.points) + [0] * len(prompt.negatives)]]
    if prompt.box:
        marks["input_boxes"] = [[(prompt.box * size).ravel().tolist()]]
    return marks


@torch.inference_mode()
def stock_disparity(folder: Path, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """In float32, with the preprocessing that Depth Anything is published with, at the network's own size."""
    model = DepthAnythingForDepthEstimation.from_pretrained(folder)
    processor = DPTImageProcessor(
        size={"height": 518, "width": 518},
        keep_aspect_ratio=True,
        ensure_multiple_of=14,
        image_mean=[0.485, 0.456, 0.406],
        image_std=[0.229, 0.224, 0.225],
    )
    for rgb in frames:
        yield model(**processor(rgb, return_tensors="pt")).predicted_depth[0].numpy()


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of masks whose last two axes are the picture. Two empty masks agree fully."""
    overlap, union = (first & second).sum((-2, -1)), (first | second).sum((-2, -1))
    return np.where(union > 0, overlap / np.maximum(union, 1), 1.0)
