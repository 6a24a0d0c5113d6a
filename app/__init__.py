"""Digital twins, phases and explanations from a folder of operation videos.

`Study` has a method for each command. `open`, `show`, `table`, `segments` and `cases` read the results,
and the two datasets give them to PyTorch. `stage` and `Stage` add a stage of your own.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from surgtwin.datasets import ClipDataset, OperationDataset
    from surgtwin.inputs import InputError, SettingsError
    from surgtwin.models import ModelError
    from surgtwin.results import open, show
    from surgtwin.stages.base.contract import Block, Stage
    from surgtwin.stages.base.function_stage import stage
    from surgtwin.storage_schema import StoreError
    from surgtwin.storage_schema.arrays import Array
    from surgtwin.study import Study
    from surgtwin.tables.frames import table
    from surgtwin.tables.operations import cases, segments

    __version__: str

__all__ = [
    "Array",
    "Block",
    "ClipDataset",
    "InputError",
    "ModelError",
    "OperationDataset",
    "SettingsError",
    "Stage",
    "StoreError",
    "Study",
    "cases",
    "open",
    "segments",
    "show",
    "stage",
    "table",
]

_MODULES = {
    "datasets": ("ClipDataset", "OperationDataset"),
    "inputs": ("InputError", "SettingsError"),
    "models": ("ModelError",),
    "results": ("open", "show"),
    "stages.base.contract": ("Block", "Stage"),
    "stages.base.function_stage": ("stage",),
    "storage_schema": ("StoreError",),
    "storage_schema.arrays": ("Array",),
    "study": ("Study",),
    "tables.frames": ("table",),
    "tables.operations": ("cases", "segments"),
}


def __getattr__(name: str) -> Any:
    """Import each name on first use, so that the command line and the workers start quickly."""
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
