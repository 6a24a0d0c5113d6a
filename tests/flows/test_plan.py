import os
import shutil

import pytest
import safetensors.torch

import surgtwin
from support import edit, new_study, result_path, steps, work_through, write_video
from surgtwin.flows.plan import make_plan
from surgtwin.models.runtime import hub
from surgtwin.stages.base.registry import load_study
from surgtwin.stages.depth import DepthSettings
from surgtwin.stages.frames import Frames

MASKS = ("masks", "scene", "quality")
PHASE = ("phase", "counterfactual")


def outdated(root):
    return {name: step for name, step in steps(root).items() if step.state != "current"}


def of_both(*stages):
    return {f"{video}: {stage}" for video in ("seen", "unseen") for stage in stages} | {"study: concepts"}


def nudge(weights_file):
    weights = safetensors.torch.load_file(weights_file)
    weights = {name: value + 1e-3 for name, value in weights.items()}
    weights_file.unlink()
    safetensors.torch.save_file(weights, weights_file)


def test_a_copied_study_is_current(copy):
    assert outdated(copy) == {}


@pytest.mark.parametrize(
    ("old", "new", "stale", "first", "reason"),
    [
        (
            '"fast"',
            '"fast"\nprecision = "float32"',
            [*MASKS, *PHASE],
            "seen: masks",
            "Its precision changed from auto to float32.",
        ),
        (
            "# longest_side = 1024",
            "longest_side = 320",
            ["frames", "prompts", *MASKS, "depth", "redaction", "embeddings", "outside", *PHASE],
            "seen: frames",
            "Its longest_side changed from 1024 to 320.",
        ),
        (
            "[embeddings]",
            "[embeddings]\nprecision = 'float32'",
            ["embeddings", "outside"],
            "seen: embeddings",
            "Its precision changed from auto to float32.",
        ),
        (
            "# sequence_step_s = 5",
            "sequence_step_s = 3",
            [],
            "study: concepts",
            "Its sequence_step_s changed from 5.0 to 3.0.",
        ),
    ],
)
def test_a_setting_makes_stale_exactly_what_depends_on_it_and_says_why(copy, old, new, stale, first, reason):
    edit(copy / "surgtwin.toml", old, new)
    found = outdated(copy)
    assert found.keys() == of_both(*stale, "explanation")
    # A model is refused where it would misread the frames, and what follows from it then waits.
    refused = of_both(*PHASE, "explanation") if "longest_side" in new else set()
    assert {name for name, step in found.items() if step.state != "stale"} == refused
    assert found[first].reason == reason


def test_a_prompt_makes_stale_its_own_video_and_the_explanations_if_it_is_a_probe(copy):
    edit(copy / "prompts/unseen.csv", "y2\n", "y2\n1,scissors,point,450,60\n")
    assert {name: step.reason for name, step in outdated(copy).items()} == {
        "unseen: prompts": "Its prompts changed.",
        "unseen: masks": "Its input changed: prompts.",
        "unseen: phase": "Its input changed: masks.",
        "unseen: scene": "Its input changed: masks.",
        "unseen: quality": "Its input changed: masks, scene.",
        "unseen: counterfactual": "Its input changed: masks, phase.",
        "unseen: explanation": "Its input changed: phase, scene.",
    }
    edit(copy / "prompts/seen.csv", "y2\n", "y2\n1,scissors,point,450,60\n")
    assert outdated(copy).keys() == of_both("prompts", *MASKS, *PHASE, "explanation")


def test_what_does_not_affect_the_values_changes_nothing(copy, sam_folder):
    header, *rows = (copy / "prompts/seen.csv").read_text().splitlines()
    (copy / "prompts/seen.csv").write_text("\r\n".join([header, *reversed(rows)]).replace(",", ";"))
    os.utime(copy / "videos/seen.mp4")
    shutil.copytree(sam_folder, copy / "sam")
    edit(copy / "surgtwin.toml", "facebook/sam2.1-hiera-tiny", "sam")
    edit(copy / "surgtwin.toml", "fps = 1 ", "fps = 1.0\nnumbering_fps = 25 ")
    edit(copy / "surgtwin.toml", "# workers", "workers")
    assert outdated(copy) == {}


def test_changed_phase_weights_recompute_the_phases_and_no_twin(copy):
    nudge(weights := next(copy.glob("models/dt-former/*.safetensors")))
    edit(weights.with_name("card.json"), weights.name, weights.rename(weights.with_stem("other")).name)
    assert outdated(copy)["seen: phase"].reason == "Its weights changed."
    assert set(work_through(copy)) == of_both(*PHASE, "explanation")


def test_changed_depth_weights_make_depth_stale_and_the_phase_model_refuses_them(copy, depth_folder):
    edit(copy / "surgtwin.toml", load_study(copy).settings.of(DepthSettings).model, "other")
    nudge(shutil.copytree(depth_folder, copy / "other") / "model.safetensors")
    found = outdated(copy)
    assert found.keys() == of_both("depth", *PHASE, "explanation")
    assert (found["seen: depth"].state, found["seen: depth"].reason) == ("stale", "Its weights changed.")
    assert found["seen: phase"].state == "failed"
    assert "trained with another [depth] model" in found["seen: phase"].reason


def test_another_profile_makes_masks_stale_and_the_phase_model_refuses_them(copy):
    edit(copy / "surgtwin.toml", '"fast"', '"reference"')
    found = outdated(copy)
    assert found.keys() == of_both(*MASKS, *PHASE, "explanation")
    assert found["seen: masks"].reason == "Its profile changed from fast to reference."
    assert "trained with another [masks] profile" in found["seen: phase"].reason


def test_renaming_a_probe_video_computes_nothing(copy):
    before = result_path(copy, "seen", "explanation")
    (copy / "videos/seen.mp4").rename(copy / "videos/renamed.mp4")
    (copy / "prompts/seen.csv").rename(copy / "prompts/renamed.csv")
    assert work_through(copy) == []
    assert outdated(copy) == {}
    assert result_path(copy, "renamed", "explanation") == before
    assert set(surgtwin.table(copy)["video"]) == {"renamed", "unseen"}


def test_a_video_that_is_absent_keeps_its_results_and_a_damaged_index_is_written_again(copy):
    (copy / "videos/unseen.mp4").unlink()
    (copy / "store/videos/seen.json").write_text("")
    assert work_through(copy) == []
    assert [len(surgtwin.open(copy, name).children) for name in ("seen", "unseen")] == [13, 13]


def test_a_model_from_another_study_does_not_take_videos_of_the_same_name_as_its_probe(copy):
    write_video(copy / "videos/seen.mp4", 30)
    edit(copy / "surgtwin.toml", 'train = ["seen"]', "train = []")
    concepts = steps(copy)["study: concepts"]
    assert (concepts.state, "[concepts] probe" in concepts.reason) == ("waiting", True)


def test_a_new_video_invalidates_nothing_and_waits_for_its_prompts(copy):
    write_video(copy / "videos/new.mp4", 30)
    assert {name: step.state for name, step in outdated(copy).items()} == {
        **{f"new: {stage}": "missing" for stage in ("frames", "depth", "redaction", "embeddings", "outside")},
        **{f"new: {stage}": "waiting" for stage in ("prompts", *MASKS, *PHASE, "explanation")},
    }


def test_a_machine_without_the_weights_sees_the_results_as_current(copy, monkeypatch):
    monkeypatch.setattr(hub, "cached", lambda name: None)
    monkeypatch.delattr(hub, "download")
    assert outdated(copy) == {}


@pytest.fixture
def one_video(tmp_path):
    root = new_study(tmp_path, "[frames]\nfps = 1")
    write_video(root / "videos/v.mp4", 60)
    work_through(root, ["frames"])
    return root


def frames(root):
    step = steps(root, ["frames"])["v: frames"]
    return step.state, step.reason


def test_a_setting_that_is_put_back_finds_its_old_result(one_video):
    first = result_path(one_video, "v", "frames")
    edit(one_video / "surgtwin.toml", "1", "2")
    assert work_through(one_video, ["frames"]) == ["v: frames"]
    edit(one_video / "surgtwin.toml", "2", "1")
    assert work_through(one_video, ["frames"]) == []
    assert result_path(one_video, "v", "frames") == first


def test_a_new_recording_a_new_version_and_damage_each_give_their_reason(one_video, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Frames, "version", Frames.version + 1)
        assert frames(one_video) == ("stale", "This release of surgtwin computes the stage differently.")
    (result_path(one_video, "v", "frames") / "rgb/c/0/0/0/0").unlink()
    assert frames(one_video) == ("stale", "The result is damaged: rgb/c/0/0/0/0 is missing.")
    write_video(one_video / "videos/v.mp4", 61)
    assert frames(one_video) == ("stale", "The recording changed.")


def test_a_refused_download_is_tried_once_and_its_message_stays_in_the_status(one_video, monkeypatch):
    asked = []

    def refuse(name, revision=None):
        asked.append(name)
        raise hub.Unreachable(f"{name} could not be downloaded (403).")

    monkeypatch.setattr(hub, "cached", lambda name: None)
    monkeypatch.setattr(hub, "download", refuse)
    write_video(one_video / "videos/w.mp4", 30)
    assert steps(one_video)["v: depth"].state == "missing"
    assert not asked

    assert work_through(one_video, ["depth"]) == ["w: frames"]
    assert len(asked) == 1
    depth = steps(one_video)["v: depth"]
    assert depth.state == "failed"
    assert "hf download depth-anything/Depth-Anything-V2-Small-hf --local-dir" in depth.reason


@pytest.mark.parametrize("name", ["models/typo", "./typo", "/no/such/folder", "typo"])
def test_a_mistyped_folder_is_not_sent_to_the_hub(one_video, monkeypatch, name):
    monkeypatch.delattr(hub, "download")
    (one_video / "surgtwin.toml").write_text(f"[depth]\nmodel = '{name}'")
    (failed,) = make_plan(load_study(one_video), ["depth"], download=True).having("failed")
    assert "neither a folder nor a hub name" in failed.reason


def test_a_large_plan_checks_the_files_on_another_core_and_misses_no_damage(tmp_path, monkeypatch):
    monkeypatch.setattr("surgtwin.flows.plan._MANY_STEPS", 0)
    write_video(new_study(tmp_path) / "videos/v.mp4", 30)
    work_through(tmp_path, ["frames"])
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("surgtwin.flows.plan.damage", None)
        assert steps(tmp_path, ["frames"])["v: frames"].state == "current"
    (result_path(tmp_path, "v", "frames") / "gap_s/c/0").write_bytes(b"cut")
    assert "gap_s/c/0 has 3 bytes" in steps(tmp_path, ["frames"])["v: frames"].reason
