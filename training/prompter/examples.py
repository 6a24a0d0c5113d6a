"""What the prompter learns from: users' tracks, tool labels, and datasets. Only of training videos."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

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
    return DatasetExamples(examples, len(dataset.images) - len(examples), dataset.left_out, dataset.digest)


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
    frames, by_category = inputs["frames"], categories(instances)
    labelled = categories_in_view(tools, instances, frames["source_frame"].to_numpy()) if tools else {}
    tracked, absent = _users_tracks(inputs) if "masks" in inputs else ({}, {})

    for row in range(frames.sizes["frame"]):
        in_view = {name: bool(flags[row]) for name, flags in labelled.items()}
        drawn = []
        # A label outranks a track: a track can pass to an instrument that looks alike.
        for name in tracked:
            if absent[name][row]:
                in_view.setdefault(name, False)
            elif tracked[name][row] and in_view.setdefault(name, True):
                drawn.append(name)
        if in_view:
            picture = partial(lambda row: frames["rgb"][row].to_numpy(), row)
            drawing = partial(_masks, inputs, row, {name: list(by_category[name]) for name in drawn})
            masked = frozenset(drawn)
            yield Example(in_view, picture, drawing if drawn else None, masked, masked, is_of_sequence=True)


def _users_tracks(inputs: Inputs) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return, by category, the frames where the user tracks it, and those where it is absent.

    It is tracked where all its tracks in view are the user's. It is absent where it has no track, the
    prompter may not start one, and no instrument is unnamed. A category that the user never prompted in a
    video may still be in it, so it is left out.
    """
    masks = inputs["masks"]
    instances, by = masks["instance"].to_numpy().tolist(), masks["prompted_by"].to_numpy()
    last_prompt = np.maximum.accumulate(np.arange(len(by))[:, None] * (by != ""))
    is_users = np.take_along_axis(by == "user", last_prompt, 0)
    present, proposing = masks["present"].to_numpy(), inputs["prompts"]["proposing"].to_numpy()
    all_named = np.array([not unnamed.any() for unnamed in masks["unnamed"]])
    tracked, absent = {}, {}
    for name, members in categories(instances).items():
        if is_users[:, (own := np.isin(instances, list(members)))].any():
            tracked[name] = np.any(present & own, 1) & ~np.any(present & own & ~is_users, 1)
            absent[name] = all_named & ~np.any((present | proposing) & own, 1)
    return tracked, absent


def _masks(inputs: Inputs, row: int, by_category: Mapping[str, list[str]]) -> Drawing:
    mask = inputs["masks"]["mask"][row].load()
    joined = {
        name: mask.sel(instance=members).any("instance").to_numpy() for name, members in by_category.items()
    }
    return {name: (pixels, pixels) for name, pixels in joined.items()}
