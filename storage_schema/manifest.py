"""The record inside each result of how it was made and which files it must have.

Zarr reads a missing chunk as zeros without a word, and zeros look like "no instrument". So nothing is
read before its manifest has been checked.
"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from surgtwin.storage_schema import FORMAT_VERSION, StoreError
from surgtwin.storage_schema.digests import sha256
from surgtwin.storage_schema.durable import read_json, write_json
from surgtwin.storage_schema.keys import Recipe

# The manifest is the attributes of an empty group, because Zarr warns about any other file in a group.
MANIFEST = "manifest/zarr.json"


def write_manifest(result: Path, recipe: Recipe, provenance: dict[str, Any]) -> None:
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
    write_json(result / MANIFEST, {"zarr_format": 3, "node_type": "group", "attributes": manifest})


def read_manifest(result: Path) -> dict[str, Any] | None:
    """The manifest, or None if it is lost or unreadable."""
    try:
        manifest = read_json(result / MANIFEST)["attributes"]
    except KeyError:
        return None
    if manifest["format_version"] > FORMAT_VERSION:
        raise StoreError(
            f"{result} has format {manifest['format_version']}, and this surgtwin reads formats up to "
            f"{FORMAT_VERSION}. Upgrade surgtwin."
        )
    return manifest


def damage(result: Path) -> str | None:
    """What is wrong with a result's files, judging by their sizes; None if they are whole."""
    manifest = read_manifest(result)
    if manifest is None:
        return "its manifest is missing or unreadable"
    for name, expected in manifest["files"].items():
        try:
            size = (result / name).stat().st_size
        except FileNotFoundError:
            return f"{name} is missing"
        if size != expected["bytes"]:
            return f"{name} has {size} bytes, not {expected['bytes']}"
    return None
