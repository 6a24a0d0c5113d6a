"""Opens committed results as lazy xarray datasets."""

from pathlib import Path

import xarray as xr

from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.manifest import damage


def open_result(result: Path, *, chunked: bool = False) -> xr.Dataset:
    """With `chunked`, the variables are Dask arrays, so a sum over a whole operation streams."""
    if problem := damage(result):
        raise StoreError(f"{result} is damaged: {problem}. `surgtwin run` computes it again.")
    return xr.open_zarr(result, chunks={} if chunked else None, consolidated=True, zarr_format=3)
