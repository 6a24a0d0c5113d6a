"""Writes that leave the old content or the new, wherever the process or the machine dies."""

import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

PARTIAL = ".partial"


def replace_file(path: Path, content: bytes) -> None:
    """Write a file atomically and flush it to disk, making its folder if needed."""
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
    """Rename a file or a folder, and flush the new name to disk."""
    source.replace(target)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it exists.

    A folder is first renamed, so that a kill cannot leave half of it under its name.
    """
    if path.is_dir():
        shutil.rmtree(path.replace(path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")))
    else:
        path.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Write a value as JSON, atomically."""
    replace_file(path, (json.dumps(value, indent=1) + "\n").encode())


def read_json(path: Path | str, **fields: type) -> dict[str, Any]:
    """Return the object in a file that `write_json` wrote.

    It is empty if the file is absent or damaged, or lacks one of the `fields` of the given type.
    """
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            found = json.loads(file.read())
    except (FileNotFoundError, NotADirectoryError, ValueError, RecursionError):
        return {}
    return found if has_fields(found, **fields) else {}


def has_fields(value: object, **fields: type) -> bool:
    """Say whether a JSON value is an object with these fields, each of the given type."""
    return isinstance(value, dict) and all(isinstance(value.get(name), kind) for name, kind in fields.items())
