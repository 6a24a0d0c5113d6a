"""HeiChole's instrument files: a row for each frame, with its number and a 0 or 1 for each kind."""

import io
import re
import warnings
from pathlib import Path

import numpy as np

from surgtwin.inputs import InputError
from surgtwin.inputs.text import folded, read_text, shown

# The columns after the frame's, by their number, under Cholec80's names where it has the tool.
_TOOLS = {
    21: {
        "Grasper": [0],
        "Clipper": [1],
        "Coagulation": [2],
        "Scissors": [3],
        "Irrigator": [4],
        "SpecimenBag": [5],
        "Stapler": [6],
    },
    31: {
        "Grasper": [0, 1, 2, 3, 4, 10, 14, 15, 16, 17, 18, 19],
        "LigaSure": [5],
        "Hook": [6],
        "Scissors": [7],
        "Clipper": [8, 9],
        "ArgonBeamer": [11],
        "Irrigator": [12],
        "SpecimenBag": [13],
        "Stapler": [20],
    },
}


def is_instrument_file(path: Path) -> bool:
    """Return whether a file is named like HeiChole's of categories, or its detailed one."""
    return bool(re.fullmatch(r".+_annotation_instrument(_detailed)?\.csv", folded(path.name)))


def read_instruments(path: Path) -> tuple[np.ndarray, list[str], np.ndarray]:
    """Return the rising frame numbers, the tools' names, and which are in view as (rows, tools) bool."""
    form = "HeiChole's rows are a frame's number, and then 21 or 31 times 0 or 1."
    try:
        with warnings.catch_warnings(action="ignore"):  # About an empty file.
            rows = np.loadtxt(io.StringIO(re.sub(r'[,;"]', " ", read_text(path))), np.int32, ndmin=2)
    except ValueError as error:
        raise InputError(f"{shown(path)}: {str(error).partition(';')[0].rstrip('.')}. {form}") from None
    if not (tools := _TOOLS.get(rows.shape[1] - 1)) or rows.min() < 0 or rows[:, 1:].max() > 1:
        raise InputError(f"{shown(path)} has other columns or values than it should. {form}")
    frames, first = np.unique(rows[:, 0], return_index=True)
    if len(frames) < len(rows):
        raise InputError(f"{shown(path)} has several rows for one frame.")
    flags = rows[first, 1:]
    return (
        frames.astype(int),
        list(tools),
        np.column_stack([flags[:, each].any(1) for each in tools.values()]),
    )
