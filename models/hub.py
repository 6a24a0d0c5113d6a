"""Finds pretrained models in transformers' format, in a folder or on the Hugging Face hub. No torch."""

import json
from pathlib import Path
from typing import Any

from surgtwin.models import ModelError

# Weights, configuration and tokenizers. Pickled weights are never fetched or read.
_PATTERNS = ["*.safetensors", "*.json", "*.model", "*.txt"]


def cached(name: str, revision: str | None = None) -> Path | None:
    """The folder of a hub model that is already on this machine. It is named after its revision."""
    from huggingface_hub import snapshot_download

    try:
        found = snapshot_download(name, revision=revision, allow_patterns=_PATTERNS, local_files_only=True)
        return Path(found)
    except (OSError, ValueError):
        return None


def download(name: str, revision: str | None = None) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=_PATTERNS))
    except Exception as error:  # The hub's client raises its own errors and those of its HTTP library.
        cause = str(error).strip().splitlines()[0].removeprefix("Got: ").rstrip(".")
        raise ModelError(f"{name} could not be downloaded ({cause}).") from None


def file(name: str, filename: str, by_hand: Path) -> Path:
    """One file of a hub model. The user can put it at `by_hand` instead."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    known = try_to_load_from_cache(name, filename)
    try:
        return Path(known if isinstance(known, str) else hf_hub_download(name, filename))
    except Exception:  # As in `download`.
        raise ModelError(f"{filename} of {name} could not be downloaded. Save it as {by_hand}.") from None


def files(folder: Path) -> dict[str, Path]:
    """The files that decide what the model in `folder` computes. A checkpoint is one file."""
    if folder.is_file():
        return {"": folder}
    found = {path.name: path for pattern in _PATTERNS for path in folder.glob(f"[!.]{pattern}")}
    if "config.json" not in found or not any(name.endswith(".safetensors") for name in found):
        raise ModelError(f"{folder} must hold config.json and weights as .safetensors.")
    return found


def config(folder: Path, name: str = "config.json") -> dict[str, Any]:
    try:
        return json.loads((folder / name).read_bytes())
    except ValueError as error:
        raise ModelError(f"{folder / name} is not valid JSON: {error}.") from None
