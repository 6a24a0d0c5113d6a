"""Decodes a video's first picture, which tells what its header does not."""

from fractions import Fraction
from itertools import chain
from typing import NamedTuple

import av

from surgtwin.inputs.video.container import Container, coded_size, packets_of


class FirstPicture(NamedTuple):
    """Holds the first picture of a stream, and what is known once it is decoded."""

    frame: av.VideoFrame
    packet: int
    failed: list[int]
    """The packets before it that could not be decoded."""
    demuxer: str
    codec: str
    nominal_fps: float
    field_rate: float
    """Fields in a second if the video is interlaced, and otherwise 0."""
    pixel_shape: Fraction | None
    """The width of a pixel over its height."""


def read_first_picture(file: Container) -> FirstPicture:
    """Return a file's first picture, or raise InputError if it has none."""
    with file.open() as (container, stream):
        coded_size(stream).check(file.path)
        context, failed = stream.codec_context, list[int]()
        for index, packet in chain(packets_of(container, stream), [(-1, None)]):
            try:
                frame = next(iter(context.decode(packet)), None)
            except av.FFmpegError:
                failed += [index] * (packet is not None)
                continue
            if frame is not None and frame.pts is not None:
                return FirstPicture(
                    frame,
                    frame.pts,
                    failed,
                    container.format.name.partition(",")[0],
                    context.name,
                    float(stream.guessed_rate or 25),
                    float(2 * (context.framerate or 0)) if frame.interlaced_frame else 0,
                    stream.sample_aspect_ratio,
                )
    raise file.error("cannot be read as video: it holds no picture that can be decoded")
