"""Phases in JSON and XML, as tables: of Label Studio, MultiBypass140, CVAT and ELAN."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from pydantic_core import from_json

from surgtwin.inputs import InputError
from surgtwin.inputs.tables.phase_names import is_label
from surgtwin.inputs.tables.phase_table import PhaseTable
from surgtwin.inputs.tables.reader import Row
from surgtwin.inputs.text import first_problem, plain, read_text, shown

SUFFIXES = (".json", ".xml", ".eaf")
PLAYER_FRAMES = "player frames"
"""Label Studio's unit. They count at the `frameRate` of its project, which its export does not give."""

_EVENTS = ("out_of_body", "severe_index")
_MOST_LABELS = 8
"""Of one region."""


def is_cholect50(path: Path) -> bool:
    """Return whether a file is JSON of no form that is read here. It is searched, and not parsed."""
    if path.suffix.casefold() != ".json":
        return False
    text = read_text(path)
    return not (re.match(r"\s*\[", text) or '"label_name"' in text or '"timelinelabels"' in text)


def exported_tables(path: Path, phases: Sequence[str]) -> list[PhaseTable]:
    """Return a table for each video in an export. Its rows are numbered in the file's order."""
    try:
        if path.suffix.casefold() != ".json":
            root = ElementTree.fromstring(read_text(path))
            return [_elan(path, root)] if root.tag == "ANNOTATION_DOCUMENT" else _cvat(path, root, phases)
        content = from_json(read_text(path))
        if isinstance(content, dict) and content.keys() & {"phases", "steps"}:
            return [_multibypass(path, _BypassFile.model_validate(content), phases)]
        tasks = TypeAdapter(list[_Task]).validate_python(content if isinstance(content, list) else [content])
        return [_label_studio(path, task) for task in tasks]
    except ValidationError as error:
        why = first_problem(error)
    except (ValueError, ElementTree.ParseError) as error:
        why = str(error)
    except KeyError as name:
        why = f"it lacks {name}"
    raise InputError(
        f"{shown(path)} is not read as phases from Label Studio, MultiBypass140, CVAT or ELAN: {why}."
    )


def _table(path: Path, unit: str, entries: Iterable[dict[str, Any]], name: str = "") -> PhaseTable:
    rows = [
        Row(number, {role: str(value).strip() for role, value in entry.items() if value is not None}, "")
        for number, entry in enumerate(entries, 1)
    ]
    return PhaseTable(path, {"start": unit, "end": unit}, rows, name, is_export=True)


class _BypassEntry(BaseModel):
    start: float
    end: float
    label_name: str


class _BypassFile(BaseModel):
    phases: list[_BypassEntry] = []
    steps: list[_BypassEntry] = []


def _multibypass(path: Path, file: _BypassFile, phases: Sequence[str]) -> PhaseTable:
    """Return the file's phases; or its steps, if more of those are the study's phases."""

    def known_share(entries: list[_BypassEntry]) -> float:
        names = {each.label_name for each in entries} - set(_EVENTS)
        return sum(is_label(name, phases) for name in names) / len(names) if names else -1

    entries = (
        {"start": each.start, "end": each.end, "phase": each.label_name}
        | {"kind": "event" if each.label_name in _EVENTS else None}
        for each in max(file.phases, file.steps, key=known_share)
    )
    return _table(path, "ms", entries)


class _Range(BaseModel):
    start: int
    end: int


class _Value(BaseModel):
    ranges: list[_Range] = []
    timelinelabels: list[str] = Field(default=[], max_length=_MOST_LABELS)


class _Region(BaseModel):
    from_name: str = ""
    value: _Value = _Value()


class _Annotation(BaseModel):
    result: list[_Region] = []
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(BaseModel):
    data: dict[str, Any]
    annotations: list[_Annotation] = []


def _label_studio(path: Path, task: _Task) -> PhaseTable:
    """Return a task's timeline. Its frames count from 1, and a range includes its last."""
    done = [each for each in task.annotations if not each.was_cancelled]
    done = [each for each in done if any(region.value.ranges for region in each.result)]
    done = [each for each in done if each.ground_truth] or done
    fps = next((value for key, value in task.data.items() if plain(key) in ("fps", "framerate")), None)
    entries: list[dict[str, Any]] = [
        {"start": span.start - 1, "end": span.end, "phase": label, "track": region.from_name, "fps": fps}
        for annotation in done
        for region in annotation.result
        for span in region.value.ranges
        for label in region.value.timelinelabels
    ]
    if len(done) > 1:
        entries = [{"fault": f"its task has {len(done)} annotations. Keep one, or mark one as ground truth."}]
    texts = (value for value in task.data.values() if isinstance(value, str) and "." in value)
    return _table(path, PLAYER_FRAMES, entries, str(task.data.get("video") or next(texts, "")))


def _cvat(path: Path, root: Element, phases: Sequence[str]) -> list[PhaseTable]:
    """Return the tags of each task."""
    if root.find("image/tag") is None:
        raise ValueError("it has no tags. CVAT writes them only in the format 'CVAT for images 1.1'")
    images, tables = defaultdict[str, list[Element]](list), []
    for image in root.findall("image"):
        images[image.get("task_id", "")].append(image)
    tasks = {task.findtext("id"): task for task in root.findall("meta/project/tasks/task")}
    meta = next(iter(root.findall("meta")), Element(""))
    for number, own in images.items():
        task = tasks.get(number, Element("") if len(images) > 1 else meta)
        name = task.findtext(".//source") or task.findtext("name") or task.findtext("task/name") or ""
        has_all = len(own) == int(task.findtext(".//size") or 0)
        tables.append(_table(path, "frames", _tags(own, has_all, phases), name))
    return tables


def _tags(images: list[Element], has_all: bool, phases: Sequence[str]) -> list[dict[str, Any]]:
    """Return the runs of each tag. If most phases have single tags, those only say where each starts.

    A tag's label is the phase, or else one of its attributes is. `has_all` is whether every image is listed.
    """
    frames = list(map(_frame_of, images))
    step = min((after - before for before, after in pairwise(frames) if after > before), default=1)
    runs, latest = list[dict[str, Any]](), dict[str, dict[str, Any]]()
    for frame, image in zip(frames, images, strict=True):
        for tag in image.findall("tag"):
            names = [tag.attrib["label"], *(each.text or "" for each in tag.findall("attribute"))]
            name = next((name for name in names if is_label(name, phases)), names[0])
            if name not in latest or latest[name]["end"] < frame:
                latest[name] = {"start": frame, "phase": name}
                runs.append(latest[name])
            latest[name]["end"] = frame + step
    is_long = [run["end"] - run["start"] > step for run in runs if is_label(run["phase"], phases)]
    if 2 * sum(is_long) > len(is_long):
        return runs
    # A job may be a part of a video, and its last tag must not hold beyond it.
    return [run | {"end": None} for run in runs] + [{"start": frames[-1] + step, "phase": "end"}] * has_all


def _frame_of(image: Element) -> int:
    """Return the last number in a picture's name. CVAT calls a video's pictures `frame_000025`."""
    return int([image.attrib["id"], *re.findall(r"\d+", image.get("name", "").rsplit(".", 1)[0])][-1])


def _elan(path: Path, root: Element) -> PhaseTable:
    """Return the annotations that have times of their own. ELAN counts from the first medium's origin."""
    medium = next(iter(root.findall("HEADER/MEDIA_DESCRIPTOR")), Element(""))
    origin = int(medium.get("TIME_ORIGIN", 0))
    slots = {
        slot.attrib["TIME_SLOT_ID"]: int(slot.attrib["TIME_VALUE"]) + origin
        for slot in root.findall("TIME_ORDER/TIME_SLOT[@TIME_VALUE]")
    }
    entries = (
        {"start": slots.get(each.attrib["TIME_SLOT_REF1"]), "end": slots.get(each.attrib["TIME_SLOT_REF2"])}
        | {"phase": value, "track": tier.attrib["TIER_ID"]}
        for tier in root.findall("TIER")
        for each in tier.findall("ANNOTATION/ALIGNABLE_ANNOTATION")
        if (value := each.findtext("ANNOTATION_VALUE"))
    )
    return _table(path, "ms", entries, medium.get("MEDIA_URL", ""))
