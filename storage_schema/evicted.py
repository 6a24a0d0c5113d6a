"""Opens frames so that it does not matter whether they have been evicted, or are while they are read."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.keys import Address
from surgtwin.storage_schema.reader import open_result, open_unchecked
from surgtwin.storage_schema.store import Store

Decoder = Callable[[np.ndarray], np.ndarray]
"""Gives the (rows, height, width, 3) pictures of some rising rows, from the recording."""

_ROWS_AT_ONCE = 32
"""Each decoding has to find its place in the recording first."""


def open_frames(store: Store, address: Address, decode: Decoder, *, chunked: bool = False) -> xr.Dataset:
    """Open a result of the frames stage. Pictures that the store lacks are decoded when they are read."""

    def with_decoder(result: xr.Dataset, rows: int) -> xr.Dataset:
        stored = result["rgb"].variable
        for name in result.variables.keys() - {"rgb"}:
            result.variables[name].load()
        lazy = indexing.LazilyIndexedArray(_Pictures(stored, decode))
        result["rgb"] = xr.Variable(stored.dims, lazy, stored.attrs, stored.encoding)
        if not chunked:
            return result
        # Dask would name the array by pickling it, recording and all.
        return result.assign(
            rgb=result["rgb"].variable.chunk({"frame": rows}, name=f"{store.path(address)}-{rows}")
        )

    try:
        return with_decoder(open_result(store.path(address)), 1)
    except (StoreError, FileNotFoundError):
        if not (remains := store.remains(address)):
            raise
    return with_decoder(open_unchecked(remains), _ROWS_AT_ONCE)


class _Pictures(BackendArray):
    def __init__(self, stored: xr.Variable, decode: Decoder) -> None:
        self.shape, self.dtype, self._stored, self._decode = stored.shape, stored.dtype, stored, decode
        self._recent: dict[int, np.ndarray] = {}

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER_1VECTOR, self._read
        )

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        try:
            return self._stored[key].to_numpy()
        except StoreError:
            rows = np.arange(self.shape[0])[key[0]]
            pictures = xr.Variable(self._stored.dims, self._decoded(np.atleast_1d(rows).tolist()))
            return pictures[slice(None) if np.ndim(rows) else 0, *key[1:]].to_numpy()

    def _decoded(self, rows: list[int]) -> np.ndarray:
        """Return these rows' pictures. For a reader that goes frame by frame, the next are decoded too."""
        known = self._recent
        if lacking := sorted(set(rows) - known.keys()):
            goes_on = len(rows) < _ROWS_AT_ONCE and lacking[0] - 1 in known
            following = range(lacking[-1] + 1, self.shape[0])[: 2 * _ROWS_AT_ONCE * goes_on]
            new = dict(zip(wanted := [*lacking, *following], self._decode(np.array(wanted)), strict=True))
            known, self._recent = known | new, new if len(rows) < _ROWS_AT_ONCE else {}
        return np.stack([known[row] for row in rows])
