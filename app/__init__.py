"""Digital twins, phases and explanations from a folder of operation videos."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from surgtwin.results import open, table

__all__ = ["open", "table"]


def __getattr__(name: str) -> Any:
    """Imports xarray on first use, so that the command line and the workers start quickly."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from surgtwin import results

    return getattr(results, name)
