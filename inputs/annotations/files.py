"""Reads an annotation file of any known format, and matches its classes with the study's."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from pydantic import ValidationError

from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.coco import read_coco
from surgtwin.inputs.annotations.cvat import read_cvat
from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation
from surgtwin.inputs.annotations.label_studio import read_label_studio
from surgtwin.inputs.annotations.labelme import read_labelme
from surgtwin.inputs.text import first_problem, plain, read_text, shown

SUFFIXES = (".json", ".xml")


def read_annotations(path: Path) -> list[FrameAnnotation]:
    """Read a COCO, LabelMe, CVAT or Label Studio file, telling its format from its suffix and content."""
    with reading(path):
        annotations = _read(read_text(path), path.suffix.casefold() == ".xml")
    return [replace(annotation, source=annotation.source.replace("\\", "/")) for annotation in annotations]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn what goes wrong with an annotation file in the `with` block into an InputError that names it."""
    try:
        yield
    except ValidationError as error:
        raise InputError(f"{shown(path)}: {first_problem(error)}.") from None
    except (json.JSONDecodeError, ElementTree.ParseError, RecursionError) as error:
        raise InputError(f"{shown(path)} is neither whole JSON nor whole XML: {error}.") from None
    except OverflowError:
        raise InputError(f"{shown(path)} has a position that lies far outside any picture.") from None
    except ValueError as problem:
        raise InputError(f"{shown(path)}: {problem}") from None


def _read(text: str, is_xml: bool) -> list[FrameAnnotation]:
    if is_xml:
        return read_cvat(ElementTree.fromstring(text))
    content = json.loads(text)
    if isinstance(content, dict) and "images" in content:
        return read_coco(content)
    if isinstance(content, dict) and "shapes" in content:
        return read_labelme(content)
    if isinstance(content, list) and all(isinstance(task, dict) for task in content):
        return read_label_studio(content)
    raise ValueError("it is not an export of COCO, LabelMe, CVAT for video or Label Studio.")


def relabelled(
    annotations: Sequence[FrameAnnotation], known: Sequence[str], mapping: Mapping[str, str]
) -> list[FrameAnnotation]:
    """Return the annotations with labels from `known`, or raise if a class matches none.

    `mapping` renames the tool's classes, and an empty name leaves one out.
    """
    found = Counter(shape.label for annotation in annotations for shape in annotation.shapes)
    names = matched_names(found, known, mapping)
    return [renamed_shapes(annotation, names) for annotation in annotations]


def matched_names(found: Counter[str], known: Sequence[str], mapping: Mapping[str, str]) -> dict[str, str]:
    """Return the name in `known` of each class in `found`, or an empty one if `mapping` leaves it out.

    `found` counts each class's shapes, for the error that is raised if a class matches no name.
    """
    by_plain = {plain(name): name for name in (*known, "")}
    renamed = {plain(old): new for old, new in mapping.items()}
    names = {label: renamed.get(plain(label), label or "?") for label in found}
    labels = {
        label: by_plain.get(plain(name)) if plain(name) or not name else None for label, name in names.items()
    }
    if unknown := [repr(names[label]) for label in found if labels[label] is None]:
        raise InputError(
            f"Unknown classes: {', '.join(unknown)}.\n"
            f"Found: {', '.join(f'{label} ({count})' for label, count in found.most_common())}.\n"
            f"The study knows: {', '.join(known)}.\n"
            "Rename a class with --map CLASS=NAME, or leave it out with --map CLASS=."
        )
    return {label: name or "" for label, name in labels.items()}


def renamed_shapes(annotation: FrameAnnotation, names: Mapping[str, str]) -> FrameAnnotation:
    """Return the annotation with each shape's label looked up in `names`. An empty name drops the shape."""
    shapes = [replace(shape, label=name) for shape in annotation.shapes if (name := names[shape.label])]
    return replace(annotation, shapes=shapes)
