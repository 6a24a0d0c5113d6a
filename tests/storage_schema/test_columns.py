import numpy as np
import pytest
import xarray as xr

from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.arrays import TEXT, Array
from surgtwin.storage_schema.columns import Columns
from surgtwin.storage_schema.draft import Draft
from surgtwin.storage_schema.keys import ResultRecipe
from surgtwin.storage_schema.store import Store


@pytest.mark.parametrize("rows", [1, 4096, 9000])
def test_columns_are_what_xarray_reads_across_chunks_and_types(tmp_path, rows):
    numbers = np.random.default_rng(0).normal(size=(rows, 3))
    values = {
        "float64": numbers,
        "int64": numbers.astype(int),
        "bool": numbers > 0,
        "str": numbers.astype(TEXT) + "é",
    }
    arrays = [Array(name, ("frame", "rank"), name, "") for name in values] + [
        Array("time_s", ("frame",), "float64", "")
    ]
    store, recipe = Store(tmp_path), ResultRecipe("trial", 1, "content", {}, {})
    draft = Draft(store, recipe, arrays, {"time_s": np.arange(float(rows))}, "frame")
    draft.append(values, {})
    draft.commit({}, {})
    columns = Columns(path := store.path(recipe.address))
    for name, expected in xr.open_zarr(path).items():
        assert columns[name].tolist() == expected.to_numpy().tolist()
    (path / "bool/c/0/0").unlink()
    with pytest.raises(StoreError, match="damaged"):
        Columns(path)
