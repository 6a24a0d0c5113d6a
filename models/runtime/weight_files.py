"""Weights to and from bytes. Nothing in a file is ever run."""

import warnings
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import Tensor
from torch._weights_only_unpickler import get_globals_in_pkl

from surgtwin.models import ModelError

Network = TypeVar("Network", bound=torch.nn.Module)

_ZIP = b"PK\x03\x04"
_LEGACY_PICKLES = 4
"""The legacy container starts with a magic number, a version, facts about the machine, and what was saved."""
_DEEPEST_OPTIONS = 4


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
        inert: list[Any] = [
            (_InertDict if name.lower().endswith("dict") else _Inert, name) for name in _named_in(path)
        ]
        # torch takes what it allows itself, such as its tensors' classes, before what stands in for it here.
        with torch.serialization.safe_globals(inert), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # A damaged pickle raises whatever the call that it garbles raises.
        return None


def _named_in(path: Path) -> list[str]:
    """Return the classes and functions that a checkpoint names, without looking any of them up.

    Files of torch 1.5 and earlier are in the legacy container, and so are those of Lightning on torch 1.6.0.
    """
    with path.open("rb") as file:
        if file.read(len(_ZIP)) == _ZIP:
            return torch.serialization.get_unsafe_globals_in_checkpoint(path)
        file.seek(0)
        return [name for _ in range(_LEGACY_PICKLES) for name in get_globals_in_pkl(file)]


def options_of(saved: object, *entries: str) -> dict[str, Any]:
    """Return the training script's options under the first of `entries`, also from inside a Namespace."""
    options: dict[str, Any] = {}
    for _ in range(_DEEPEST_OPTIONS):
        if not isinstance(fields := saved.state if isinstance(saved, _Inert) else saved, dict):
            break
        options |= fields
        saved = next((fields[entry] for entry in entries if entry in fields), None)
    return options


def tensors_of(saved: object, path: Path, *entries: str) -> dict[str, Tensor]:
    """Return the weights in what `load_checkpoint` gave, without the options and optimisers beside them."""
    if isinstance(saved, dict):
        saved = next((saved[entry] for entry in entries if entry in saved), saved)
    if isinstance(saved, dict) and (tensors := {k: v for k, v in saved.items() if _is_weight(v)}):
        # A few bytes can describe a vast tensor, which would take its memory when it is copied.
        if max(value.numel() for value in tensors.values()) > path.stat().st_size:
            raise ModelError(f"{path.name} is damaged: a weight has more numbers than the file has bytes.")
        return {str(name).removeprefix("module."): value for name, value in tensors.items()}
    raise ModelError(
        f"{path.name} is cut short or is not a plain file of tensors, and loading anything else could "
        'run its code. Ask its author for the weights alone: torch.save({"model": model.state_dict()}, ...).'
    )


def _is_weight(value: object) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided and not value.is_meta
