"""What is not understood in an annotation file is skipped and listed, and does not cost the rest."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypedDict

from pydantic import ValidationError

from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation, Shape
from surgtwin.inputs.annotations.run_length import RunLength
from surgtwin.inputs.text import first_problem
from surgtwin.inputs.video.source import Size

_MOST_KINDS = 10


class Geometry(TypedDict, total=False):
    """Holds the fields of a `Shape` that say where its object is."""

    box: tuple[float, ...]
    points: tuple[tuple[float, float], ...]
    mask: RunLength
    turn: float


def read_shape(
    label: str | None, identity: object, size: Size, read: Callable[[], Geometry], place: str = ""
) -> Shape:
    """Return the shape whose geometry `read` gives, or a skipped one that says what is wrong with it.

    `size` is its picture's. `place` is where it stands in its file, if the picture does not tell.
    """
    label = label if label and label.strip() else ""
    try:
        if not label:
            raise ValueError("it has no label.")
        shape = Shape(label, identity, **read())
        shape.fitted(size, size)
        if shape.mask and not shape.mask.area:
            raise ValueError("its mask covers nothing of the picture.")
        if not all(0 <= x <= size.width and 0 <= y <= size.height for x, y in shape.points):
            raise ValueError("it has a point outside the picture.")
    except (ValueError, OverflowError) as error:
        return Shape(label, identity, problem=_sentence(error), place=place)
    return shape


def not_understood(kind: object) -> ValueError:
    """Return the error for a kind of shape that neither outlines an object nor points at it."""
    return ValueError(f"a {kind!r} is neither a box, an outline, a mask nor a point.")


def unusable(place: str, error: ValueError) -> FrameAnnotation:
    """Return what stands for a picture whose size is unknown, or a shape whose picture is."""
    skipped = Shape("", None, problem=_sentence(error), place=place)
    return FrameAnnotation("", Size(0, 0), [skipped], is_usable=False)


def in_file(file: str, annotation: FrameAnnotation) -> FrameAnnotation:
    """Return the annotation with its file and its picture named in the place of each skipped shape."""
    if not any(shape.problem for shape in annotation.shapes):
        return annotation
    shapes = [
        replace(shape, place=f"{file}: {shape.place or annotation.place}") if shape.problem else shape
        for shape in annotation.shapes
    ]
    return replace(annotation, shapes=shapes)


def skipped_in(annotations: Iterable[FrameAnnotation]) -> list[Shape]:
    """Return the skipped shapes of some annotations."""
    return [shape for annotation in annotations for shape in annotation.shapes if shape.problem]


def listing(skipped: Iterable[Shape]) -> list[str]:
    """Return lines for the user: one for each class and problem, with the first place where it occurs."""
    places = defaultdict(list)
    for shape in skipped:
        places[shape.label, shape.problem].append(shape.place)
    lines = [
        f"Skipped {f'{label!r} in ' if label else ''}{first}: {problem}"
        + f" The same goes for {len(others):,} more." * bool(others)
        for (label, problem), (first, *others) in places.items()
    ]
    rest = sum(map(len, list(places.values())[_MOST_KINDS:]))
    return lines[:_MOST_KINDS] + [f"Skipped {rest:,} more."] * bool(rest)


def _sentence(error: ValueError | OverflowError) -> str:
    if isinstance(error, OverflowError):
        return "it lies far outside the picture."
    return f"{first_problem(error)}." if isinstance(error, ValidationError) else str(error)
