"""CVAT for video 1.1, which has tracks, and CVAT for images 1.1, which has each picture's shapes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from xml.etree.ElementTree import Element

from surgtwin.inputs.annotations.frame_annotation import FrameAnnotation, Shape, objects_among
from surgtwin.inputs.annotations.geometry import ellipse, turned
from surgtwin.inputs.annotations.run_length import RunLength, picture_size
from surgtwin.inputs.annotations.skipped import Geometry, not_understood, read_shape, unusable
from surgtwin.inputs.video.source import Size


def read_cvat(root: Element) -> list[FrameAnnotation]:
    """Return the annotations of a CVAT export: of each picture, or of each key frame of each track."""
    tracks, is_of_video = root.findall("track"), root.find("meta//original_size") is not None
    # In a project's export, the frames are numbered on from one video to the next.
    if is_of_video and len(root.findall("meta/project/tasks/task")) > 1:
        raise ValueError("it is a project of several tasks. Export one task or job for each video.")
    if tracks and not is_of_video:
        raise ValueError("it gives no video's size. Export a task of pictures as 'CVAT for images 1.1'.")
    video = root.findtext("meta//source") or root.findtext("meta//task/name") or ""
    if tracks:
        return list(_of_tracks(root, tracks, video))
    pictures = (_of_picture(image, video if is_of_video else None) for image in root.findall("image"))
    return [picture for picture in pictures if picture.shapes]  # It also lists those that nobody looked at.


def _of_picture(image: Element, video: str | None) -> FrameAnnotation:
    """Return a picture's annotation. Its source is its path in images/, after its video's name if any."""
    name = "/".join(filter(None, (image.get("subset"), image.get("name"))))
    try:
        size = picture_size(image.get("width"), image.get("height"))
        shapes = objects_among(
            read_shape(each.get("label"), each.get("group_id", n), size, partial(_geometry, each, size))
            for n, each in enumerate(image)
            if each.tag != "tag"  # A tag is a word about the whole picture, such as its phase.
        )
        if video is None:
            return FrameAnnotation(name, size, shapes)
        source = str(PurePosixPath(PurePosixPath(video).stem, name).with_suffix(".png"))
        return FrameAnnotation(source, size, shapes, "frame", _whole_number(image, "id"))
    except ValueError as problem:
        return unusable(name, problem)


def _of_tracks(root: Element, tracks: Sequence[Element], video: str) -> Iterator[FrameAnnotation]:
    """Yield an annotation for each key frame. Between them CVAT draws straight lines; SAM 2 does better."""
    size = picture_size(*(root.findtext(f"meta//original_size/{side}") for side in ("width", "height")))
    start = int(root.findtext("meta//start_frame") or 0)
    every = re.search(r"step=([1-9]\d*)", root.findtext("meta//frame_filter") or "")
    step = int(every[1]) if every else 1
    numbered: dict[Element, dict[Element, int]] = {track: {} for track in tracks}
    for track in tracks:
        for each in (each for each in track if each.tag != "attribute"):
            try:
                numbered[track][each] = _whole_number(each, "frame")
            except ValueError as problem:
                yield unusable(f"track {track.get('id')}", problem)
    # CVAT writes the video's own frame numbers. Numbers that miss the task's frames count those instead.
    numbers = (number for frames in numbered.values() for number in frames.values())
    counts_task = any(number < start or (number - start) % step for number in numbers)
    for identity, (track, frames) in enumerate(numbered.items()):
        in_video = {each: start + step * n for each, n in frames.items()} if counts_task else frames
        for frame, shape in _key_frames(track.get("label", ""), (video, identity), in_video, step, size):
            yield FrameAnnotation(video, size, [shape], "frame", frame, is_complete=False)


def _key_frames(
    label: str, identity: object, frames: dict[Element, int], step: int, size: Size
) -> Iterator[tuple[int, Shape]]:
    """Yield the frame number and the shape of each of a track's key frames.

    CVAT exports a shape that is no track as a track, and ends that one step later with a copy of it. That end
    says nothing about the object, which is most likely still in view.
    """
    is_outside, numbers = [each.get("outside") == "1" for each in frames], list(frames.values())
    is_lone = is_outside == [False] or (is_outside == [False, True] and numbers[1] - numbers[0] == step)
    for (each, frame), has_left in zip(frames.items(), is_outside, strict=True):
        if is_lone:
            shape = read_shape(label, identity, size, partial(_geometry, each, size))
            yield frame, replace(shape, is_tracked=False)
            return
        if each.get("keyframe") != "0":
            geometry = partial(_geometry, each, size)
            yield frame, Shape(label, identity) if has_left else read_shape(label, identity, size, geometry)


def _geometry(shape: Element, size: Size) -> Geometry:
    match shape.tag:
        case "box":
            box = _numbers(shape, "xtl", "ytl", "xbr", "ybr")
            return {"box": turned(box, _rotation(shape))}
        case "ellipse":
            x, y, across, down = _numbers(shape, "cx", "cy", "rx", "ry")
            outline = ellipse(complex(x, y), across, down, _rotation(shape))
            return {"mask": RunLength.of_polygons(size, [outline])}
        case "polygon":
            return {"mask": RunLength.of_polygons(size, [_list(shape, "points")])}
        case "points":
            if len(values := _list(shape, "points")) % 2:
                raise ValueError("one of its points has no y.")
            return {"points": tuple(zip(values[0::2], values[1::2], strict=True))}
        case "mask":
            left, top, width, height = map(int, _numbers(shape, "left", "top", "width", "height"))
            if width * height > 2 * size.width * size.height:
                raise ValueError("its mask is far larger than the picture.")
            # Its runs go along the rows of its own box, and COCO's go down the columns.
            piece = RunLength.of_counts(Size(height, width), list(map(int, _list(shape, "rle"))))
            return {"mask": RunLength.of_piece(size, piece.pixels().T, left, top)}
    raise not_understood(shape.tag)


def _rotation(shape: Element) -> float:
    return _numbers(shape, "rotation")[0] if "rotation" in shape.attrib else 0


def _numbers(element: Element, *names: str) -> list[float]:
    return [_number(element.get(name, ""), name) for name in names]


def _list(element: Element, name: str) -> list[float]:
    return [_number(value, name) for value in re.split("[,;]", element.get(name, ""))]


def _number(text: str, name: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"its attribute {name} is missing, or is not a number.") from None


def _whole_number(element: Element, name: str) -> int:
    if not re.fullmatch(r"\d{1,15}", text := element.get(name, "").strip()):
        raise ValueError(f"its attribute {name} is missing, or lies outside any recording.")
    return int(text)
