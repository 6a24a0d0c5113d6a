"""Writes that leave the old content or the new, wherever the process or the machine dies."""

import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

PARTIAL = ".partial"


def replace_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        rename(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def rename(source: Path, target: Path) -> None:
    source.replace(target)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def remove(path: Path) -> None:
    """A folder is first renamed, so that a kill cannot leave half of it under its name."""
    if path.is_dir():
        shutil.rmtree(path.replace(path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")))
    else:
        path.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    replace_file(path, (json.dumps(value, indent=1) + "\n").encode())


def read_json(path: Path | str) -> dict[str, Any]:
    """The object in a file that `write_json` wrote; empty if the file is absent or damaged."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return json.loads(file.read())
    except (FileNotFoundError, ValueError):
        return {}
