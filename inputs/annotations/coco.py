"""COCO: boxes, polygons, and both run-length forms."""

from collections import defaultdict
from typing import Any

from pydantic import BaseModel, FiniteFloat

from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation, Shape
from surgtwin.inputs.annotations.run_length import RunLength
from surgtwin.inputs.video.source import Size


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: int
    height: int
    source_frame: int | None = None
    """As `surgtwin export` writes it."""


class _Runs(BaseModel):
    size: tuple[int, int]
    counts: str | list[int]


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int | str
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | tuple[()] | None = None
    segmentation: _Runs | list[list[FiniteFloat]] | None = None


class _Category(BaseModel):
    id: int | str
    name: str


class _Dataset(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def read_coco(content: Any) -> list[FrameAnnotation]:
    """Return the annotations of a parsed COCO file, one for each picture.

    A picture with no shapes is left out unless it has a `source_frame`: tools also list the pictures that
    nobody has looked at.
    """
    dataset = _Dataset.model_validate(content)
    images = {str(image.id): image for image in dataset.images}
    labels = {str(category.id): category.name for category in dataset.categories}
    if len(images) < len(dataset.images) or len(labels) < len(dataset.categories):
        raise ValueError("two images, or two categories, have one id.")
    shapes = defaultdict(list)
    for number, each in enumerate(dataset.annotations):
        image, label = images.get(str(each.image_id)), labels.get(str(each.category_id))
        try:
            if image is None or label is None:
                raise ValueError("its image_id or category_id is not in the file.")
            shapes[str(image.id)].append(_shape(each, label, number, Size(image.width, image.height)))
        except ValueError as problem:
            raise ValueError(f"annotations.{number}: {problem}") from None
    return [
        FrameAnnotation(
            image.file_name,
            Size(image.width, image.height),
            shapes[key],
            "name" if image.source_frame is None else "frame",
            image.source_frame or 0,
        )
        for key, image in images.items()
        if shapes[key] or image.source_frame is not None
    ]


def _shape(annotation: _Annotation, label: str, identity: int, size: Size) -> Shape:
    outline = annotation.segmentation
    if isinstance(outline, _Runs):
        if outline.size[::-1] != size:
            raise ValueError("its mask is {1}×{0}, but its image is {2}×{3}.".format(*outline.size, *size))
        return Shape(label, identity, mask=RunLength.of_counts(size, outline.counts))
    if polygons := [each for each in outline or () if len(each) >= 6]:
        return Shape(label, identity, mask=RunLength.of_polygons(size, polygons))
    if not annotation.bbox or min(annotation.bbox[2:]) <= 0:
        raise ValueError("it has neither a segmentation nor a box with an area.")
    left, top, width, height = annotation.bbox
    if max(annotation.bbox) <= 1:
        raise ValueError("its box looks like fractions of the picture. COCO counts in pixels.")
    return Shape(label, identity, box=(left, top, left + width, top + height))
