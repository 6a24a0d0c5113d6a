"""COCO: boxes, polygons, and both run-length forms."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from pydantic import AliasPath, BaseModel, Field, FiniteFloat

from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation, Shape
from surgtwin.inputs.annotations.geometry import turned
from surgtwin.inputs.annotations.run_length import RunLength, picture_size
from surgtwin.inputs.annotations.skipped import Geometry, read_shape, unusable
from surgtwin.inputs.video.source import Size


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: Any = None
    height: Any = None
    """Label Studio writes null for a picture that it could not open."""
    source_frame: int | None = None
    """As `surgtwin export` writes it."""


class _Runs(BaseModel):
    size: tuple[int, int]
    counts: str | list[int]


class _Drawn(BaseModel):
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | tuple[()] | None = None
    segmentation: _Runs | list[list[FiniteFloat]] | None = None
    rotation: FiniteFloat = Field(0, validation_alias=AliasPath("attributes", "rotation"))
    """CVAT writes a turned box as it was before turning, with the degrees here."""


class _Category(BaseModel):
    id: int | str
    name: str | None = None


class _Dataset(BaseModel):
    images: list[_Image]
    annotations: list[dict[str, Any]]
    categories: list[_Category]


def read_coco(content: Any) -> Iterator[FrameAnnotation]:
    """Yield the annotations of a parsed COCO file, one for each picture.

    A picture with no shapes is left out unless it has a `source_frame`: tools also list the pictures that
    nobody has looked at.
    """
    dataset = _Dataset.model_validate(content)
    images = {str(image.id): image for image in dataset.images}
    labels = {str(category.id): category.name for category in dataset.categories}
    if len(images) < len(dataset.images) or len(labels) < len(dataset.categories):
        raise ValueError("two images, or two categories, have one id.")
    by_image: dict[str, dict[int, Any]] = defaultdict(dict)
    for number, each in enumerate(dataset.annotations):
        if (key := _id(each, "image_id")) in images:
            by_image[key][number] = each
        else:
            yield unusable(f"annotations.{number}", ValueError("its image_id is not in the file."))
    for key, image in images.items():
        try:
            size = picture_size(image.width, image.height)
        except ValueError as problem:
            yield unusable(image.file_name, problem)
            continue
        shapes = [_shape(each, number, labels, size) for number, each in by_image[key].items()]
        if image.source_frame is not None:
            yield FrameAnnotation(image.file_name, size, shapes, "frame", image.source_frame)
        elif shapes:
            yield FrameAnnotation(image.file_name, size, shapes)


def _shape(annotation: Mapping[str, Any], number: int, labels: Mapping[str, str | None], size: Size) -> Shape:
    label = labels.get(_id(annotation, "category_id"))
    return read_shape(label, number, size, partial(_geometry, annotation, size), f"annotations.{number}")


def _id(annotation: Mapping[str, Any], field: str) -> str:
    """Return an id as text. Tools that go through a table write 7 as 7.0."""
    value = annotation.get(field)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _geometry(content: Any, size: Size) -> Geometry:
    drawn = _Drawn.model_validate(content)
    outline = drawn.segmentation
    if isinstance(outline, _Runs):
        if outline.size[::-1] != size:
            raise ValueError("its mask is {1}×{0}, but its image is {2}×{3}.".format(*outline.size, *size))
        return {"mask": RunLength.of_counts(size, outline.counts)}
    if polygons := [each for each in outline or () if len(each) >= 6]:
        return {"mask": RunLength.of_polygons(size, polygons)}
    if not drawn.bbox or min(drawn.bbox[2:]) <= 0:
        raise ValueError("it has neither a segmentation nor a box with an area.")
    left, top, width, height = drawn.bbox
    if max(drawn.bbox) <= 1:
        raise ValueError("its box looks like fractions of the picture. COCO counts in pixels.")
    return {"box": turned((left, top, left + width, top + height), drawn.rotation)}
