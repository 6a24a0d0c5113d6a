"""A result while it is being written: its arrays, its checkpoint and its commit."""

import asyncio
import shutil
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import zarr
from zarr.abc.buffer import Buffer
from zarr.codecs import BloscCodec, ZstdCodec
from zarr.storage import LocalStore

from surgtwin.storage_schema import FORMAT_VERSION
from surgtwin.storage_schema.arrays import Array, Values, check
from surgtwin.storage_schema.durable import PARTIAL, remove, rename, replace_file
from surgtwin.storage_schema.keys import ResultRecipe
from surgtwin.storage_schema.manifest import MANIFEST, write_manifest
from surgtwin.storage_schema.store import Store


class _DurableStore(LocalStore):
    """Replaces each file atomically, so adding rows to a shard cannot lose the rows before them."""

    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread(replace_file, self.root / key, value.to_bytes())


class Draft:
    """Opens the unfinished result of a recipe where it was left. The caller holds the lock on its key.

    `header` has the arrays that are known from the start. The others arrive in blocks along the
    dimension `along`: `position` rows of `length` are safe on disk, and `state` came with the last of them.
    """

    def __init__(
        self, store: Store, recipe: ResultRecipe, arrays: Sequence[Array], header: Values, along: str
    ) -> None:
        self._recipe, self._arrays, self._header, self._along = recipe, arrays, header, along
        address = recipe.address
        self._target = store.path(address)
        self._folder = store.note("drafts", address)
        self._result = self._folder / "result"
        self.checkpoint = self._folder / "checkpoint.safetensors"
        self._streamed = [array for array in arrays if array.name not in header]
        self._sizes = check([array for array in arrays if array.name in header], header, {})
        self._open: dict[str, zarr.Array] = {}
        self.length = self._sizes[along]
        self.position = 0
        self.state: Values = {}
        if not self._resume():
            shutil.rmtree(self._folder, ignore_errors=True)
            self._result.mkdir(parents=True)

    def append(self, values: Values, state: Values) -> None:
        """Write the next block of rows, and then a checkpoint with the `state` to resume from."""
        rows = len(values[self._streamed[0].name])
        sizes = check(self._streamed, values, self._sizes | {self._along: rows})
        stop = self.position + rows
        if stop > self.length:
            raise ValueError(f"Got {stop} rows along {self._along}, but {self.length} are declared.")
        self._sizes = sizes | {self._along: self.length}
        for array in self._streamed:
            if array.name not in self._open:
                self._open[array.name] = self._create(array)
            self._open[array.name][self.position : stop] = values[array.name]
        # The checkpoint comes last. Rows that were written after it are simply written again.
        contiguous = {name: np.asarray(value, order="C") for name, value in state.items()}
        replace_file(self.checkpoint, safetensors.numpy.save(contiguous, {"position": str(stop)}))
        self.position, self.state = stop, state

    def adopt(self, result: Path, checkpoint: Path) -> None:
        """Carry on from a `checkpoint` of another `result`, whose rows up to there are known to be ours."""
        for array in self._streamed:
            for file in filter(Path.is_file, (result / array.name).rglob("*")):
                replace_file(self._result / file.relative_to(result), file.read_bytes())
        replace_file(self.checkpoint, checkpoint.read_bytes())
        self._resume()

    def commit(self, attributes: Mapping[str, Any], provenance: dict[str, Any]) -> None:
        """Write the header and the manifest, and rename the finished result into its place in the store."""
        if self.position != self.length:
            raise ValueError(f"Got {self.position} rows along {self._along}, but {self.length} are declared.")
        # An earlier attempt may have died during a write, or half-way through this method.
        for partial in list(self._result.rglob(f"*{PARTIAL}")):
            partial.unlink()
        shutil.rmtree((self._result / MANIFEST).parent, ignore_errors=True)

        for array in self._arrays:
            if array.name in self._header:
                self._create(array)[:] = self._header[array.name]
        self._write_group(attributes)
        write_manifest(self._result, self._recipe, provenance)

        self._target.parent.mkdir(parents=True, exist_ok=True)
        if self._target.exists():  # Only a damaged result is ever computed again.
            remove(self._target)
        rename(self._result, self._target)
        shutil.rmtree(self._folder)

    def _resume(self) -> bool:
        """Take up the checkpoint, if there is one and the rows before it are all still there."""
        if not self.checkpoint.exists():
            return False
        with safetensors.safe_open(self.checkpoint, "numpy") as checkpoint:
            position = int(checkpoint.metadata()["position"])
        opened = {}
        for array in self._streamed:
            folder = self._result / array.name
            if not (folder / "zarr.json").exists():
                return False
            stored = zarr.open_array(_DurableStore(folder), mode="r+")
            last = (position - 1) // array.rows_per_file(stored.shape)
            first_of_others = (0,) * (stored.ndim - 1)
            files = (stored.metadata.encode_chunk_key((n, *first_of_others)) for n in range(last + 1))
            if not all((folder / file).exists() for file in files):
                return False
            opened[array.name] = stored.with_config({"write_empty_chunks": True})
            self._sizes |= zip(array.dims, stored.shape, strict=True)
        self._open, self.position = opened, position
        self.state = safetensors.numpy.load(self.checkpoint.read_bytes())
        return True

    def _create(self, array: Array) -> zarr.Array:
        shape = tuple(self._sizes[dim] for dim in array.dims)
        per_file = (array.rows_per_file(shape), *shape[1:])
        floating = array.numpy_dtype.kind == "f"
        attributes: dict[str, Any] = {"long_name": array.description}
        if array.units:
            attributes["units"] = array.units
        return zarr.create_array(
            _DurableStore(self._result / array.name),
            shape=shape,
            dtype=str if array.dtype == "str" else array.dtype,
            chunks=(1, *shape[1:]) if array.pictures_per_file else per_file,
            shards=per_file if array.pictures_per_file else None,
            compressors=BloscCodec(cname="zstd", clevel=3, shuffle="shuffle")
            if floating
            else ZstdCodec(level=1),
            fill_value=np.nan if floating else None,
            dimension_names=array.dims,
            attributes=attributes,
            config={"write_empty_chunks": True},  # So that an absent file always means damage.
            overwrite=True,
        )

    def _write_group(self, attributes: Mapping[str, Any]) -> None:
        address = self._recipe.address
        own: dict[str, Any] = {
            "stage": address.stage,
            "key": address.key,
            "format_version": FORMAT_VERSION,
            # xarray's convention for coordinates that are not named after their dimension.
            "coordinates": " ".join(a.name for a in self._arrays if a.coordinate and a.dims != (a.name,)),
        }
        (self._result / "zarr.json").unlink(missing_ok=True)
        store = _DurableStore(self._result)
        zarr.open_group(store, mode="a", zarr_format=3, attributes=own | dict(attributes))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
            zarr.consolidate_metadata(store)
