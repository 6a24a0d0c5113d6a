"""Reads a result's small arrays straight from their chunks, for a table of thousands of videos.

Zarr and xarray take twenty times as long for each. Pictures, which lie in shards, are not read here.
"""

from pathlib import Path

import numcodecs
import numpy as np

from surgtwin.storage_schema.durable import read_json
from surgtwin.storage_schema.reader import require_whole


class Columns:
    """Gives the whole arrays of one result by name. Text comes as an array of objects."""

    def __init__(self, result: Path) -> None:
        require_whole(result)
        group, self._result = read_json(result / "zarr.json"), result
        self.attrs, self._arrays = group["attributes"], group["consolidated_metadata"]["metadata"]

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def __getitem__(self, name: str) -> np.ndarray:
        about = self._arrays[name]
        (rows, *others), (per_chunk, *_) = about["shape"], about["chunk_grid"]["configuration"]["chunk_shape"]
        compressor, chunks = numcodecs.get_codec({"id": about["codecs"][1]["name"]}), []
        for number in range(-(-rows // per_chunk)):
            raw = compressor.decode((self._result / f"{name}/c/{number}{'/0' * len(others)}").read_bytes())
            is_text = about["data_type"] == "string"
            chunks.append(
                numcodecs.VLenUTF8().decode(raw) if is_text else np.frombuffer(raw, about["data_type"])
            )
        return np.concatenate(chunks).reshape(-1, *others)[:rows]
