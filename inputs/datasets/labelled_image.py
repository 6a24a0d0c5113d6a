"""What all datasets come down to: images, and what is known of each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation, Shape

UnknownClass = Literal["refuse", "leave out", "tool"]
"""What becomes of a class that the study has no name for."""


@dataclass(frozen=True)
class LabelledImage:
    """Holds one image of a dataset, with its shapes and the classes that were looked for in it."""

    file: Path
    annotation: FrameAnnotation
    """In pixels. Its source is a POSIX path that names the operation and the frame, if the dataset does."""
    classes: frozenset[str]
    """Those that were looked for. One that has no shape and is not in `unplaced` is absent."""
    unplaced: frozenset[str] = frozenset()
    """The classes that are in view but have no shape."""


class Contents(NamedTuple):
    """Holds what was read from a dataset, still under the dataset's own class names."""

    images: list[LabelledImage]
    files: list[Path]
    """The annotation files that were read."""
    unknown_class: UnknownClass = "refuse"
    skipped: Sequence[Shape] = ()
    """What was not understood in the files. The images hold those of these shapes that are on them."""


def drawn_classes(annotations: Iterable[FrameAnnotation]) -> frozenset[str]:
    """Return the classes that have a shape in any of the annotations."""
    return frozenset(shape.label for annotation in annotations for shape in annotation.shapes) - {""}


def with_drawn_classes(pairs: Sequence[tuple[Path, FrameAnnotation]]) -> list[LabelledImage]:
    """Return each image file with its annotation. A class drawn in any image was looked for in all."""
    classes = drawn_classes(annotation for _, annotation in pairs)
    return [LabelledImage(file, annotation, classes) for file, annotation in pairs]
