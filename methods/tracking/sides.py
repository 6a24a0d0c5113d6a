"""Instances that look alike, such as the graspers, are told apart by where they enter the picture."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from surgtwin.inputs.labels.rows import ToolLabels
from surgtwin.inputs.text import plain
from surgtwin.methods.imaging.content_box import WHOLE
from surgtwin.methods.tracking.pose import pose_of

_OUTWARDS = {"left": (-1, 0), "top": (0.45, -0.9), "right": (1, 0), "bottom": (0, 1)}
"""The top leans to the right, where the assistant's port is. The surgeon's left hand often enters high."""


def categories(instances: Sequence[str]) -> dict[str, dict[str, str]]:
    """Return each category's instances, each with its side or an empty string.

    `left_grasper` and `top_grasper` make up `grasper`.
    """
    families: dict[str, dict[str, str]] = defaultdict(dict)
    for instance in instances:
        side, _, rest = instance.partition("_")
        has_side = side in _OUTWARDS and rest and rest not in instances
        families[rest if has_side else instance][instance] = side if has_side else ""
    return dict(families)


def category_of(instances: Sequence[str]) -> dict[str, str]:
    """Return the category of each instance, and of each category's own name."""
    return {member: name for name, members in categories(instances).items() for member in (name, *members)}


def categories_in_view(
    tools: ToolLabels, instances: Sequence[str], source_frames: np.ndarray
) -> dict[str, np.ndarray]:
    """Return, for each category that the tool labels name, whether it is in view in those frames."""
    by_plain = {plain(name): category for name, category in category_of(instances).items()}
    in_view: dict[str, np.ndarray] = {}
    for tool, flags in zip(tools.tools, tools.in_view_at(source_frames).T, strict=True):
        if category := by_plain.get(plain(tool)):
            in_view[category] = flags | in_view.get(category, False)
    return in_view


def side_fit(entry: np.ndarray, side: str) -> float:
    """Return how well a `Pose.entry` suits a side, from −1 to 1."""
    return float(entry @ _OUTWARDS[side])


def assign_sides(
    masks: Sequence[np.ndarray], sides: Iterable[str], content: np.ndarray = WHOLE
) -> tuple[str, ...]:
    """Return one of `sides` for each instrument's (height, width) mask, so that together they fit best."""
    from scipy.optimize import linear_sum_assignment

    names = list(sides)
    fit = [[side_fit(pose_of(mask, content).entry, side) for side in names] for mask in masks]
    return tuple(
        names[n] for n in linear_sum_assignment(np.reshape(fit, (len(masks), len(names))), maximize=True)[1]
    )
