import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import surgtwin
from support import ROOT, result, work_through, write_video
from support import surgtwin as command
from surgtwin.demo.operation import Operation
from surgtwin.demo.phantom import Phantom
from surgtwin.stages.base.registry import STAGES
from surgtwin.storage_schema import StoreError

LAYERS = ("evaluation", "training", "methods", "flows", "inputs", "models", "stages", "storage_schema")


def test_the_demo_tracks_and_recognises_an_operation_that_it_did_not_train_on(demo_run):
    root, output = demo_run
    assert float(re.search(r"Mask IoU against the truth: ([\d.]+)", output)[1]) > 0.8
    assert float(re.search(r"Phase accuracy against the truth: ([\d.]+)%", output)[1]) > 50
    assert ("stand-in" in output) == ("stand_in" in result(root, "unseen", "depth").attrs)
    assert output.endswith(f"{(root / 'report/index.html').as_uri()}\n")


def test_the_disparity_follows_the_phantoms(finished):
    disparity = result(finished, "unseen", "depth")["disparity"][2]
    truth = (
        Phantom(Operation(2, (1, 2)))
        .view(2)
        .disparity[disparity["y"].astype(int)][:, disparity["x"].astype(int)]
    )
    assert np.corrcoef(disparity.to_numpy()[truth > 0], truth[truth > 0])[0, 1] > 0.6


def test_open_gives_a_lazy_tree_that_selects_by_time_and_name(finished):
    tree = surgtwin.open(finished, "unseen")
    assert set(tree.children) == set(STAGES) - {"sightings", "relief", "features"}
    assert tree["masks/mask"].chunks
    hook = tree["masks/mask"].sel(time_s=2, instance="hook")
    np.testing.assert_array_equal(hook, tree.isel(frame=2)["masks/mask"][5])
    np.testing.assert_array_equal(hook, result(finished, "unseen", "masks")["mask"][2, 5])


def test_open_offers_the_nearest_name_and_stays_inside_the_store(finished):
    with pytest.raises(StoreError, match="Did you mean 'unseen'"):
        surgtwin.open(finished, "../videos/unseen")


def test_the_table_has_a_row_per_frame_and_leaves_unknown_what_is_not_computed(copy):
    write_video(copy / "videos/new.mp4", 30)
    work_through(copy, ["frames"])
    table, phase = surgtwin.table(copy).set_index("video"), result(copy, "unseen", "phase")
    assert table.loc["unseen", "phase"].tolist() == phase["phase"][phase["predicted"]].to_numpy().tolist()
    assert table.loc["seen", "present_gallbladder"].tolist() == [True] * 15 + [False] * 6
    assert table.loc["new", "source_frame"].tolist() == [0, 25]
    assert table.loc["new", ["phase", "present_hook"]].isna().all(axis=None)


def test_reading_results_imports_neither_torch_nor_prefect(finished):
    script = "import sys, surgtwin as s; s.open('.', 'seen').load(); s.table('.'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-P", "-c", script], text=True, cwd=finished).split()
    assert "xarray" in modules
    assert not {"torch", "prefect"} & set(modules)


def test_status_shows_each_state_and_groups_the_reasons(tmp_path):
    assert command("init", tmp_path).returncode == 0
    for name in ("a", "[b]"):
        write_video(tmp_path / f"videos/{name}.mp4", 1)
    output = command("status", tmp_path).stdout
    assert re.search(r"\[b\] +missing waiting waiting", output)
    assert "of [b], a: There is no prompts/NAME.csv yet." in output


def test_the_wheel_holds_every_source_file(tmp_path):
    for name in ("app", *LAYERS):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    sources = [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file()]
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=tmp_path, check=True)
    packed = zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist()
    expected = {f"surgtwin/{path.removeprefix('app/')}" for path in sources}
    assert {path for path in packed if ".dist-info/" not in path} == expected
