"""A mask in COCO's run-length form, as prompt files and annotation tools hold it."""

import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pycocotools import mask as coco

from surgtwin.inputs.limits import MOST_PIXELS
from surgtwin.inputs.video.source import Size

_LONGEST_OUTLINE = 2_000_000
"""In pixels. pycocotools takes some 60 bytes for each."""


@dataclass(frozen=True, order=True)
class RunLength:
    """Holds a binary mask as COCO's compressed run-length text.

    The methods that make one from a user's data raise ValueError with a sentence for the user.
    """

    size: Size
    counts: str

    def __str__(self) -> str:
        return f"{self.size.width}x{self.size.height}:{self.counts}"

    def __or__(self, other: Self) -> Self:
        return self._from(coco.merge([self.as_coco(), other.as_coco()]))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a mask from `WIDTHxHEIGHT:COUNTS`, as `str` writes it."""
        if not (match := re.fullmatch(r"(\d+)x(\d+):(.+)", text)):
            raise ValueError("a mask is WIDTHxHEIGHT: and COCO's run-length text.")
        return cls.of_counts(Size(int(match[1]), int(match[2])), match[3])

    @classmethod
    def of(cls, pixels: np.ndarray) -> Self:
        """Encode a (height, width) bool mask."""
        return cls._from(coco.encode(np.asfortranarray(pixels, np.uint8)))

    @classmethod
    def of_piece(cls, size: Size, piece: np.ndarray, left: int, top: int) -> Self:
        """Make a mask from a (height, width) bool piece of it. What lies outside the picture is cut off."""
        pixels = np.zeros(checked_size(size)[::-1], np.uint8, "F")
        inside = piece[max(0, -top) : max(0, size.height - top), max(0, -left) : max(0, size.width - left)]
        pixels[max(0, top) :, max(0, left) :][: inside.shape[0], : inside.shape[1]] = inside
        return cls.of(pixels)

    @classmethod
    def of_counts(cls, size: Size, counts: str | Sequence[int]) -> Self:
        """Make a mask from COCO's run lengths, whether they are compressed to text or not."""
        runs = _runs(counts) if isinstance(counts, str) else list(counts)
        if not runs or min(runs) < 0 or sum(runs) != math.prod(checked_size(size)):
            raise ValueError(f"the mask's runs do not add up to {size.width}×{size.height} pixels.")
        plain: Any = {"size": list(size[::-1]), "counts": runs}
        return cls._from(coco.frPyObjects(plain, size.height, size.width))

    @classmethod
    def of_polygons(cls, size: Size, polygons: Sequence[Sequence[float]]) -> Self:
        """Make the mask that some polygons cover together. Each is x, y, x, y, ... in pixels."""
        reach = 2 * max(checked_size(size))
        if any(len(each) < 6 or len(each) % 2 or not np.abs(each).max() <= reach for each in polygons):
            raise ValueError("a polygon needs three corners or more, near the picture.")
        edges = (np.diff(np.reshape([*each, *each[:2]], (-1, 2)), axis=0) for each in polygons)
        if sum(np.abs(each).sum() for each in edges) > _LONGEST_OUTLINE:
            raise ValueError(f"its outline is longer than the limit of {_LONGEST_OUTLINE:,} pixels.")
        outlines: Any = [list(each) for each in polygons]
        return cls._from(coco.merge(coco.frPyObjects(outlines, size.height, size.width)))

    @classmethod
    def _from(cls, encoded: Any) -> Self:
        return cls(Size(*encoded["size"][::-1]), encoded["counts"].decode())

    def as_coco(self) -> Any:
        """Return the mask as the dictionary that COCO files and pycocotools use."""
        return {"size": list(self.size[::-1]), "counts": self.counts}

    def pixels(self) -> np.ndarray:
        """Return the mask as (height, width) bool."""
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return coco.decode(self.as_coco()) > 0

    @property
    def area(self) -> int:
        """Return the number of pixels in the mask."""
        return int(coco.area(self.as_coco()))

    @property
    def box(self) -> list[float]:
        """Return the bounding box as left, top, width and height, in pixels."""
        return coco.toBbox(self.as_coco()).tolist()


def checked_size(size: Size) -> Size:
    """Return `size`, or raise ValueError if no picture could have it."""
    if min(size) < 1 or math.prod(size) > MOST_PIXELS:
        raise ValueError(f"{size.width}×{size.height} is not the size of a picture.")
    return size


def picture_size(width: Any, height: Any) -> Size:
    """Return the size that a file gives for a picture, as numbers or as text, or raise ValueError."""
    try:
        size = Size(int(float(width)), int(float(height)))
    except (TypeError, ValueError, OverflowError):
        raise ValueError("the picture has no size.") from None
    return checked_size(size)


def _runs(text: str) -> list[int]:
    """Decode COCO's compressed text to run lengths, so that they can be checked.

    pycocotools trusts the text, and would give stray memory for a mask that was cut short. A number is five
    bits to a character, low bits first. From the fourth on, it adds to the run two back.
    """
    numbers = re.findall(r"[P-o]{0,6}[0-O]", text)
    runs: list[int] = []
    for number in numbers if "".join(numbers) == text else ():
        value = sum((ord(char) - 48 & 31) << 5 * place for place, char in enumerate(number))
        value -= (ord(number[-1]) - 48 >= 16) << 5 * len(number)
        runs.append(value + (runs[-2] if len(runs) > 2 else 0))
    return runs
