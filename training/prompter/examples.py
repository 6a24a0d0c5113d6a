"""What the prompter learns from: users' tracks, tool labels, and datasets. Only of training videos."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import xarray as xr

from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation
from surgtwin.inputs.annotations.sources import video_of
from surgtwin.inputs.card_fields import TOOL
from surgtwin.inputs.datasets.labelled_image import LabelledImage
from surgtwin.inputs.datasets.reader import read_dataset
from surgtwin.inputs.labels.rows import ToolLabels
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import shown
from surgtwin.inputs.video.picture_folder import read_picture
from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.tracking.sides import categories, categories_in_view, category_of
from surgtwin.training.leaks import operation_of, operations_in
from surgtwin.training.prompter.users_tracks import users_tracks

Drawing = Mapping[str, tuple[np.ndarray, np.ndarray]]
"""By category: the pixels that surely are of it, and those that may be. Both (height, width) bool."""


@dataclass(frozen=True)
class Example:
    """Holds one image to learn from: which categories are in view and, if that is known, where."""

    in_view: Mapping[str, bool]
    """By category, or `TOOL` for instruments of no stated type. Of the others nothing is known."""
    picture: Callable[[], np.ndarray]
    drawing: Callable[[], Drawing] | None = None
    drawn: frozenset[str] = frozenset()
    """The categories in the drawing."""
    outlined: frozenset[str] = frozenset()
    """Those of them that are drawn as masks, not as boxes."""
    video: str | None = None
    """The study's video that a dataset's image is of, by its name."""
    operations: frozenset[str] = frozenset()
    """The operations that a dataset's image is of by its path, whether or not the study has them."""
    is_of_sequence: bool = False
    """Whether the frames before and after it are examples too."""


class DatasetExamples(NamedTuple):
    """Holds the examples in a dataset, and what was left out of them."""

    examples: list[Example]
    held_out: int
    """How many images are of validation or test videos."""
    unknown_classes: list[str]
    digest: str
    skipped: list[str]
    """Lines that tell the user what was not understood."""


def from_dataset(study: StudyFolder, path: Path, mapping: Mapping[str, str]) -> DatasetExamples:
    """Return the examples in a dataset's folder or file, but for those of validation and test videos."""
    split, category = study.settings.split, category_of(study.settings.procedure.instances) | {TOOL: TOOL}
    dataset, held_out = read_dataset(path, list(category), mapping), split.val + split.test
    known, barred = (*study.videos, *held_out), set(map(operation_of, held_out))
    examples = []
    for image in dataset.images:
        # Datasets often have a folder or a file for each video, with images that are only numbered.
        place = f"{path.resolve().parent.name}/{path.stem}/{image.annotation.source}"
        video = video_of(image.annotation.source, known) or video_of(place, known)
        operations = frozenset(operations_in(PurePosixPath(place)))
        if video in held_out or not barred.isdisjoint(operations):
            continue
        shapes = image.annotation.shapes
        drawn = frozenset(category[shape.label] for shape in shapes)
        in_view = drawn | {category[name] for name in image.unplaced}
        examples.append(
            Example(
                {category[name]: category[name] in in_view for name in image.classes},
                partial(_picture, image),
                partial(_shapes, image.annotation, category) if shapes else None,
                drawn,
                drawn - {category[shape.label] for shape in shapes if not shape.mask},
                video,
                operations,
            )
        )
    barred_images = len(dataset.images) - len(examples)
    return DatasetExamples(examples, barred_images, dataset.left_out, dataset.digest, dataset.skipped)


def _picture(image: LabelledImage) -> np.ndarray:
    if (picture := read_picture(image.file)).size != image.annotation.size and image.annotation.shapes:
        sizes = "{}×{}, but was annotated at {}×{}".format(*picture.size, *image.annotation.size)
        raise InputError(f"{shown(image.file)} is {sizes}.")
    return np.asarray(picture)


def _shapes(annotation: FrameAnnotation, category: Mapping[str, str]) -> Drawing:
    drawing: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    y, x = np.ogrid[: annotation.size.height, : annotation.size.width]
    for shape in annotation.shapes:
        surely = maybe = shape.pixels(annotation.size)
        if shape.box and not shape.mask:  # A box's corners are seldom on the object.
            left, top, right, bottom = shape.box
            off_centre = ((2 * x - left - right) / (right - left)) ** 2 + (
                (2 * y - top - bottom) / (bottom - top)
            ) ** 2
            surely = off_centre < 0.5
        before = drawing.get(name := category[shape.label], (False, False))
        drawing[name] = surely | before[0], maybe | before[1]
    return drawing


def from_video(inputs: Inputs, instances: Sequence[str], tools: ToolLabels | None) -> Iterator[Example]:
    """Yield an example for each frame of which the tool labels or the user's tracks say something.

    `inputs` has the video's frames, and its prompts and masks if the user has prompted it.
    """
    return (each for each in every_frame(inputs, instances, tools) if each.in_view)


def every_frame(inputs: Inputs, instances: Sequence[str], tools: ToolLabels | None) -> Iterator[Example]:
    """Yield the same, and also the frames of which nothing is known."""
    frames, by_category = inputs["frames"], categories(instances)
    labelled = categories_in_view(tools, instances, frames["source_frame"].to_numpy()) if tools else {}
    tracks = users_tracks(inputs) if "masks" in inputs else None

    for row in range(frames.sizes["frame"]):
        in_view = {name: bool(flags[row]) for name, flags in labelled.items()}
        drawn = {}
        # A label outranks a track: a track can pass to an instrument that looks alike.
        for name, is_tracked in tracks.at(row).items() if tracks else ():
            if in_view.setdefault(name, is_tracked) and is_tracked:
                drawn[name] = list(by_category[name])
        drawing = partial(_masks, inputs, row, tracks.vouched[row], drawn) if tracks and drawn else None
        masked = frozenset(drawn)
        yield Example(in_view, partial(_frame, frames, row), drawing, masked, masked, is_of_sequence=True)


def _frame(frames: xr.Dataset, row: int) -> np.ndarray:
    return frames["rgb"][row].to_numpy()


def _masks(inputs: Inputs, row: int, vouched: np.ndarray, by_category: Mapping[str, list[str]]) -> Drawing:
    """Return the masks of the `vouched` instances. Any other object of their category may be one too."""
    mask, drawing = inputs["masks"]["mask"][row].load(), {}
    for name, members in by_category.items():
        own = mask["instance"].isin(members).to_numpy()
        drawing[name] = mask.to_numpy()[own & vouched].any(0), mask.to_numpy()[own].any(0)
    return drawing
