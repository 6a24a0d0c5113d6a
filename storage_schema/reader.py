"""Opens committed results as lazy xarray datasets."""

import os
import sys
from pathlib import Path
from threading import Lock
from typing import Any

import xarray as xr
from zarr.abc.buffer import Buffer
from zarr.storage import LocalStore

from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.manifest import damage


class _StrictStore(LocalStore):
    """Raises for a chunk that has gone missing since its result was opened. Zarr would read it as zeros."""

    async def get(self, key: str, *arguments: Any, **options: Any) -> Buffer | None:
        return self._checked(key, await super().get(key, *arguments, **options))

    def get_sync(self, key: str, **options: Any) -> Buffer | None:
        return self._checked(key, super().get_sync(key, **options))

    def _checked(self, key: str, content: Buffer | None) -> Buffer | None:
        if content is None and "/c/" in key:
            raise StoreError(f"{self.root / key} has been removed since its result was opened.")
        return content


def require_whole(result: Path) -> None:
    """Raise if a file of a result is missing or cut."""
    if problem := damage(result):
        raise StoreError(f"{result} is damaged: {problem}. `surgtwin run` computes it again.")


def open_result(result: Path, *, chunked: bool = False) -> xr.Dataset:
    """Open a result. With `chunked`, the variables are Dask arrays, so a sum over an operation streams."""
    require_whole(result)
    return open_unchecked(result, chunked=chunked)


def open_unchecked(result: Path, *, chunked: bool = False) -> xr.Dataset:
    """Open a result that may lack files. Reading one of those raises."""
    # With xarray's cache, whatever was once read would stay in memory for as long as the result is open.
    options: dict[str, Any] = {"consolidated": True, "zarr_format": 3, "cache": False}
    files: Any = _StrictStore(result, read_only=True)
    return xr.open_dataset(files, engine="zarr", chunks={} if chunked else None, **options)


def _forget_dask_threads() -> None:
    """Make Dask start new threads in a forked process, such as a DataLoader's worker.

    Its pools are inherited but their threads are not, so a read would wait on them for ever.
    """
    if threaded := sys.modules.get("dask.threaded"):
        vars(threaded).update(default_pool=None, pools_lock=Lock())
        threaded.pools.clear()


os.register_at_fork(after_in_child=_forget_dask_threads)
