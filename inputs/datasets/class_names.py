"""Gives a dataset's classes the study's names."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from surgtwin.inputs.annotations.files import class_counts, matched_names, renamed_shapes
from surgtwin.inputs.card_fields import TOOL
from surgtwin.inputs.datasets.labelled_image import Contents, LabelledImage, UnknownClass
from surgtwin.inputs.text import plain

_WORDS_FOR_TOOL = ("instrument", "instruments", "tools")


def with_study_names(
    contents: Contents, known: Sequence[str], mapping: Mapping[str, str]
) -> tuple[list[LabelledImage], list[str]]:
    """Return the images with labels from `known`, and the classes that are left out for want of a name.

    `mapping` renames the dataset's classes before all else, and an empty name leaves one out. The images
    that are returned have only boxes and masks.
    """
    found = class_counts(image.annotation for image in contents.images)
    for classes in {image.classes for image in contents.images}:
        found.update(dict.fromkeys(sorted(classes), 0))
    defaults = default_names(found, known, mapping, contents.unknown_class)
    names = matched_names(found, known, {**defaults, **mapping})
    renamed = cache(lambda classes: frozenset(names[label] for label in classes if names.get(label)))
    images = [_renamed(image, names, renamed) for image in contents.images]
    return images, sorted(label for label, name in defaults.items() if not name)


def default_names(
    labels: Iterable[str], known: Sequence[str], mapping: Mapping[str, str], unknown_class: UnknownClass
) -> dict[str, str]:
    """Return `TOOL`, or an empty name that leaves it out, for each class that has no name and needs none."""
    settled = set(map(plain, (*known, *mapping)))
    defaults = {}
    for label in (label for label in labels if label and plain(label) not in settled):
        if TOOL in known and (plain(label) in _WORDS_FOR_TOOL or unknown_class == "tool"):
            defaults[label] = TOOL
        elif unknown_class != "refuse":
            defaults[label] = ""
    return defaults


def _renamed(
    image: LabelledImage, names: Mapping[str, str], renamed: Callable[[frozenset[str]], frozenset[str]]
) -> LabelledImage:
    """Return an image under the study's names, without all that would teach a false absence.

    A skipped shape, or a point, says that its class is in view, but not which pixels are background. A
    skipped shape of a class that the study lacks leaves open what else is in view, and one with no label
    may be a second of any class.
    """
    shapes = renamed_shapes(image.annotation, names).shapes
    vague = {shape.label for shape in shapes if not (shape.box or shape.mask)} | renamed(image.unplaced)
    in_view = frozenset({shape.label for shape in shapes} | vague) - {""}
    if any(not shape.label for shape in image.annotation.shapes):
        unplaced = in_view
    else:
        # If only one of two graspers has a box, that box would teach that the other is background.
        kinds = {_kind(name) for name in vague if name}
        unplaced = frozenset(name for name in in_view if _kind(name) in kinds or (kinds and name == TOOL))
    placed = [shape for shape in shapes if shape.label and shape.label not in unplaced]
    classes = in_view if "" in vague else renamed(image.classes)
    return LabelledImage(image.file, replace(image.annotation, shapes=placed), classes, unplaced)


def _kind(name: str) -> str:
    """Return a name's last word. `left_grasper` and `top_grasper` are learnt together, as `grasper`."""
    return name.rpartition("_")[2]
