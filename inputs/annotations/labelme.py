"""LabelMe: one file for each picture."""

import base64
import io
from functools import partial
from typing import Any

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation, Shape, objects_among
from surgtwin.inputs.annotations.geometry import bounds, ellipse
from surgtwin.inputs.annotations.run_length import RunLength, checked_size, picture_size
from surgtwin.inputs.annotations.skipped import Geometry, not_understood, read_shape, unusable
from surgtwin.inputs.video.source import Size


class _Named(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    label: str | None = None
    group_id: int | str | None = None


class _Drawn(BaseModel):
    points: list[tuple[FiniteFloat, FiniteFloat]] = Field(min_length=1)
    shape_type: str | None = None
    mask: str | None = None
    """A PNG in Base64, whose top left corner lies at the first point."""


class LabelMeFile(BaseModel):
    """Holds a LabelMe file, with each shape's geometry still unchecked."""

    shapes: list[_Named]
    imagePath: str | None = None
    imageWidth: Any = None
    imageHeight: Any = None

    def objects(self, size: Size) -> list[Shape]:
        """Return a shape for each object: for those of one label and one group, and for each in no group."""
        shapes = []
        for number, each in enumerate(self.shapes):
            identity = f"shape {number}" if each.group_id is None else each.group_id
            shapes.append(read_shape(each.label, identity, size, partial(_geometry, each.model_extra, size)))
        return objects_among(shapes)


def read_labelme(content: Any) -> list[FrameAnnotation]:
    """Return the one annotation in a parsed LabelMe file."""
    file = LabelMeFile.model_validate(content)
    try:
        size = picture_size(file.imageWidth, file.imageHeight)
    except ValueError as problem:
        return [unusable(file.imagePath or "imageWidth", problem)]
    return [FrameAnnotation(file.imagePath or "", size, file.objects(size))]


def _geometry(content: Any, size: Size) -> Geometry:
    drawn = _Drawn.model_validate(content)
    corners = [value for point in drawn.points for value in point]
    match drawn.shape_type:
        case "rectangle" | "oriented_rectangle":
            return {"box": bounds(corners)}
        case "point" | "points":
            return {"points": tuple(drawn.points)}
        case "polygon" | None:
            return {"mask": RunLength.of_polygons(size, [corners])}
        case "circle":
            centre, on_edge = complex(*drawn.points[0]), complex(*drawn.points[-1])
            radius = abs(on_edge - centre)
            return {"mask": RunLength.of_polygons(size, [ellipse(centre, radius, radius)])}
        case "mask":
            return {"mask": RunLength.of_piece(size, _piece(drawn.mask or ""), *map(round, drawn.points[0]))}
    raise not_understood(drawn.shape_type)


def _piece(text: str) -> np.ndarray:
    """Decode a shape's mask to (height, width) bool. LabelMe writes its pixels as 1 or as 255."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG"]) as picture:
            checked_size(Size(*picture.size))
            return np.asarray(picture.convert("L")) > 0
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise ValueError("its mask is not a whole PNG picture in Base64.") from None
