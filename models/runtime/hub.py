"""Finds pretrained models in transformers' format, in a folder or on the Hugging Face hub. No torch."""

import json
import re
from pathlib import Path
from typing import Any

from surgtwin.models import ModelError

CONFIG = "config.json"
NAME = r"\w[\w.-]*/[\w.-]+"

# Weights, configuration and tokenizers. Pickled weights are never fetched or read.
_PATTERNS = ["*.safetensors", "*.json", "*.model", "*.txt"]


class Unreachable(ModelError):
    """Raised when the hub does not serve a model here and now, though it may elsewhere or later."""


def is_name(name: str, root: Path) -> bool:
    """Say whether a name that is no file under `root` is a hub's `owner/model`, and not a mistyped path.

    A path must not be sent to the hub: it could name a patient, or someone else's model.
    """
    path = root / name
    return bool(re.fullmatch(NAME, name)) and not (
        path.suffix in (".pt", ".pth", ".zip") or path.parent.is_dir()
    )


def snapshot(name: str, revision: str) -> Path | None:
    """Return the cache's folder for a revision of a hub model, even if it holds only some of the files."""
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(name, CONFIG, revision=revision)
    return Path(found).parent if isinstance(found, str) else None


def cached(name: str, revision: str | None = None) -> Path | None:
    """Return the cache's folder of a hub model if it is known to be whole. It is named after its revision."""
    from huggingface_hub import get_cached_repo_tree, snapshot_download
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        # The client takes a folder for whole unless it has the hub's list of files to check it against.
        get_cached_repo_tree(name, revision=revision)
        found = snapshot_download(name, revision=revision, allow_patterns=_PATTERNS, local_files_only=True)
        return Path(found)
    except (CachedRepoTreeNotFoundError, OSError, ValueError):
        return None


def download(name: str, revision: str | None = None) -> Path:
    """Download a revision of a hub model, by default the latest, and return its whole folder."""
    from huggingface_hub import model_info, snapshot_download

    try:
        wanted = revision or model_info(name).sha
        # If the hub fails, this returns whatever the cache holds, be it old or half there.
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=_PATTERNS))
    except Exception as error:  # The hub's client raises its own errors and those of its HTTP library.
        raise _explained(name, error) from None
    if folder != cached(name, wanted):
        raise Unreachable(f"{name} could not be downloaded (the hub did not list its files).")
    return folder


def file(name: str, filename: str, by_hand: Path) -> Path:
    """Return one file of a hub model. The user can put it at `by_hand` instead."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    known = try_to_load_from_cache(name, filename)
    try:
        return Path(known if isinstance(known, str) else hf_hub_download(name, filename))
    except Exception as error:  # As in `download`.
        raise ModelError(f"{_explained(name, error)} You can save its {filename} as {by_hand}.") from None


def current_file(name: str, filename: str, revision: str | None = None) -> Path:
    """Download one file of a revision, by default the latest. Without a network, the cache's serves."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError, RevisionNotFoundError

    try:
        return Path(hf_hub_download(name, filename, revision=revision))
    except RemoteEntryNotFoundError:
        raise ModelError(f"{name} is on the hub, but has no {filename}.") from None
    except RevisionNotFoundError:
        raise ModelError(f"{name} has no revision {revision}.") from None
    except Exception as error:  # As in `download`.
        raise _explained(name, error) from None


def loadable_files(folder: Path) -> dict[str, Path]:
    """Return the files in `folder` that a loader might read, by name."""
    return {path.name: path for pattern in _PATTERNS for path in folder.glob(f"[!.]{pattern}")}


def files(folder: Path) -> dict[str, Path]:
    """Return the files that decide what the model in `folder` computes. A checkpoint is one file."""
    if folder.is_file():
        return {"": folder}
    found = loadable_files(folder)
    if CONFIG not in found or not any(name.endswith(".safetensors") for name in found):
        raise ModelError(f"{folder} must hold {CONFIG} and weights as .safetensors.")
    return found


def config(folder: Path, name: str = CONFIG) -> dict[str, Any]:
    """Read one of a model's JSON files."""
    try:
        return json.loads((folder / name).read_bytes())
    except ValueError as error:
        raise ModelError(f"{folder / name} is not valid JSON: {error}.") from None


def _explained(name: str, error: Exception) -> ModelError:
    from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, RepositoryNotFoundError

    answer = error.__cause__ if isinstance(error.__cause__, HfHubHTTPError) else error
    if isinstance(answer, GatedRepoError):
        return ModelError(f"{name} is gated. Accept its terms on its hub page, and run `hf auth login`.")
    if isinstance(answer, RepositoryNotFoundError):
        return ModelError(
            f"The hub has no model {name}. Check the spelling; if the model is private, run `hf auth login`."
        )
    if isinstance(answer, HfHubHTTPError) and answer.response.status_code == 429:
        return Unreachable(f"{name} could not be downloaded: the hub has had too many requests. Try later.")
    cause = str(error).strip().partition("\n")[0].removeprefix("Got: ").rstrip(".")
    return Unreachable(f"{name} could not be downloaded ({cause or type(error).__name__}).")
