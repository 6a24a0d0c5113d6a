"""What the prompter learns from: users' tracks, tool labels, and COCO files. Only of training videos."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.files import read_annotations, relabelled
from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation
from surgtwin.inputs.annotations.sources import video_of
from surgtwin.inputs.labels.rows import ToolLabels
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import plain, shown
from surgtwin.inputs.video.picture_folder import read_picture
from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.tracking.sides import categories
from surgtwin.training.leaks import operation_of, operations_in

Drawing = Mapping[str, tuple[np.ndarray, np.ndarray]]
"""By category: the pixels that surely are of it, and those that may be. Both (height, width) bool."""


@dataclass(frozen=True)
class Example:
    """Holds one image to learn from: which categories are in view and, if that is known, where."""

    in_view: Mapping[str, bool]
    """By category. Of the others nothing is known."""
    picture: Callable[[], np.ndarray]
    drawing: Callable[[], Drawing] | None = None
    outlined: frozenset[str] = frozenset()
    """The categories that are drawn as masks, not as boxes."""
    video: str | None = None
    """The study's video that a COCO picture is of, by its name."""
    operations: frozenset[str] = frozenset()
    """The operations that a COCO picture's path names, whether or not the study has them."""


def from_coco(study: StudyFolder, path: Path, mapping: Mapping[str, str]) -> tuple[list[Example], int]:
    """Return the examples in a COCO file, and how many of its images are left out.

    An image is left out if it is of a validation or test video.
    """
    instances, settings = study.settings.procedure.instances, study.settings
    category_of = {
        member: name for name, members in categories(instances).items() for member in (name, *members)
    }
    annotations = relabelled(read_annotations(path), list(category_of), mapping)
    if not all(annotation.is_complete for annotation in annotations):
        raise InputError(f"{shown(path)} annotates a video. Bring it in with `surgtwin import-prompts`.")
    held_out = settings.split.val + settings.split.test
    # Datasets often have a folder or a file for each video, with pictures that are only numbered.
    places = {
        annotation.source: f"{path.resolve().parent.name}/{path.stem}/{annotation.source}"
        for annotation in annotations
    }
    known = (*study.videos, *held_out)
    videos = {source: video_of(source, known) or video_of(place, known) for source, place in places.items()}
    operations = {source: operations_in(PurePosixPath(place)) for source, place in places.items()}
    barred = set(map(operation_of, held_out))
    usable = [
        s for s in annotations if videos[s.source] not in held_out and barred.isdisjoint(operations[s.source])
    ]
    named = {category_of[shape.label] for annotation in usable for shape in annotation.shapes}
    examples = []
    for annotation in usable:
        files = (
            folder / annotation.source for folder in (path.parent, *map(path.with_name, ("images", "frames")))
        )
        if not (file := next(filter(Path.is_file, files), None)):
            raise InputError(f"{shown(path)} names the picture {annotation.source}, which is not beside it.")
        drawn = {category_of[shape.label] for shape in annotation.shapes}
        examples.append(
            Example(
                {name: name in drawn for name in named},
                partial(_picture, file, annotation),
                partial(_shapes, annotation, category_of),
                frozenset(category_of[shape.label] for shape in annotation.shapes if shape.mask),
                videos[annotation.source],
                frozenset(operations[annotation.source]),
            )
        )
    return examples, len(annotations) - len(usable)


def _picture(file: Path, annotation: FrameAnnotation) -> np.ndarray:
    if (picture := read_picture(file)).size != annotation.size:
        sizes = "{}×{}, but was annotated at {}×{}".format(*picture.size, *annotation.size)
        raise InputError(f"{shown(file)} is {sizes}.")
    return np.asarray(picture)


def _shapes(annotation: FrameAnnotation, category_of: Mapping[str, str]) -> Drawing:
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
        before = drawing.get(name := category_of[shape.label], (False, False))
        drawing[name] = surely | before[0], maybe | before[1]
    return drawing


def from_video(inputs: Inputs, instances: Sequence[str], tools: ToolLabels | None) -> Iterator[Example]:
    """Yield an example for each frame of which the tool labels or the user's tracks say something.

    `inputs` has the video's frames, and its prompts and masks if the user has prompted it.
    """
    frames, by_category = inputs["frames"], categories(instances)
    labelled = {}
    if tools:
        columns = dict(
            zip(map(plain, tools.tools), tools.in_view_at(frames["source_frame"].to_numpy()).T, strict=True)
        )
        for name, members in by_category.items():
            if found := [columns[plain(each)] for each in {name, *members} if plain(each) in columns]:
                labelled[name] = np.any(found, axis=0)
    tracked, absent = _users_tracks(inputs) if "masks" in inputs else ({}, {})

    for row in range(frames.sizes["frame"]):
        in_view = {name: bool(flags[row]) for name, flags in labelled.items()}
        drawn = []
        # A label outranks a track: without `gone`, a track often passes to the next instrument.
        for name in tracked:
            if absent[name][row]:
                in_view.setdefault(name, False)
            elif tracked[name][row] and in_view.setdefault(name, True):
                drawn.append(name)
        if in_view:
            picture = partial(lambda row: frames["rgb"][row].to_numpy(), row)
            drawing = partial(_masks, inputs, row, {name: list(by_category[name]) for name in drawn})
            yield Example(in_view, picture, drawing if drawn else None, frozenset(drawn))


def _users_tracks(inputs: Inputs) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return, by category, the frames where the user tracks it, and those where it is absent.

    It is tracked where all its tracks in view are the user's. It is absent where it has no track and the
    prompter may not start one. A category that the user never prompted in a video may still be in it, so it
    is left out.
    """
    masks = inputs["masks"]
    instances, by = masks["instance"].to_numpy().tolist(), masks["prompted_by"].to_numpy()
    last_prompt = np.maximum.accumulate(np.arange(len(by))[:, None] * (by != ""))
    is_users = np.take_along_axis(by == "user", last_prompt, 0)
    present, proposing = masks["present"].to_numpy(), inputs["prompts"]["proposing"].to_numpy()
    tracked, absent = {}, {}
    for name, members in categories(instances).items():
        if is_users[:, (own := np.isin(instances, list(members)))].any():
            tracked[name] = np.any(present & own, 1) & ~np.any(present & own & ~is_users, 1)
            absent[name] = ~np.any((present | proposing) & own, 1)
    return tracked, absent


def _masks(inputs: Inputs, row: int, by_category: Mapping[str, list[str]]) -> Drawing:
    mask = inputs["masks"]["mask"][row].load()
    joined = {
        name: mask.sel(instance=members).any("instance").to_numpy() for name, members in by_category.items()
    }
    return {name: (pixels, pixels) for name, pixels in joined.items()}
