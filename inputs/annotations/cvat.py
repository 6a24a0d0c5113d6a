"""CVAT for video 1.1: tracks of boxes, polygons, points or masks."""

import re
from collections.abc import Callable, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from surgtwin.inputs.annotations.sheet import Shape, Sheet, bounds, turned
from surgtwin.inputs.recording import Size
from surgtwin.inputs.run_length import RunLength


def read_cvat(root: Element) -> list[Sheet]:
    """Only key frames are read: between them CVAT draws straight lines, and SAM 2 does better."""
    if root.find("image") is not None or len(root.findall("meta/project/tasks/task")) > 1:
        raise ValueError("export one task or job, in the format 'CVAT for video 1.1'.")
    size = Size(*(int(_text(root, f"original_size/{side}")) for side in ("width", "height")))
    source = root.findtext("meta//source") or root.findtext("meta/task/name") or ""
    drawn = [(track, each) for track in root.iterfind("track") for each in track]
    try:
        frame = _numbering(root, [int(each.attrib["frame"]) for _, each in drawn])
        return [
            Sheet(source, size, [_shape(track, each, size)], "frame", frame(each), is_complete=False)
            for track, each in drawn
            if each.get("keyframe") != "0"
        ]
    except KeyError as name:
        raise ValueError(f"a track or a shape lacks the attribute {name}.") from None


def _numbering(root: Element, numbers: Sequence[int]) -> Callable[[Element], int]:
    """CVAT writes the video's own frame numbers. Numbers that miss the task's frames count those instead."""
    start = int(root.findtext("meta//start_frame") or 0)
    step = (
        int(match[1])
        if (match := re.search(r"step=([1-9]\d*)", root.findtext("meta//frame_filter") or ""))
        else 1
    )
    if all(number >= start and (number - start) % step == 0 for number in numbers):
        start, step = 0, 1
    return lambda shape: start + step * int(shape.attrib["frame"])


def _shape(track: Element, shape: Element, size: Size) -> Shape:
    about, named = shape.attrib, (track.attrib["label"], track.attrib["id"])
    if about.get("outside") == "1":
        return Shape(*named)
    if shape.tag == "box":
        box = [float(about[edge]) for edge in ("xtl", "ytl", "xbr", "ybr")]
        centre = complex(box[0] + box[2], box[1] + box[3]) / 2
        return Shape(*named, box=bounds(turned(box, float(about.get("rotation", 0)), centre)))
    if shape.tag == "mask":
        left, top, width, height = (int(about[name]) for name in ("left", "top", "width", "height"))
        # Its runs go along the rows of its own box, and COCO's go down the columns.
        piece = RunLength.of_counts(Size(height, width), [int(run) for run in about["rle"].split(",")])
        margins = (top, size.height - top - height), (left, size.width - left - width)
        if np.min(margins) < 0:
            raise ValueError(f"the mask on frame {about['frame']} reaches outside the picture.")
        return Shape(*named, mask=RunLength.of(np.pad(piece.pixels().T, margins)))
    if shape.tag not in ("polygon", "points"):
        raise ValueError(f"frame {about['frame']} has a {shape.tag}. Use boxes, polygons, points or masks.")
    values = [float(value) for value in re.split("[,;]", about["points"])]
    if shape.tag == "polygon":
        return Shape(*named, mask=RunLength.of_polygons(size, [values]))
    return Shape(*named, points=tuple(zip(values[0::2], values[1::2], strict=True)))


def _text(root: Element, path: str) -> str:
    if not (text := root.findtext(f"meta//{path}")):
        raise ValueError(f"its meta section has no {path}.")
    return text
