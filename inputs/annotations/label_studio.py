"""Label Studio's video rectangles, from a JSON or JSON-MIN export.

Its frames count from 1, at the rate in the labelling template, which need not be the video's. So they are
turned into times.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation, Shape
from surgtwin.inputs.annotations.geometry import bounds
from surgtwin.inputs.annotations.skipped import Geometry, read_shape, unusable
from surgtwin.inputs.limits import MOST_NUMBER
from surgtwin.inputs.video.file_names import VIDEO_SUFFIXES
from surgtwin.inputs.video.source import Size

_PERCENT = Size(100, 100)
_ON_A_PICTURE = "it is drawn on a picture, not on a video. Export such a project as COCO."


class _KeyFrame(BaseModel):
    frame: int = Field(gt=0, lt=MOST_NUMBER)
    time: float = Field(ge=0, lt=MOST_NUMBER)
    """The frame's number divided by the rate, which is when it ends."""
    enabled: bool = True
    """Whether the object stays in view after it."""


class _Rectangle(BaseModel):
    x: FiniteFloat
    y: FiniteFloat
    width: FiniteFloat
    height: FiniteFloat
    rotation: FiniteFloat = 0


class _Region(BaseModel):
    labels: list[str] | None = None
    sequence: list[dict[str, Any]]
    framesCount: float | None = None


class _Task(BaseModel):
    """What a JSON export has. JSON-MIN puts the contents of both directly into the task."""

    data: dict[str, Any]
    annotations: list[dict[str, Any]]


def read_label_studio(tasks: list[Any]) -> Iterator[FrameAnnotation]:
    """Yield an annotation for each drawn key frame, and for each time that an object leaves.

    Positions are percentages of the picture.
    """
    annotated = Counter[str]()
    for position, task in enumerate(tasks):
        full = _Task(data=task.get("data", task), annotations=task.get("annotations", [task]))
        fields = (value for value in full.data.values() if isinstance(value, str))
        source = next((text for text in fields if text.lower().endswith(tuple(VIDEO_SUFFIXES))), "")
        annotations = [each for each in full.annotations if not each.get("was_cancelled")]
        # JSON-MIN repeats a task for each of its annotations.
        annotated[name := f"task {task.get('id', position + 1)}"] += len(annotations)
        if annotated[name] > 1:
            raise ValueError(f"{source or name} has several annotations. Export only the one to use.")
        for number, region in enumerate(_regions(annotations)):
            place = f"{name}, region {number + 1}"
            try:
                if "sequence" not in region:
                    raise ValueError(_ON_A_PICTURE)
                yield from _key_frames(_Region.model_validate(region), source, place)
            except ValueError as problem:
                yield unusable(place, problem)


def _regions(node: Any) -> Iterator[dict[str, Any]]:
    """Yield what is drawn on a video or a picture. Choices, texts and stretches of time are no shapes."""
    if isinstance(node, dict) and ("sequence" in node or "original_width" in node):
        yield node["value"] if isinstance(node.get("value"), dict) else node
    elif isinstance(node, dict):
        yield from _regions([value for key, value in node.items() if key != "prediction"])
    elif isinstance(node, list):
        for child in node:
            yield from _regions(child)


def _key_frames(region: _Region, source: str, place: str) -> Iterator[FrameAnnotation]:
    def at(time_s: float, shape: Shape) -> FrameAnnotation:
        return FrameAnnotation(source, _PERCENT, [shape], "time_s", time_s, False, is_relative=True)

    keys = []
    for content in region.sequence:
        try:
            if not content.get("auto"):  # The export interpolates such keys between those that were drawn.
                keys.append((_KeyFrame.model_validate(content), content))
        except ValidationError as problem:
            yield unusable(place, problem)
    (label, *others), identity = region.labels or [""], (source, place)
    frames = {key.frame for key, _ in keys}
    for key, content in keys:
        if others:
            shape = Shape("", identity, problem="it has several labels.")
        else:
            shape = read_shape(label, identity, _PERCENT, partial(_geometry, content))
        yield at(key.time * (1 - 1 / key.frame), shape)
        if not key.enabled and key.frame + 1 not in frames and key.frame != region.framesCount:
            yield at(key.time, Shape(label, identity))


def _geometry(content: Any) -> Geometry:
    box = _Rectangle.model_validate(content)
    return {"box": bounds([box.x, box.y, box.x + box.width, box.y + box.height]), "turn": box.rotation}
