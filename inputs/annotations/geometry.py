"""Boxes and ellipses as polygons. A polygon is x, y, x, y, ... and a box is left, top, right, bottom."""

import cmath
import math
from collections.abc import Iterable, Sequence

_ELLIPSE_CORNERS = 48


def bounds(polygon: Sequence[float]) -> tuple[float, ...]:
    """Return the upright box around a polygon."""
    if not all(map(math.isfinite, polygon)):
        raise ValueError("it lies far outside the picture.")
    return min(polygon[0::2]), min(polygon[1::2]), max(polygon[0::2]), max(polygon[1::2])


def turned(box: Sequence[float], degrees: float, about: complex | None = None) -> tuple[float, ...]:
    """Return the upright box around one that is turned clockwise about a point, or else about its centre."""
    if not degrees:
        return bounds(box)
    left, top, right, bottom = box
    about = complex(left + right, top + bottom) / 2 if about is None else about
    corners = (complex(x, y) - about for x in (left, right) for y in (top, bottom))
    return bounds(_placed(corners, degrees, about))


def ellipse(centre: complex, across: float, down: float, degrees: float = 0) -> list[float]:
    """Return the polygon of an ellipse with these radii, turned clockwise."""
    angles = (math.tau * n / _ELLIPSE_CORNERS for n in range(_ELLIPSE_CORNERS))
    return _placed((complex(across * math.cos(at), down * math.sin(at)) for at in angles), degrees, centre)


def _placed(offsets: Iterable[complex], degrees: float, origin: complex) -> list[float]:
    rotation = cmath.rect(1, math.radians(degrees))
    corners = (origin + offset * rotation for offset in offsets)
    return [value for corner in corners for value in (corner.real, corner.imag)]
