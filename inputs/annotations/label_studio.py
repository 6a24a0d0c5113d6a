"""Label Studio's video rectangles, from a JSON or JSON-MIN export.

Its frames count from 1, at the rate in the labelling template, which need not be the video's. So they are
turned into times.
"""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, Field, FiniteFloat, PositiveFloat, PositiveInt

from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation, Shape, bounds
from surgtwin.inputs.video.file_names import VIDEO_SUFFIXES
from surgtwin.inputs.video.source import Size

_PERCENT = Size(100, 100)


class _KeyFrame(BaseModel):
    frame: PositiveInt
    time: PositiveFloat
    """The frame's number divided by the rate, which is when it ends."""
    enabled: bool = True
    """Whether the object stays in view after it."""
    x: FiniteFloat
    y: FiniteFloat
    width: FiniteFloat
    height: FiniteFloat
    rotation: FiniteFloat = 0
    auto: bool = False
    """Whether the export interpolated it between two that were drawn."""


class _Region(BaseModel):
    labels: list[str] = Field(min_length=1, max_length=1)
    sequence: list[_KeyFrame]
    framesCount: int | None = None


class _Task(BaseModel):
    """What a JSON export has. JSON-MIN puts the contents of both directly into the task."""

    data: dict[str, Any]
    annotations: list[dict[str, Any]]


def read_label_studio(tasks: list[Any]) -> list[FrameAnnotation]:
    """Return an annotation for each drawn key frame, and for each time that an object leaves.

    Positions are percentages of the picture.
    """
    frames = []
    for task in tasks:
        full = _Task(data=task.get("data", task), annotations=task.get("annotations", [task]))
        fields = full.data.values()
        source = next((str(v) for v in fields if str(v).lower().endswith(tuple(VIDEO_SUFFIXES))), "")
        annotations = [each for each in full.annotations if not each.get("was_cancelled")]
        if len(annotations) > 1:
            raise ValueError(f"{source} has {len(annotations)} annotations. Export only the one to use.")
        for number, region in enumerate(_regions(annotations)):
            for when, shape in _shapes(_Region.model_validate(region), (task.get("id"), number)):
                frames.append(
                    FrameAnnotation(source, _PERCENT, [shape], "time_s", when, False, is_relative=True)
                )
    return frames


def _regions(node: Any) -> Iterator[Any]:
    if isinstance(node, dict) and "sequence" in node:
        yield node
    elif isinstance(node, dict):
        yield from _regions([value for key, value in node.items() if key != "prediction"])
    elif isinstance(node, list):
        for child in node:
            yield from _regions(child)


def _shapes(region: _Region, identity: object) -> Iterator[tuple[float, Shape]]:
    drawn = [key for key in region.sequence if not key.auto]
    (label,), keys = region.labels, {key.frame for key in drawn}
    for key in drawn:
        box = bounds([key.x, key.y, key.x + key.width, key.y + key.height])
        yield key.time * (1 - 1 / key.frame), Shape(label, identity, box, turn=key.rotation)
        if not key.enabled and key.frame + 1 not in keys and key.frame != region.framesCount:
            yield key.time, Shape(label, identity)
