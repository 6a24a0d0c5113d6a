"""CVAT for video 1.1: tracks of boxes, polygons, points or masks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from xml.etree.ElementTree import Element

import numpy as np

from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation, Shape, bounds, turned
from surgtwin.inputs.annotations.run_length import RunLength, checked_size
from surgtwin.inputs.video.source import Size


def read_cvat(root: Element) -> list[FrameAnnotation]:
    """Return an annotation for each key frame of each track in a CVAT export.

    Only key frames are read: between them CVAT draws straight lines, and SAM 2 does better.
    """
    if root.find("image") is not None or len(root.findall("meta/project/tasks/task")) > 1:
        raise ValueError("export one task or job, in the format 'CVAT for video 1.1'.")
    size = checked_size(Size(*(int(_text(root, f"original_size/{side}")) for side in ("width", "height"))))
    source = root.findtext("meta//source") or root.findtext("meta/task/name") or ""
    start = int(root.findtext("meta//start_frame") or 0)
    every = re.search(r"step=([1-9]\d*)", root.findtext("meta//frame_filter") or "")
    step, tracks = int(every[1]) if every else 1, root.findall("track")
    try:
        numbers = [[int(each.attrib["frame"]) for each in track] for track in tracks]
        # CVAT writes the video's own frame numbers. Numbers that miss the task's frames count those instead.
        if not all(number >= start and (number - start) % step == 0 for each in numbers for number in each):
            numbers = [[start + step * number for number in each] for each in numbers]
        return [
            FrameAnnotation(source, size, [shape], "frame", frame, is_complete=False)
            for track, frames in zip(tracks, numbers, strict=True)
            for frame, shape in _key_frames(track, frames, step, size)
        ]
    except KeyError as name:
        raise ValueError(f"a track or a shape lacks the attribute {name}.") from None


def _key_frames(track: Element, frames: Sequence[int], step: int, size: Size) -> Iterator[tuple[int, Shape]]:
    """Yield the frame number and the shape of each of a track's key frames.

    CVAT exports a shape that is no track as a track, and ends that one step later with a copy of it. That end
    says nothing about the object, which is most likely still in view.
    """
    is_outside = [each.get("outside") == "1" for each in track]
    if is_outside == [False] or (is_outside == [False, True] and frames[1] - frames[0] == step):
        yield frames[0], replace(_shape(track, track[0], size), is_tracked=False)
        return
    for frame, each in zip(frames, track, strict=True):
        if each.get("keyframe") != "0":
            yield frame, _shape(track, each, size)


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
        if min(*margins[0], *margins[1]) < 0:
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
