"""From a decoded frame to an upright RGB picture, in the colours that a player shows."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import av
import av.filter
import numpy as np
from av.video.reformatter import ColorPrimaries, Colorspace, ColorTrc, Interpolation, VideoReformatter

from surgtwin.inputs.video.source import Size

HDR = {ColorTrc.SMPTE2084: "PQ", ColorTrc.ARIB_STD_B67: "HLG"}

# The same bytes give the same pixels on every processor.
_SCALING = (
    Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.BITEXACT | Interpolation.FULL_CHR_H_INT
)
_UNTAGGED = 2
_STANDARD_DEFINITION = Size(1279, 576)


@dataclass(frozen=True)
class Orientation:
    """Holds what a file's display matrix asks for: any quarter turn or mirroring."""

    transposed: bool = False
    across: int = 1
    down: int = 1

    @classmethod
    def of(cls, frame: av.VideoFrame) -> Self:
        """Read the orientation from a decoded frame's display matrix, if it has one."""
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        transposed = abs(b) > abs(a)
        return cls(transposed, *(-1 if factor < 0 else 1 for factor in ((c, b) if transposed else (a, d))))

    def turned(self, size: Size) -> Size:
        """Return a size with its width and height swapped if the picture is transposed."""
        return Size(*size[::-1]) if self.transposed else size

    def upright(self, rgb: np.ndarray) -> np.ndarray:
        """Return a (height, width, 3) picture turned and mirrored as a player shows it."""
        return (rgb.swapaxes(0, 1) if self.transposed else rgb)[:: self.down, :: self.across]


def to_rgb(frame: av.VideoFrame, size: Size, reformatter: VideoReformatter) -> np.ndarray:
    """Convert a decoded frame to (height, width, 3) uint8 RGB of `size`, not yet turned upright."""
    width, height = _STANDARD_DEFINITION
    # Players take untagged HD for BT.709. FFmpeg alone would take it for BT.601, and shift the reds.
    is_709 = frame.colorspace == _UNTAGGED and (frame.width > width or frame.height > height)
    is_wide = frame.color_primaries == ColorPrimaries.BT2020
    return reformatter.reformat(
        _first_field(frame) if frame.interlaced_frame else frame,
        *size,
        "rgb24",
        interpolation=_SCALING,
        src_colorspace=Colorspace.ITU709 if is_709 else None,
        dst_color_primaries=ColorPrimaries.BT709 if is_wide else None,
    ).to_ndarray()


def _first_field(frame: av.VideoFrame) -> av.VideoFrame:
    """Return the first field of an interlaced frame.

    A deinterlacer would need the next frame, which an online result may not depend on.
    """
    graph = av.filter.Graph()
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base=str(frame.time_base or Fraction(1, 25)),
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    graph.link_nodes(source, graph.add("separatefields"), graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull()
