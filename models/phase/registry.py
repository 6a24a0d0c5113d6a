"""Finds the architecture that a card names, among the files of this folder."""

import pkgutil
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from surgtwin.inputs.text import first_problem, unknown
from surgtwin.models import ModelError
from surgtwin.models.phase.network import Architecture


def architecture_of(record: Mapping[str, Any], code: tuple[Path, str] | None = None) -> Architecture:
    """Return the architecture that a card records. `code` is the file and the class of a user's module."""
    if (network := str(record.get("network"))) not in (known := _architectures()):
        raise ModelError(f"{unknown('network', network, known)} A later surgtwin may have trained it.")
    try:
        return TypeAdapter(known[network]).validate_python({**record, "code": code})
    except ValidationError as error:
        raise ModelError(f"The card of this {network} has a wrong size: {first_problem(error)}.") from None


@cache
def _architectures() -> dict[str, type[Architecture]]:
    files = pkgutil.iter_modules([str(Path(__file__).parent)], f"{__package__}.")
    defined = (each for file in files for each in vars(import_module(file.name)).values())
    kinds = (each for each in defined if isinstance(each, type) and issubclass(each, Architecture))
    return {kind.network: kind for kind in kinds if hasattr(kind, "network")}
