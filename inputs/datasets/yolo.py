"""YOLO: a text file for each image, with a box or a polygon on each line."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation, Shape
from surgtwin.inputs.annotations.run_length import RunLength
from surgtwin.inputs.annotations.skipped import Geometry, read_shape, skipped_in
from surgtwin.inputs.datasets.folders import Tree, image_size, source_name
from surgtwin.inputs.datasets.labelled_image import Contents, with_drawn_classes
from surgtwin.inputs.datasets.splits import part_of
from surgtwin.inputs.datasets.yolo_layout import Layout, listed_images
from surgtwin.inputs.text import read_text, shown
from surgtwin.inputs.video.source import Size

_OVERSHOOT = 0.5
"""How far a position may lie outside the image, in fractions of it. Any further is taken for pixels."""


def read(layout: Layout, root: Path, held_out: bool) -> Contents:
    """Read a part of the dataset in `root`. An image with no label file, or an empty one, has no object."""
    if layout.training:
        images, lists = listed_images(layout, held_out)
    else:
        images, lists = part_of(_unlisted_images(root), root, held_out), []
    label_of = {image: _label_file(image) for image in images}
    if not (labels := [label for label in label_of.values() if label]):
        raise InputError(
            f"{shown(layout.file)} comes with no labelled image. The labels of images/train/a.jpg belong in "
            "labels/train/a.txt, or beside it. Export the dataset with its images."
        )
    pairs = []
    for image, label in label_of.items():
        size = image_size(image)
        shapes = _shapes(label, size, layout.names) if label else []
        pairs.append((image, FrameAnnotation(source_name(image, root), size, shapes)))
    skipped = skipped_in(annotation for _, annotation in pairs)
    return Contents(with_drawn_classes(pairs), [layout.file, *lists, *labels], skipped=skipped)


def _unlisted_images(root: Path) -> list[Path]:
    """Return the images in images/ and in folders that have labels. Others may be plots or previews."""
    images = Tree(root).images()
    labelled = {image.parent for image in images if _label_file(image)}
    return [
        image
        for image in images
        if image.parent in labelled or "images" in map(str.casefold, image.relative_to(root).parts)
    ]


def _label_file(image: Path) -> Path | None:
    """Return the text file of an image's name: where labels/ stands for the last images/, or beside it."""
    steps = image.parent.parts
    at = max((n for n, step in enumerate(steps) if step.casefold() == "images"), default=None)
    mirrored = (
        [] if at is None else [Path(*steps[:at], name, *steps[at + 1 :]) for name in ("labels", "Labels")]
    )
    files = (
        folder / f"{image.stem}{end}" for folder in (*mirrored, image.parent) for end in (".txt", ".TXT")
    )
    return next(filter(Path.is_file, files), None)


def _shapes(path: Path, size: Size, names: Mapping[int, str]) -> list[Shape]:
    lines = enumerate(map(str.split, read_text(path).splitlines()), 1)
    return [_shape(words, f"{shown(path)}, line {n}", size, names) for n, words in lines if words]


def _shape(words: Sequence[str], place: str, size: Size, names: Mapping[int, str]) -> Shape:
    try:
        label = names[float(words[0])]  # type: ignore[index]  # numpy.savetxt writes 1 as 1.0e+00.
    except (KeyError, ValueError):
        listed = ", ".join(f"{number} ({name})" for number, name in names.items())
        problem = f"{words[0][:20]} is not a class. The dataset has: {listed or 'none'}."
        return Shape("", place, problem=problem, place=place)
    return read_shape(label, place, size, partial(_geometry, words[1:], size), place)


def _geometry(words: Sequence[str], size: Size) -> Geometry:
    try:
        values = list(map(float, words))
    except ValueError:
        raise ValueError("a line is numbers with spaces between them, such as 0 0.5 0.5 0.2 0.1.") from None
    if len(values) == 5:  # A box may be followed by a confidence, or by the number of its track.
        values.pop()
    if len(values) < 4 or len(values) % 2:
        raise ValueError("a class is followed by a box's centre, width and height, or a polygon's corners.")
    if not all(-_OVERSHOOT <= value <= 1 + _OVERSHOOT for value in values):
        raise ValueError(
            "YOLO's positions are fractions of the image, from 0 to 1. Divide pixels by its size."
        )
    if len(values) > 4:
        return {"mask": RunLength.of_polygons(size, [(np.reshape(values, (-1, 2)) * size).ravel().tolist()])}
    x, y, width, height = values
    if min(width, height) <= 0:
        raise ValueError("the box has no area.")
    box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return {"box": Shape("", None, box).fitted(Size(1, 1), size).box}
