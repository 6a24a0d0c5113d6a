"""Gives a dataset's classes the study's names."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from surgtwin.inputs.annotations.files import matched_names, renamed_shapes
from surgtwin.inputs.card_fields import TOOL
from surgtwin.inputs.datasets.labelled_image import Contents, LabelledImage, UnknownClass
from surgtwin.inputs.text import plain

_WORDS_FOR_TOOL = ("instrument", "instruments", "tools")


def with_study_names(
    contents: Contents, known: Sequence[str], mapping: Mapping[str, str]
) -> tuple[list[LabelledImage], list[str]]:
    """Return the images with labels from `known`, and the classes that are left out for want of a name.

    `mapping` renames the dataset's classes before all else, and an empty name leaves one out.
    """
    found = Counter(shape.label for image in contents.images for shape in image.annotation.shapes)
    for classes in {image.classes for image in contents.images}:
        found.update(dict.fromkeys(sorted(classes), 0))
    defaults = default_names(found, known, mapping, contents.unknown_class)
    images = _renamed(contents.images, matched_names(found, known, {**defaults, **mapping}))
    return images, sorted(label for label, name in defaults.items() if not name)


def default_names(
    labels: Iterable[str], known: Sequence[str], mapping: Mapping[str, str], unknown_class: UnknownClass
) -> dict[str, str]:
    """Return `TOOL`, or an empty name that leaves it out, for each class that has no name and needs none."""
    settled = set(map(plain, (*known, *mapping)))
    defaults = {}
    for label in (label for label in labels if plain(label) not in settled):
        if TOOL in known and (plain(label) in _WORDS_FOR_TOOL or unknown_class == "tool"):
            defaults[label] = TOOL
        elif unknown_class != "refuse":
            defaults[label] = ""
    return defaults


def _renamed(images: Sequence[LabelledImage], names: Mapping[str, str]) -> list[LabelledImage]:
    @cache
    def renamed(classes: frozenset[str]) -> frozenset[str]:
        return frozenset(names[label] for label in classes if names[label])

    @cache
    def shape_names(unplaced: frozenset[str]) -> dict[str, str]:
        # If only one of two graspers has a box, that box would teach that the other is background.
        return {label: "" if name in renamed(unplaced) else name for label, name in names.items()}

    return [
        LabelledImage(
            image.file,
            renamed_shapes(image.annotation, shape_names(image.unplaced)),
            renamed(image.classes),
            renamed(image.unplaced),
        )
        for image in images
    ]
