"""LabelMe: one file for each picture."""

import cmath
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field, FiniteFloat

from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation, Shape, bounds
from surgtwin.inputs.annotations.run_length import RunLength
from surgtwin.inputs.video.source import Size

_CIRCLE_CORNERS = 48


class _Drawn(BaseModel):
    label: str
    points: list[tuple[FiniteFloat, FiniteFloat]] = Field(min_length=1)
    group_id: int | None = None
    shape_type: Literal["polygon", "rectangle", "circle", "point", "points"] = "polygon"

    def outline(self) -> list[float]:
        """Return the corners as x, y, x, y, ... A circle becomes a polygon."""
        corners = [complex(*point) for point in self.points]
        if self.shape_type == "circle":
            turns = (2 * math.pi * n / _CIRCLE_CORNERS for n in range(_CIRCLE_CORNERS))
            corners = [corners[0] + cmath.rect(abs(corners[-1] - corners[0]), turn) for turn in turns]
        return [value for corner in corners for value in (corner.real, corner.imag)]


class _File(BaseModel):
    shapes: list[_Drawn]
    imagePath: str
    imageWidth: int
    imageHeight: int


def read_labelme(content: Any) -> list[FrameAnnotation]:
    """Return the one annotation in a parsed LabelMe file.

    Shapes of one label and one group are one object. A shape outside any group is an object.
    """
    file = _File.model_validate(content)
    size, groups = Size(file.imageWidth, file.imageHeight), defaultdict(list)
    for number, drawn in enumerate(file.shapes):
        groups[drawn.label, f"shape {number}" if drawn.group_id is None else drawn.group_id].append(drawn)
    return [
        FrameAnnotation(file.imagePath, size, [_shape(*key, parts, size) for key, parts in groups.items()])
    ]


def _shape(label: str, group: object, parts: Sequence[_Drawn], size: Size) -> Shape:
    def of(*types: str) -> list[_Drawn]:
        return [part for part in parts if part.shape_type in types]

    corners = [value for part in of("rectangle") for value in part.outline()]
    outlines = [part.outline() for part in of("polygon", "circle")]
    return Shape(
        label,
        group,
        box=bounds(corners) if corners else (),
        points=tuple(point for part in of("point", "points") for point in part.points),
        mask=RunLength.of_polygons(size, outlines) if outlines else None,
    )
