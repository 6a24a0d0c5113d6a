"""Unpacks training examples into a memory-mapped file, so that memory does not grow with them."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from surgtwin.methods.model_inputs.base import Fields
from surgtwin.storage_schema.durable import PARTIAL, rename


def unpack(frame: Callable[[int], Fields], length: int, file: Path) -> None:
    """Write `frame(row)` for each row to a `.npy` file of records, unless that file exists.

    So each frame is decompressed and shrunk once, though it is read for sixteen clips in every epoch.
    """
    if file.exists():
        return
    record = np.dtype([(name, value.dtype, value.shape) for name, value in frame(0).items()], align=True)
    header = {"descr": np.lib.format.dtype_to_descr(record), "fortran_order": False, "shape": (length,)}
    with (partial := file.with_suffix(PARTIAL)).open("wb") as output:
        np.lib.format.write_array_header_2_0(output, header)
        for row in range(length):
            output.write(np.array(tuple(frame(row).values()), record).tobytes())
        output.flush()
        os.fsync(output.fileno())
    rename(partial, file)
