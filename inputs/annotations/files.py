"""Reads an annotation file of any known format, and matches its classes with the study's."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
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
    try:
        annotations = _read(read_text(path), path.suffix.casefold() == ".xml")
    except ValidationError as error:
        raise InputError(f"{shown(path)}: {first_problem(error)}.") from None
    except (json.JSONDecodeError, ElementTree.ParseError, RecursionError) as error:
        raise InputError(f"{shown(path)} is neither whole JSON nor whole XML: {error}.") from None
    except OverflowError:
        raise InputError(f"{shown(path)} has a position that lies far outside any picture.") from None
    except ValueError as problem:
        raise InputError(f"{shown(path)}: {problem}") from None
    return [replace(annotation, source=annotation.source.replace("\\", "/")) for annotation in annotations]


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
    by_plain = {plain(name): name for name in (*known, "")}
    renamed = {plain(old): new for old, new in mapping.items()}
    found = Counter(shape.label for annotation in annotations for shape in annotation.shapes)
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
    return [
        replace(
            annotation,
            shapes=[replace(s, label=name) for s in annotation.shapes if (name := labels[s.label])],
        )
        for annotation in annotations
    ]
