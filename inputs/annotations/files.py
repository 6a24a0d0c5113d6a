"""Reads an annotation file of any known format, and matches its classes with the study's."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from pydantic import ValidationError

from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.coco import read_coco
from surgtwin.inputs.annotations.cvat import read_cvat
from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation, Shape
from surgtwin.inputs.annotations.label_studio import read_label_studio
from surgtwin.inputs.annotations.labelme import read_labelme
from surgtwin.inputs.annotations.skipped import in_file
from surgtwin.inputs.text import first_problem, plain, read_text, shown

SUFFIXES = (".json", ".xml")


def read_annotations(path: Path) -> list[FrameAnnotation]:
    """Read a COCO, LabelMe, CVAT or Label Studio file, telling its format from its suffix and content."""
    with reading(path):
        annotations = list(_read(read_text(path), path.suffix.casefold() == ".xml"))
    file = shown(path)
    return [in_file(file, _with_posix_source(annotation)) for annotation in annotations]


def _with_posix_source(annotation: FrameAnnotation) -> FrameAnnotation:
    source = annotation.source
    return replace(annotation, source=source.replace("\\", "/")) if "\\" in source else annotation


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


def _read(text: str, is_xml: bool) -> Iterable[FrameAnnotation]:
    content = ElementTree.fromstring(text) if is_xml else json.loads(text)
    if is_xml and content.tag == "annotations":
        return read_cvat(content)
    if isinstance(content, dict) and "images" in content:
        return read_coco(content)
    if isinstance(content, dict) and "shapes" in content:
        return read_labelme(content)
    if isinstance(content, list) and all(isinstance(task, dict) for task in content):
        return read_label_studio(content)
    raise ValueError("it is not an export of COCO, LabelMe, CVAT or Label Studio.")


def relabelled(
    annotations: Sequence[FrameAnnotation], known: Sequence[str], mapping: Mapping[str, str]
) -> list[FrameAnnotation]:
    """Return the usable annotations with labels from `known`, or raise if a drawn class matches none.

    `mapping` renames the tool's classes, and an empty name leaves one out. A complete picture with a skipped
    shape of no known class gets a skipped shape of each class, so that none is taken to be absent.
    """
    names = matched_names(class_counts(annotations), known, mapping)
    renamed = (renamed_shapes(annotation, names) for annotation in annotations if annotation.is_usable)
    anything = [Shape(name, None, problem="it may be of any class.") for name in known]
    return [
        replace(each, shapes=[*each.shapes, *anything])
        if each.is_complete and any(shape.problem and not shape.label for shape in each.shapes)
        else each
        for each in renamed
    ]


def class_counts(annotations: Iterable[FrameAnnotation]) -> Counter[str]:
    """Return how many shapes of each class are drawn. That is 0 for a class whose shapes are all skipped."""
    counts = Counter[str]()
    for shape in (shape for annotation in annotations for shape in annotation.shapes if shape.label):
        counts[shape.label] += shape.is_drawn
    return counts


def matched_names(found: Counter[str], known: Sequence[str], mapping: Mapping[str, str]) -> dict[str, str]:
    """Return the name in `known` of each class in `found`, or an empty one if `mapping` leaves it out.

    `found` counts each class's drawn shapes. A class that matches no name is an error if it has any, and is
    otherwise missing from the result.
    """
    by_plain = {plain(name): name for name in (*known, "")}
    renamed = {plain(old): new for old, new in mapping.items()}
    asked = {label: renamed.get(plain(label), label) for label in found}
    names = {
        label: by_plain[plain(name)]
        for label, name in asked.items()
        if plain(name) in by_plain and (plain(name) or not name)
    }
    if unknown := [
        repr(asked[label])
        for label in found
        if label not in names and (found[label] or plain(label) in renamed)
    ]:
        raise InputError(
            f"Unknown classes: {', '.join(unknown)}.\n"
            f"Found: {', '.join(f'{label} ({count})' for label, count in (+found).most_common())}.\n"
            f"The study knows: {', '.join(known)}.\n"
            "Rename a class with --map CLASS=NAME, or leave it out with --map CLASS=."
        )
    return names


def renamed_shapes(annotation: FrameAnnotation, names: Mapping[str, str]) -> FrameAnnotation:
    """Return the annotation with each shape's label looked up in `names`.

    An empty name drops the shape. A shape whose class is not in `names` loses its label.
    """
    shapes = [
        shape if name == shape.label else replace(shape, label=name or "")
        for shape in annotation.shapes
        if (name := names.get(shape.label)) != ""
    ]
    return annotation if shapes == annotation.shapes else replace(annotation, shapes=shapes)
