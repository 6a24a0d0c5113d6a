import json
import os
import subprocess
import sys
from pathlib import Path

from support import ROOT, result_path
from surgtwin.stages.base.registry import STAGES

SNAPSHOT = Path(__file__).with_name("schema.json")

PLAIN_XARRAY = """
import json, sys
from pathlib import Path
import xarray as xr
store = Path(sys.argv[1])
for path in json.loads((store / "videos/bare.json").read_text()).values():
    consolidated = xr.open_zarr(store / path).load()
    assert consolidated.identical(xr.open_zarr(store / path, consolidated=False).load())
    print(consolidated.attrs["stage"])
assert "surgtwin" not in sys.modules
"""


def codecs(chain):
    return [
        {"shard of": codecs(codec["configuration"]["codecs"])}
        if codec["name"] == "sharding_indexed"
        else codec["name"]
        for codec in chain
    ]


def describe(result):
    group = json.loads((result / "zarr.json").read_text())
    manifest = json.loads((result / "manifest/zarr.json").read_text())["attributes"]
    arrays = {
        name: f"{array['data_type']}({', '.join(array['dimension_names'])}) fill={array['fill_value']!r} "
        f"units={array['attributes'].get('units')} {codecs(array['codecs'])}"
        for name, array in sorted(group["consolidated_metadata"]["metadata"].items())
    }
    return {
        "format_version": manifest["format_version"],
        "attributes": sorted(group["attributes"].keys() - {"stand_in"}),
        "coordinates": group["attributes"]["coordinates"],
        "manifest": sorted(manifest),
        "version": manifest["recipe"]["version"],
        "settings": sorted(manifest["recipe"]["settings"]),
        "inputs": sorted({name.partition("/")[0] for name in manifest["recipe"]["inputs"]}),
        "arrays": arrays,
    }


def test_what_the_code_writes_is_the_committed_schema(clickless):
    """After a deliberate change, run this with UPDATE_SCHEMA=1 and bring docs/format.md up to date."""
    written = {stage: describe(result_path(clickless, "bare", stage)) for stage in STAGES}
    if os.environ.get("UPDATE_SCHEMA"):
        SNAPSHOT.write_text(json.dumps(written, indent=1) + "\n")
    assert written == json.loads(SNAPSHOT.read_text())


def test_the_format_page_has_every_variable_with_its_dimensions_and_type():
    page = (ROOT / "docs/format.md").read_text()
    for stage in STAGES.values():
        for array in stage.arrays:
            assert (
                f"`{array.name}"
                if array.coordinate
                else f"`{array.name}({', '.join(array.dims)})` | {array.dtype}"
            ) in page


def test_plain_xarray_opens_every_result_without_a_warning(clickless):
    command = [sys.executable, "-W", "error", "-c", PLAIN_XARRAY, clickless / "store"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.stderr == ""
    assert sorted(process.stdout.split()) == sorted(STAGES)


def test_the_store_holds_no_links_and_no_absolute_paths(finished):
    paths = list((finished / "store").rglob("*"))
    assert not any(path.is_symlink() for path in paths)
    assert not any(str(finished) in path.read_text() for path in paths if path.suffix == ".json")
