"""Shows the tracker the content box alone, so that none of the segmenter's pixels go to a black border."""

from dataclasses import replace

import numpy as np

from surgtwin.methods.imaging.content_box import WHOLE, window
from surgtwin.methods.tracking.prompts import Point, Prompt, PromptedImage
from surgtwin.methods.tracking.tracker import TrackedFrame


def cropped(image: PromptedImage) -> PromptedImage:
    """Return an image's content box as a whole image, with the prompts and detections moved to match."""
    box, inside = image.content, window(image.content, image.rgb.shape)
    return replace(
        image,
        rgb=image.rgb[inside],
        prompts={n: prompt and cropped_prompt(prompt, box) for n, prompt in image.prompts.items()},
        detections=[
            replace(each, mask=each.mask[inside], point=np.array(_within(each.point, box)))
            for each in image.detections
        ],
        content=WHOLE,
    )


def cropped_prompt(prompt: Prompt, box: np.ndarray) -> Prompt:
    """Return a prompt in fractions of a content box. A point beyond the box moves to its edge."""
    return Prompt(
        tuple(_within(point, box) for point in prompt.points),
        tuple(_within(point, box) for point in prompt.negatives),
        prompt.box and (_within(prompt.box[0], box), _within(prompt.box[1], box)),
        None if prompt.mask is None else prompt.mask[window(box, prompt.mask.shape)],
    )


def uncropped(frame: TrackedFrame, box: np.ndarray, shape: tuple[int, ...]) -> TrackedFrame:
    """Return what was tracked in a content box, for the whole (height, width) image."""
    return frame._replace(
        mask=with_border(frame.mask, box, shape),
        unnamed=with_border(frame.unnamed, box, shape),
        proposed_at=(box[:2] + frame.proposed_at * (box[2:] - box[:2])).astype(np.float32),
    )


def with_border(masks: np.ndarray, box: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return (..., rows, columns) bool masks of a content box as (..., height, width) ones of the image."""
    whole = np.zeros((*masks.shape[:-2], *shape[:2]), bool)
    whole[..., *window(box, shape)] = masks
    return whole


def _within(point: Point | np.ndarray, box: np.ndarray) -> Point:
    x, y = ((point - box[:2]) / (box[2:] - box[:2])).clip(0, 1).tolist()
    return x, y
