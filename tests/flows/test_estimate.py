import pytest

from support import new_study, result_path, surgtwin, work_through, write_video
from surgtwin.flows.estimate import estimate
from surgtwin.flows.plan import make_plan
from surgtwin.stages.base.registry import load_study


def estimated(root, to=()):
    study = load_study(root)
    return estimate(study, make_plan(study, to))


def test_a_new_study_is_judged_by_its_length_and_its_profile(tmp_path):
    write_video(new_study(tmp_path) / "videos/a.mp4", 100, rate=1)
    (tmp_path / "videos/bad.mp4").write_text("not a video")
    one = estimated(tmp_path, ["depth"])
    assert not one.measured
    assert "To do: about 1 min for one worker" in surgtwin("status", tmp_path).stdout

    write_video(tmp_path / "videos/b.mp4", 200, rate=1)
    assert estimated(tmp_path, ["depth"])[:2] == pytest.approx((3 * one.seconds, 3 * one.bytes), rel=0.01)
    (tmp_path / "surgtwin.toml").write_text("[depth]\nprofile = 'reference'")
    assert estimated(tmp_path, ["depth"]).seconds > 15 * one.seconds


def test_finished_results_predict_the_disk_that_the_next_video_takes(tmp_path):
    write_video(new_study(tmp_path) / "videos/a.mp4", 200, rate=1)
    work_through(tmp_path, ["frames"])
    assert estimated(tmp_path, ["frames"]) is None

    write_video(tmp_path / "videos/b.mp4", 400, rate=1)
    predicted = estimated(tmp_path, ["frames"])
    work_through(tmp_path, ["frames"])
    taken = sum(
        file.stat().st_size for file in result_path(tmp_path, "b", "frames").rglob("*") if file.is_file()
    )
    assert predicted.measured
    assert predicted.bytes == pytest.approx(taken, rel=0.25)
