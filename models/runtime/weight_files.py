"""Weights to and from bytes. Nothing in a file is ever run."""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import Tensor

from surgtwin.models import ModelError

Network = TypeVar("Network", bound=torch.nn.Module)

_USUAL_IN_OLD_FILES = ["argparse.Namespace", "numpy.core.multiarray.scalar", "numpy.dtype"]


def serialised(weights: Mapping[str, Tensor], notes: dict[str, str] | None = None) -> bytes:
    """Return weights as the bytes of a safetensors file, with `notes` as its metadata."""
    on_cpu = {name: value.detach().to("cpu", copy=True).contiguous() for name, value in weights.items()}
    return safetensors.torch.save(on_cpu, notes)


def restore(network: Network, weights: Path) -> Network:
    """Load a trained model's weights into `network`, and return it ready to predict."""
    try:
        network.load_state_dict(safetensors.torch.load_file(weights))
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise ModelError(f"{weights} does not hold the model that its card describes: {error}") from error
    return network.eval()


class _Inert:
    """Stands for a class or a function that a checkpoint names. It keeps its state and runs nothing."""

    state: object = None

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state


class _InertDict:
    """Stands for a kind of dict that a checkpoint names, and that the file goes on to fill."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


def read_checkpoint(path: Path, *entries: str) -> dict[str, Tensor]:
    """Return the tensors of a `torch.save` file: those under the first of `entries` it has, or its own."""
    return tensors_of(load_checkpoint(path), path, *entries)


def load_checkpoint(path: Path) -> object:
    """Return what a `torch.save` file holds, with its objects made inert; None if it is unreadable."""
    try:
        # Only the zip format, of torch 1.6 and later, can be asked what it names.
        is_zip = zipfile.is_zipfile(path)
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else _USUAL_IN_OLD_FILES
        inert: list[Any] = [(_InertDict if name.lower().endswith("dict") else _Inert, name) for name in named]
        with torch.serialization.safe_globals(inert):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, EOFError, IndexError, KeyError, OSError, RuntimeError, ValueError):
        return None


def options_of(saved: object, *entries: str) -> dict[str, Any]:
    """Return the training script's options under the first of `entries`, also from inside a Namespace."""
    fields = saved.state if isinstance(saved, _Inert) else saved
    if not isinstance(fields, dict):
        return {}
    inner = next((fields[entry] for entry in entries if entry in fields), None)
    return fields | options_of(inner, *entries) if inner is not saved else fields


def tensors_of(saved: object, path: Path, *entries: str) -> dict[str, Tensor]:
    """Return the weights in what `load_checkpoint` gave, without the options and optimisers beside them."""
    if isinstance(saved, dict):
        saved = next((saved[entry] for entry in entries if entry in saved), saved)
    if isinstance(saved, dict) and (tensors := {k: v for k, v in saved.items() if isinstance(v, Tensor)}):
        return {str(name).removeprefix("module."): value for name, value in tensors.items()}
    raise ModelError(
        f"{path.name} is cut short or is not a plain file of tensors, and loading anything else could "
        'run its code. Ask its author for the weights alone: torch.save({"model": model.state_dict()}, ...).'
    )
