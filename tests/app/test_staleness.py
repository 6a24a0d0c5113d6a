"""`open` and `table` never pass old results off as those of today's files."""

import warnings

import pytest

import surgtwin
from support import add_settings, edit, new_study, work_through, write_video
from surgtwin.inputs.study import Experiment
from surgtwin.storage_schema import StoreError


@pytest.fixture
def study(tmp_path):
    """Its recordings are links into a share."""
    root = new_study(tmp_path / "study", "frames.fps = 1")
    (tmp_path / "share").mkdir()
    for length, name in enumerate("ab", 60):
        (root / f"videos/{name}.mp4").symlink_to(write_video(tmp_path / f"share/{name}.mp4", length))
        (root / f"prompts/{name}.csv").write_text("time_s,instance,x,y\n0,hook,5,5")
    work_through(root, ["prompts"])
    work_through(root, ["frames"], experiment=Experiment.of("tried"))
    return root


def test_the_rows_of_a_replaced_recording_are_not_given(study):
    write_video(study / "videos/a.mp4", 10)
    for experiment in (None, "tried"):
        with pytest.raises(StoreError, match="a has been replaced"):
            surgtwin.open(study, "a", experiment)
    with pytest.warns(match="recordings have been replaced: a"):
        assert set(surgtwin.table(study)["video"]) == {"b"}


def test_they_stay_away_if_the_new_one_fails_and_the_share_then_goes(study):
    (study / "videos/a.mp4").write_bytes(b"not a video")
    with pytest.raises(Exception, match="cannot be read as video"):
        work_through(study, ["frames"])
    (study.parent / "share").rename(study.parent / "unmounted")
    assert set(surgtwin.table(study)["video"]) == {"b"}
    with pytest.raises(StoreError, match="not a known video"):
        surgtwin.open(study, "a", "tried")


@pytest.mark.parametrize("gone", ["share", "study/videos", "study/surgtwin.toml"])
def test_results_open_without_a_word_where_the_recordings_are_out_of_reach(study, gone):
    (study.parent / gone).rename(study.parent / "unmounted")
    with warnings.catch_warnings(action="error"):
        assert surgtwin.table(study)["stale"].tolist() == [False] * 6
        assert set(surgtwin.open(study, "a").children) == {"frames", "prompts"}


def test_what_a_run_would_compute_again_is_marked_with_its_reason(study):
    (study / "prompts/a.csv").unlink()
    with pytest.warns(match="These results of a are stale: prompts"):
        tree = surgtwin.open(study, "a")
    assert {name: child.attrs.get("stale") for name, child in tree.children.items()} == {
        "frames": None,
        "prompts": "There is no prompts/a.csv yet. Click on the instruments in `surgtwin review STUDY`.",
    }
    edit(study / "surgtwin.toml", "1", "2")
    with pytest.warns(match="fps changed from 1.0 to 2.0"):
        surgtwin.open(study, "b")
    with pytest.warns(match="have stale rows: a, b"):
        assert surgtwin.table(study)["stale"].all()


def test_a_slip_in_the_settings_does_not_shut_the_results_away(study):
    edit(study / "surgtwin.toml", "fps", "fsp")
    with pytest.warns(match="Did you mean 'fps'"):
        assert surgtwin.open(study, "a")["frames"].sizes["frame"] == 3


def test_results_are_stale_once_the_settings_name_a_model_that_is_not_downloaded(released):
    add_settings(released, '[embeddings]\nmodel = "nobody/not-downloaded"')
    with pytest.warns(match="stale"):
        assert "not downloaded" in surgtwin.open(released, "first")["embeddings"].attrs["stale"]
