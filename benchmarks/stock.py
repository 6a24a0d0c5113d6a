"""transformers' own SAM 2 tracker and Depth Anything, driven as their documentation shows.

The tests and the benchmarks both compare with these.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import (
    DepthAnythingForDepthEstimation,
    DPTImageProcessor,
    Sam2ImageProcessor,
    Sam2VideoConfig,
    Sam2VideoModel,
    Sam2VideoProcessor,
    Sam2VideoVideoProcessor,
)

from surgtwin.methods.tracking.prompts import Prompt, PromptedImage
from surgtwin.models.runtime.device import Placement, to_numpy
from surgtwin.models.sam2.checkpoint import resized

_OFFLINE = {"use_kernels": False}


class StockScene(NamedTuple):
    mask: np.ndarray
    """(objects, height, width), with overlaps given to the highest logit."""
    score: np.ndarray
    token: np.ndarray
    """What the model passed to its pointer projection, which it does not return."""


class StockTracker:
    def __init__(self, folder: Path, side: int, placement: Placement) -> None:
        config = resized(Sam2VideoConfig.from_pretrained(folder), (side, side))
        self._model = Sam2VideoModel.from_pretrained(
            folder, config=config, dtype=placement.dtype, **_OFFLINE
        ).to(placement.device)
        pictures = Sam2ImageProcessor(size={"height": side, "width": side})
        self._processor = Sam2VideoProcessor(pictures, Sam2VideoVideoProcessor(), target_size=side)
        self._session = self._processor.init_video_session(
            inference_device=placement.device, dtype=placement.dtype
        )
        self._frame = 0
        self._tokens: list[torch.Tensor] = []
        self._model.object_pointer_proj.register_forward_pre_hook(
            lambda _, x: self._tokens.append(x[0].flatten())
        )

    @torch.inference_mode()
    def track(self, moments: Iterable[PromptedImage]) -> Iterator[StockScene]:
        """All objects must be prompted on the first frame."""
        processor, session = self._processor, self._session
        for moment in moments:
            shape = moment.rgb.shape[:2]
            for instance, prompt in moment.prompts.items():
                marks = _stock_marks(prompt, np.array(shape[::-1]))
                processor.add_inputs_to_inference_session(
                    session, self._frame, instance, original_size=shape, **marks
                )
            session.obj_with_new_inputs = list(moment.prompts)  # Each call above replaces this list.
            self._tokens.clear()
            pixels = processor.image_processor(
                moment.rgb.copy(), return_tensors="pt", device=self._model.device
            )
            output = self._model(session, self._frame, pixels.pixel_values[0])
            self._frame += 1
            logits = processor.post_process_masks([output.pred_masks.float()], [shape], binarize=False)[0][
                :, 0
            ]
            masks = (logits > 0) & (logits == logits.amax(0))
            yield StockScene(
                *map(
                    to_numpy,
                    (masks, output.object_score_logits.flatten().sigmoid(), torch.stack(self._tokens)),
                )
            )

    def fill_memory(self, frames: int) -> None:
        """Act as if the first frame had been seen so many more times."""
        for outputs in self._session.output_dict_per_obj.values():
            outputs["non_cond_frame_outputs"] = dict.fromkeys(
                range(1, 1 + frames), outputs["cond_frame_outputs"][0]
            )
        self._frame += frames


def _stock_marks(prompt: Prompt, size: np.ndarray) -> dict[str, Any]:
    marks: dict[str, Any] = {}
    if points := prompt.points + prompt.negatives:
        marks["input_points"] = [[(points * size).tolist()]]
        marks["input_labels"] = [[[1] * len(prompt.points) + [0] * len(prompt.negatives)]]
    if prompt.box:
        marks["input_boxes"] = [[(prompt.box * size).ravel().tolist()]]
    return marks


@torch.inference_mode()
def stock_disparity(folder: Path, frames: Iterable[np.ndarray], device: str = "cpu") -> Iterator[np.ndarray]:
    """In float32, with the preprocessing that Depth Anything is published with, at the network's own size."""
    model = DepthAnythingForDepthEstimation.from_pretrained(folder, **_OFFLINE).to(device)
    processor = DPTImageProcessor(
        size={"height": 518, "width": 518},
        keep_aspect_ratio=True,
        ensure_multiple_of=14,
        image_mean=[0.485, 0.456, 0.406],
        image_std=[0.229, 0.224, 0.225],
    )
    for rgb in frames:
        yield to_numpy(model(**processor(rgb, return_tensors="pt").to(device)).predicted_depth[0])


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of masks whose last two axes are the picture. Two empty masks agree fully."""
    overlap, union = (first & second).sum((-2, -1)), (first | second).sum((-2, -1))
    return np.where(union > 0, overlap / np.maximum(union, 1), 1.0)
