"""Frames are a cache: they stay within `[frames] keep_gb`, and whoever reads evicted ones gets them."""

import pickle
import shutil

import numpy as np
import pytest
import xarray as xr

import surgtwin
from support import edit, new_study, number_in, result, steps, work_through, write_video
from support import surgtwin as command
from surgtwin.flows import launch
from surgtwin.flows.frame_cache import FrameCache
from surgtwin.flows.results import ResultSet
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.video.file import VideoFile
from surgtwin.maintenance.forget import VideoResults
from surgtwin.maintenance.verify import verify_store
from surgtwin.stages.base.registry import load_study
from surgtwin.stages.base.runner import compute

FRAMES = 100


@pytest.fixture
def root(tmp_path):
    root = new_study(tmp_path / "study", "[frames]\nfps = 25\nkeep_gb = 100\n[split]\ntrain = ['a']")
    for length, name in enumerate("abc", FRAMES):
        write_video(root / f"videos/{name}.mp4", length)
    return root


def kept(root):
    return [
        video
        for video in "abc"
        if getattr(steps(root, ["frames"]).get(f"{video}: frames"), "computed", False)
    ]


def shrink(root, videos):
    """To a little more than the frames of so many videos take."""
    one = (
        sum(file.stat().st_size for file in root.glob("store/results/*/frames-*/**/*") if file.is_file()) / 3
    )
    edit(root / "surgtwin.toml", "keep_gb = 100", f"keep_gb = {(videos + 0.4) * one / 1e9:.12f}")
    FrameCache(load_study(root)).trim()


@pytest.fixture
def twinned(root):
    work_through(root, ["redaction"])
    return root


def test_a_small_study_keeps_its_frames_and_a_large_one_drops_the_oldest_unlabelled(twinned):
    launch.run(load_study(twinned), ["redaction"])
    assert kept(twinned) == ["a", "b", "c"]
    shrink(twinned, 2)
    assert kept(twinned) == ["a", "c"]
    assert work_through(twinned, ["redaction"]) == []
    assert verify_store(load_study(twinned).store) == (5, [])


def test_a_run_evicts_as_it_goes_but_not_what_it_has_yet_to_read(root):
    edit(root / "surgtwin.toml", "keep_gb = 100", "keep_gb = 0")
    run = command("run", root, "--to", "redaction")
    assert run.returncode == 0, run.stderr
    assert kept(root) == []
    evicted = sorted(path.parent.stat().st_mtime_ns for path in root.glob("store/work/evicted/*/*"))
    read = sorted(path.stat().st_mtime_ns for path in root.glob("store/results/*/redaction-*"))
    assert read[0] <= evicted[0] <= read[1] <= evicted[1] <= read[2] <= evicted[2]
    assert not list(root.glob("store/work/evicted/*/*/rgb/c"))
    assert "done" not in command("run", root, "--to", "redaction").stderr


def test_evicted_frames_open_with_the_same_values_however_they_are_indexed(twinned):
    before = surgtwin.open(twinned, "b").load()
    shrink(twinned, 0)
    case = surgtwin.open(twinned, "b")
    assert kept(twinned) == []
    xr.testing.assert_identical(case.copy().load(), before)
    rgb = ResultSet.compute(load_study(twinned), ["frames"], ["b"]).open("b")["frames"]["rgb"]
    for rows in (7, -1, slice(None, None, -9), [50, 3, 3], slice(5, 5)):
        for each in (rgb, case["frames/rgb"]):
            np.testing.assert_equal(
                each[rows, 2:9, [0, 40]].to_numpy(), before["frames/rgb"][rows, 2:9, [0, 40]].to_numpy()
            )
    assert number_in(np.asarray(surgtwin.show(pickle.loads(pickle.dumps(case)), time_s=2))) == 50
    item = surgtwin.ClipDataset(twinned, "b", reads="frames", frames=1, side=96)[77]
    assert number_in(item["rgb"][0].permute(1, 2, 0).numpy()) == 77
    assert kept(twinned) == []


def test_reading_frame_by_frame_does_not_open_the_recording_for_each(twinned, monkeypatch):
    shrink(twinned, 0)
    calls, pictures = [], VideoFile.pictures
    monkeypatch.setattr(
        VideoFile, "pictures", lambda *given, **more: calls.append(1) or pictures(*given, **more)
    )
    rgb = steps(twinned, ["frames"])["a: frames"].open(load_study(twinned).store)["rgb"]
    assert [number_in(rgb[row].to_numpy()) for row in range(FRAMES)] == list(range(FRAMES))
    assert len(calls) == 3


def test_frames_may_be_evicted_under_a_reader_and_under_another_runs_job(twinned):
    case, step, expected = (
        surgtwin.open(twinned, "b"),
        steps(twinned, ["redaction"])["b: redaction"],
        result(twinned, "b", "redaction"),
    )
    shrink(twinned, 0)
    assert number_in(case["frames/rgb"][60].to_numpy()) == 60
    shutil.rmtree((store := load_study(twinned).store).path(step.address))
    compute(store, step.job)
    xr.testing.assert_identical(result(twinned, "b", "redaction"), expected)


def test_frames_that_no_recording_could_give_back_are_never_evicted(twinned):
    (twinned / "videos/b.mp4").unlink()
    write_video(twinned / "videos/c.mp4", 3)
    edit(twinned / "surgtwin.toml", "keep_gb = 100", "keep_gb = 0")
    launch.run(load_study(twinned), ["redaction"], ["a"])
    assert len(list(twinned.glob("store/results/*/frames-*"))) == 2
    assert number_in(surgtwin.open(twinned, "b")["frames/rgb"][9].to_numpy()) == 9


def test_the_pictures_of_another_recording_or_another_rate_are_never_passed_off_as_the_evicted(twinned):
    shrink(twinned, 0)
    case = surgtwin.open(twinned, "b")
    write_video(twinned / "videos/b.mp4", FRAMES + 9)
    with pytest.raises(InputError, match="changed"):
        case["frames/rgb"][0].load()
    edit(twinned / "surgtwin.toml", "fps = 25", "fps = 5")
    with pytest.warns(match="stale"):
        assert "frames" not in surgtwin.open(twinned, "a").children


def test_frames_that_an_earlier_release_evicted_are_decoded_into_the_store_again(twinned, without_prefect):
    shrink(twinned, 0)
    for note in twinned.glob("store/work/evicted/*/*"):
        shutil.rmtree(note)
        note.touch()
    assert work_through(twinned, ["redaction"]) == []
    assert "frames" in ResultSet.compute(load_study(twinned), ["frames"], ["b"]).open("b")
    assert kept(twinned) == ["b"]


def test_forgetting_a_video_takes_what_remains_of_its_frames(twinned):
    shrink(twinned, 0)
    VideoResults(load_study(twinned), "b").erase()
    assert len(list(twinned.glob("store/work/evicted/*/*"))) == 2


@pytest.mark.parametrize(("typed", "is_valid"), [("inf", True), ("0.5", True), ("-1", False), ("nan", False)])
def test_the_limit_is_a_size_or_infinite(root, typed, is_valid):
    edit(root / "surgtwin.toml", "keep_gb = 100", f"keep_gb = {typed}")
    if is_valid:
        assert load_study(root).settings.frames.keep_gb == float(typed)
    else:
        with pytest.raises(SettingsError, match="keep_gb"):
            load_study(root)
