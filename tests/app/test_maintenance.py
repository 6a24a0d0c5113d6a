"""`verify`, `gc`, `forget` and `fetch`."""

import json
import os
import shutil
import time

import pytest

import surgtwin as package
from support import (
    add_settings,
    edit,
    new_study,
    result,
    result_path,
    steps,
    surgtwin,
    work_through,
    write_video,
)
from surgtwin.exchange.export_files import export_phases
from surgtwin.inputs import SettingsError
from surgtwin.inputs.settings import ModelSettings
from surgtwin.inputs.study import Experiment
from surgtwin.maintenance.fetch import fetch_all
from surgtwin.maintenance.forget import VideoResults
from surgtwin.maintenance.garbage_collection import collect
from surgtwin.maintenance.verify import verify_store
from surgtwin.models.runtime import hub
from surgtwin.report.site import write_report
from surgtwin.review.session import ReviewSession
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.registry import load_study, sections
from surgtwin.stages.depth import DepthSettings
from surgtwin.storage_schema import StoreError
from surgtwin.training.registry import note_contents


@pytest.fixture
def small(tmp_path):
    root = new_study(tmp_path / "study", "[frames]\nfps = 1")
    for length, name in enumerate("ab", 60):
        write_video(root / f"videos/{name}.mp4", length)
    work_through(root, ["frames"])
    return root


def gc(root, grace_days=0, **options):
    return collect(load_study(root), grace_days, **{"evicts_frames": False, "dry_run": False} | options)


def states(root):
    return {name: step.state for name, step in steps(root).items() if step.state != "current"}


def test_verify_finds_a_flipped_bit_and_the_next_run_mends_it(small):
    shard = result_path(small, "a", "frames") / "rgb/c/0/0/0/0"
    shard.write_bytes(bytes([shard.read_bytes()[0] ^ 1]) + shard.read_bytes()[1:])
    done = surgtwin("verify", small)
    assert (done.returncode, "frames of a is damaged: rgb/c/0/0/0/0 has other" in done.stderr) == (1, True)
    with pytest.raises(StoreError, match="damaged"):
        package.open(small, "a")
    assert work_through(small, ["frames"]) == ["a: frames"]
    assert surgtwin("verify", small).stdout == "All 2 results are whole.\n"


def test_the_grace_period_starts_when_a_result_falls_out_of_use(small):
    old = result_path(small, "a", "frames")
    os.utime(old, (0, time.time() - 400 * 86400))
    edit(small / "surgtwin.toml", "1", "2")
    assert gc(small).unused_bytes == 0  # They are stale, but they are all that there is.
    work_through(small, ["frames"])
    assert (gc(small, 7).in_grace, old.exists()) == (2, True)
    assert gc(small, dry_run=True).unused_bytes > 0
    assert old.exists()
    gc(small)
    assert verify_store(load_study(small).store) == (2, [])


def test_an_absent_video_keeps_all_its_results_even_its_frames(small):
    (small / "videos").rename(small / "unmounted")
    assert surgtwin("run", small).returncode == 0
    assert surgtwin("gc", small, "--grace-days", 0, "--frames").returncode == 0
    assert verify_store(load_study(small).store) == (2, [])
    (small / "store/videos/a.json").write_text("")
    with pytest.raises(StoreError, match=r"videos/a\.json cannot be read"):
        gc(small)


def test_an_absent_video_keeps_its_results_when_a_copy_of_it_turns_up(small):
    (small / "prompts/a.csv").write_text("time_s,instance,x,y\n0,hook,5,5")
    work_through(small, ["prompts"])
    prompts = result_path(small, "a", "prompts")
    (small / "videos/a.mp4").rename(small / "videos/try.mp4")
    work_through(small, ["prompts"])
    gc(small)
    assert (prompts.exists(), set(package.table(small)["video"])) == (True, {"b", "try"})

    write_video(small / "videos/try.mp4", 5)
    work_through(small, ["frames"])
    VideoResults(load_study(small), "try").erase()
    assert verify_store(load_study(small).store) == (1, [])


def test_an_experiment_holds_its_results_for_as_long_as_its_model_exists(small):
    edit(small / "surgtwin.toml", "1", "2")
    work_through(small, ["frames"], experiment=Experiment("tried", None))
    edit(small / "surgtwin.toml", "2", "1")
    (small / "models/tried").mkdir()
    assert gc(small).unused_bytes == 0
    (small / "models/tried").rmdir()
    for path in small.glob("store/results/*/*"):
        os.utime(path, (0, 0))
    assert (gc(small, 7).in_grace, gc(small, 7).in_grace) == (2, 2)
    gc(small)
    assert verify_store(load_study(small).store) == (2, [])


def test_frames_are_evicted_although_later_stages_are_still_to_come(small):
    assert steps(small)["a: embeddings"].state == "missing"
    assert gc(small, evicts_frames=True).frames_bytes > 0
    assert not list(small.glob("store/results/*/frames-*"))


def test_a_plain_run_plans_nothing_that_nothing_reads(small):
    add_settings(small, "[privacy]\nblank_outside = false")
    assert {step.id.stage for step in steps(small).values() if step.job} == {"frames", "redaction"}


@pytest.mark.parametrize(
    "shape", ["[]", "null", '{"frames": 1}', '{"frames": "x"}', pytest.param("[" * 10**5, id="deep")]
)
def test_an_index_of_the_wrong_shape_is_called_damaged_and_written_again(small, shape):
    (small / "store/videos/a.json").write_text(shape)
    with pytest.raises(StoreError, match=r"a\.json is damaged"):
        package.open(small, "a")
    with pytest.warns(match="index is damaged: a"):
        assert set(package.table(small)["video"]) == {"b"}
    assert work_through(small, ["frames"]) == []
    assert package.open(small, "a")["frames"].sizes["frame"] == 3


@pytest.mark.parametrize("shape", ["[]", "1", '{"format_version": "2"}', "{}"])
def test_a_format_file_of_the_wrong_shape_is_named(small, shape):
    (small / "store/format.json").write_text(shape)
    with pytest.raises(StoreError, match=r"format\.json is damaged"):
        steps(small)


@pytest.mark.parametrize("shape", ["[]", '{"attributes": []}', '{"attributes": {"format_version": 1}}'])
def test_a_result_whose_manifest_has_the_wrong_shape_is_computed_again(small, shape):
    (result_path(small, "a", "frames") / "manifest/zarr.json").write_text(shape)
    assert work_through(small, ["frames"]) == ["a: frames"]


def test_a_moved_study_is_current_and_one_of_a_newer_format_is_refused(small):
    moved = small.rename(small.with_name("moved"))
    assert work_through(moved, ["frames"]) == []
    (moved / "store/format.json").write_text('{"format_version": 2}')
    for command in ("status", "run", "gc"):
        assert "has format 2, and this surgtwin reads formats up to 1" in surgtwin(command, moved).stderr
    with pytest.raises(StoreError, match="Upgrade surgtwin"):
        package.open(moved, "a")


def test_evicted_frames_come_back_only_when_something_reads_them(copy):
    before, rows = result(copy, "unseen", "frames"), package.table(copy)
    assert gc(copy, evicts_frames=True).frames_bytes > 10**6
    assert states(copy) == {"seen: frames": "missing", "unseen: frames": "missing"}
    assert work_through(copy) == []
    assert gc(copy).unused_bytes == 0
    assert verify_store(load_study(copy).store)[1] == []
    assert package.table(copy).equals(rows)
    session = ReviewSession(load_study(copy), "unseen")
    assert session.label_map(1).any()
    assert (session.picture(1) == before["rgb"][1]).all()

    shutil.rmtree(result_path(copy, "seen", "scene"))
    assert work_through(copy) == ["seen: scene"]
    assert len(package.open(copy, "seen").children) == 13
    shutil.rmtree(result_path(copy, "unseen", "redaction"))
    assert work_through(copy) == ["unseen: frames", "unseen: redaction"]
    assert result(copy, "unseen", "frames").identical(before)
    assert work_through(copy, ["frames"]) == ["seen: frames"]
    assert states(copy) == {}


def test_forgetting_a_probe_video_leaves_nothing_of_it_and_the_others_twins(copy, tmp_path, without_prefect):
    study = load_study(copy)
    content = Context(study).content("seen")
    write_report(study, (), tmp_path / "elsewhere")
    export_phases(study, "dt-former", ["seen", "unseen"], copy / "export")
    note_contents(scratch := study.store.work / "training/killed", [content])
    (scratch / "frames.npy").touch()
    (copy / "videos/seen.mp4").unlink()

    assert surgtwin("forget", copy, "seen", input="n\n").returncode == 1
    assert "seen" in study.store.videos()
    said = surgtwin("forget", copy, "seen", "--yes").stdout
    assert "Retrain or delete them: dt-former." in said
    assert "untouched: prompts/seen.csv, labels/seen-phase.txt." in said

    files = [
        path
        for top in (copy / "store", copy / "export", copy / "report", tmp_path / "elsewhere")
        for path in top.rglob("*")
    ]
    assert [path for path in files if content in str(path) or path.suffix in (".jpg", ".html", ".npy")] == []
    holding = [path for path in files if path.is_file() and content.encode() in path.read_bytes()]
    assert holding == []
    assert [path.name for path in copy.glob("export/[!.]*")] == ["unseen-phase.txt"]
    assert states(copy) == {"study: concepts": "waiting", "unseen: explanation": "waiting"}
    assert verify_store(study.store)[1] == []


def test_forgetting_takes_earlier_files_and_copies_but_not_a_video_that_once_had_the_name(small):
    (small / "videos/a.mp4").rename(small / "videos/renamed.mp4")
    for length in (70, 71):
        shutil.copy(write_video(small / "videos/a.mp4", length), small / "videos/copy.mp4")
        work_through(small, ["frames"])
    traces = VideoResults(load_study(small), "a")
    traces.erase()
    assert traces.names == ["a", "copy"]
    assert load_study(small).store.videos() == ["b", "renamed"]
    assert verify_store(load_study(small).store) == (2, [])
    with pytest.raises(SettingsError, match="not a known video"):
        VideoResults(load_study(small), "../b")


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    """A stand-in for the hub: folders named after revisions, of which the last is the latest."""

    def release(revision):
        (folder := tmp_path / "hub" / revision).mkdir(parents=True)
        (folder / "config.json").write_text("{}")
        (folder / "model.safetensors").write_text(revision)

    def snapshot(name, revision=None):
        return tmp_path / "hub" / revision if revision else max(tmp_path.glob("hub/*"))

    monkeypatch.setattr(hub, "cached", lambda *_: None)
    monkeypatch.setattr(hub, "download", snapshot)
    return release


def test_a_change_upstream_changes_nothing_until_it_is_asked_for(small, upstream):
    def weights():
        return Context(load_study(small), download=True).weights(DepthSettings())

    upstream("r1")
    first = weights()
    upstream("r2")
    assert (weights(), weights().fetch().name) == (first, "r1")
    list(fetch_all(load_study(small), (), update=True))
    assert (weights().revision, (weights().fetch() / "model.safetensors").read_text()) == ("r2", "r2")


def test_after_fetch_a_moved_study_needs_no_hub(small, upstream, monkeypatch):
    upstream("r1")
    assert len(list(fetch_all(load_study(small), ["timm/extra"], update=False))) == 5
    monkeypatch.delattr(hub, "download")
    shutil.rmtree(small / "store")
    context = Context(load_study(moved := small.rename(small.with_name("moved"))), download=True)
    for section in (kind() for kind in sections() if issubclass(kind, ModelSettings)):
        assert context.weights(section).fetch().parent == moved / "weights"


def test_the_real_hub_model_is_pinned_to_its_commit(finished, sam_folder):
    pins = [json.loads(path.read_text()) for path in finished.glob("store/hub/*.json")]
    (revision,) = (pin["revision"] for pin in pins if "sam2" in pin["name"])
    assert len(revision) == 40
    assert hub.cached("facebook/sam2.1-hiera-tiny", revision) == sam_folder
