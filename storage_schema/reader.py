"""Opens committed results as lazy xarray datasets."""

from pathlib import Path
from typing import Any

import xarray as xr

from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.manifest import damage


def open_result(result: Path, *, chunked: bool = False) -> xr.Dataset:
    """With `chunked`, the variables are Dask arrays, so a sum over a whole operation streams."""
    if problem := damage(result):
        raise StoreError(f"{result} is damaged: {problem}. `surgtwin run` computes it again.")
    # With xarray's cache, whatever was once read would stay in memory for as long as the result is open.
    options: dict[str, Any] = {"consolidated": True, "zarr_format": 3, "cache": False}
    return xr.open_dataset(result, engine="zarr", chunks={} if chunked else None, **options)
