"""The record inside each result of how it was made and which files it must have.

Zarr reads a missing chunk as zeros without a word, and zeros look like "no instrument". So nothing is
read before its manifest has been checked.
"""

import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from surgtwin.storage_schema import FORMAT_VERSION, check_format
from surgtwin.storage_schema.digests import sha256
from surgtwin.storage_schema.durable import has_fields, read_json, write_json
from surgtwin.storage_schema.keys import ResultRecipe

# The manifest is the attributes of an empty group, because Zarr warns about any other file in a group.
MANIFEST = "manifest/zarr.json"


def write_manifest(result: Path, recipe: ResultRecipe, provenance: dict[str, Any]) -> None:
    """Record a result's recipe and provenance, and the size and SHA-256 of each of its files."""
    files = {
        path.relative_to(result).as_posix(): {"bytes": path.stat().st_size, "sha256": sha256(path)}
        for path in sorted(result.rglob("*"))
        if path.is_file()
    }
    manifest = {
        "format_version": FORMAT_VERSION,
        "recipe": asdict(recipe),
        "provenance": provenance,
        "files": files,
    }
    _write(result, manifest)


def read_manifest(result: Path | str) -> dict[str, Any] | None:
    """Return a result's manifest, or None if it is lost or unreadable. Raise if its format is too new."""
    manifest: Any = read_json(f"{result}/{MANIFEST}").get("attributes")
    if not has_fields(manifest, format_version=int):
        return None
    check_format(result, manifest["format_version"])
    return manifest if has_fields(manifest, recipe=dict, provenance=dict, files=dict) else None


def damage(result: Path | str, manifest: dict[str, Any] | None = None) -> str | None:
    """Return what is wrong with a result's files, judging by their sizes, or None if they are whole."""
    if (manifest := manifest or read_manifest(result)) is None:
        return "its manifest is missing or unreadable"
    folder = os.open(result, os.O_RDONLY)  # A plan looks at a million files. Short paths are quicker.
    try:
        for name, expected in manifest["files"].items():
            if (size := os.stat(name, dir_fd=folder).st_size) != expected["bytes"]:
                return f"{name} has {size} bytes, not {expected['bytes']}"
    except FileNotFoundError as error:
        return f"{error.filename} is missing"
    finally:
        os.close(folder)
    return manifest.get("damage")


def verify(result: Path) -> str | None:
    """Return what is wrong with a result's files, reading every byte, or None if they are whole.

    Damage that only the bytes show is noted in the manifest, so that `damage` reports it too.
    """
    if (problem := damage(result)) or (manifest := read_manifest(result)) is None:
        return problem
    for name, expected in manifest["files"].items():
        if sha256(result / name) != expected["sha256"]:
            problem = f"{name} has other bytes than were written"
            with suppress(OSError):
                _write(result, manifest | {"damage": problem})
            return problem
    return None


def size_of(manifest: dict[str, Any]) -> int:
    """Return the bytes of all the files in a manifest."""
    return sum(file["bytes"] for file in manifest["files"].values())


def _write(result: Path, manifest: dict[str, Any]) -> None:
    write_json(result / MANIFEST, {"zarr_format": 3, "node_type": "group", "attributes": manifest})
