"""Tells a dataset's training part from its validation and test parts, by their names."""

import re
from collections.abc import Sequence
from pathlib import Path

from surgtwin.inputs.text import plain

_PART = re.compile(r"(?:obj)?(train|training|val|valid|validation|test|testing)(?:seg|data|set|20\d\d)?")


def is_held_out(name: str) -> bool | None:
    """Return whether a name such as `train_seg` or `obj_valid_data` is that of a validation or test part.

    Return None if it is not the name of a part at all.
    """
    match = _PART.fullmatch(plain(name))
    return not match[1].startswith("train") if match else None


def part_of(files: Sequence[Path], root: Path, held_out: bool) -> list[Path]:
    """Return the files in validation and test folders below `root` if `held_out`, and otherwise the rest.

    If all files are of one kind, the dataset has no splits, and all are returned.
    """

    def lies_held_out(file: Path) -> bool:
        inside_out = map(is_held_out, reversed(file.parts[len(root.parts) : -1]))
        return next((answer for answer in inside_out if answer is not None), False)

    return [file for file in files if lies_held_out(file) == held_out] or list(files)
