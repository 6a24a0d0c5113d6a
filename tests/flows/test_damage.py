"""Damaged recordings and DICOM files on their way through a run."""

import json
import os

import av
import numpy as np
import pytest
from typer.testing import CliRunner

from recorders import PATIENT, break_packet, textured, write_dicom
from support import new_study, number_in, result, steps, work_through, write_video
from surgtwin.cli.status import commands
from surgtwin.flows import launch
from surgtwin.flows.damage import noting_damage
from surgtwin.inputs import InputError
from surgtwin.maintenance.forget import forget
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.registry import load_study
from surgtwin.stages.base.runner import compute
from surgtwin.stages.frames import Sampler
from surgtwin.study import Study


def status(root, *options):
    return CliRunner().invoke(commands, [str(root), *options], catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("name", "has_gap", "notice"),
    [
        ("pacs.dcm", False, ""),
        ("lostpackets.ts", True, "gaps: 0.28 s in all, the first after 6 s"),
        ("lastframe.ts", True, "It stops within a picture."),
        ("clockreset.ts", False, "The recorder's clock starts again at 6 s"),
    ],
)
def test_the_files_that_people_report(data, tmp_path, name, has_gap, notice):
    (new_study(tmp_path, "frames.longest_side = 64") / "videos" / name).symlink_to(
        data / "cases/videos" / name
    )
    work_through(tmp_path, ["frames"])
    frames = result(tmp_path, video := name.partition(".")[0], "frames")
    assert frames["source_frame"].to_numpy().tolist() == list(range(0, 288, 25))
    assert frames["gap_s"].to_numpy().any() == has_gap
    assert notice in steps(tmp_path, ["frames"])[f"{video}: frames"].reason


def test_a_run_goes_on_after_damage_that_only_decoding_shows(tmp_path, monkeypatch):
    def compute_here(study, plan, *_):
        """A stand-in for the Dask cluster, which takes seconds to start."""
        (step,) = plan.pending
        try:
            with noting_damage(study.store, step.job):
                compute(study.store, step.job)
        except InputError as error:
            return {step.id: str(error)}
        step.publish(study.store)
        return {}

    monkeypatch.setattr(launch, "_compute", compute_here)
    path = new_study(tmp_path, "frames.fps = 12.5") / "videos/v.mp4"
    write_video(path, textured(120), options={"g": "10", "bf": "0", "x264-params": "scenecut=0"})
    path.write_bytes(break_packet(path, 95))
    (step,) = launch.run(study := load_study(tmp_path), ["frames"]).steps.values()
    assert (step.state, step.reason[:38]) == ("current", "The recording has gaps: 0.2 s in all, ")
    stored = result(tmp_path, "v", "frames").load()
    numbers = [n for n in range(0, 120, 2) if not 95 <= n < 100]
    assert (
        stored["source_frame"].to_numpy().tolist()
        == list(map(number_in, stored["rgb"].to_numpy()))
        == numbers
    )
    assert stored["gap_s"][numbers.index(100)] == 0.2
    assert not list(study.store.work.glob("drafts/*/*"))

    sampler = Sampler.of(Context(study), "v")
    np.testing.assert_array_equal(sampler.timeline.time_s, stored["time_s"])
    np.testing.assert_array_equal(sampler.pictures(np.array([47, 48])), stored["rgb"][47:49])
    (resumed,) = step.job.stage.blocks({}, 32, {})
    np.testing.assert_array_equal(resumed.values["rgb"], stored["rgb"][32:])
    study.store.evict({step.address})
    np.testing.assert_array_equal(step.open(study.store)["rgb"], stored["rgb"])
    forget(study, "v")
    assert not list((tmp_path / "store/results").iterdir())


def test_no_tag_reaches_the_store_or_the_status_and_large_files_are_listed(tmp_path):
    videos = (root := new_study(tmp_path / "study")) / "videos"
    write_dicom(videos / "case7/DICOM/IM000001", write_video(tmp_path / "v.mp4", 3).read_bytes())
    write_dicom(videos / "case7/DICOM/IM000002", bytes(2), "1.2.840.10008.1.2.4.50")
    write_dicom(videos / "case7/DICOM/IM000003", bytes(2), "1.2.840.10008.1.2.4.50")
    sizes = {"DICOMDIR": 2, "DICOM/IM000002": 6, "DICOM/IM000003": 900, "[b]export.zip": 30, "notes.txt": 0}
    for name, megabytes in sizes.items():
        (videos / "case7" / name).touch()
        os.truncate(videos / "case7" / name, megabytes * 10**6)
    assert work_through(root, ["frames"]) == ["case7: frames"]
    text, as_json = status(root), status(root, "--json")
    assert [(each["file"], each["bytes"]) for each in json.loads(as_json)["passed_over"]] == [
        ("videos/case7/DICOM/IM000003", 900 * 10**6),
        ("videos/case7/[b]export.zip", 30 * 10**6),
    ]
    assert "passed over videos/case7/DICOM/IM000003 (900.0 MB): It is DICOM, but holds no MPEG-2" in text
    assert "passed over videos/case7/[b]export.zip (30.0 MB)" in text
    stored = b"".join(file.read_bytes() for file in (root / "store").rglob("*") if file.is_file())
    assert not any(value in text + as_json or value.encode() in stored for value in PATIENT.values())


@pytest.mark.usefixtures("without_prefect")
def test_a_clip_of_a_dicom_video_has_no_tag_and_none_of_the_damage_between_frames(tmp_path):
    root = new_study(tmp_path / "study", "privacy = {blank_outside = false, blank_overlays = false}")
    path = write_video(
        tmp_path / "v.mp4", textured(30), options={"g": "10", "bf": "0", "x264-params": "scenecut=0"}
    )
    write_dicom(root / "videos/v.dcm", break_packet(path, 15))
    (file,) = Study(root).export("clips").attrs["folder"].glob("*.mp4")
    with av.open(file) as clip:
        numbers = [number_in(frame.to_ndarray(format="rgb24")) for frame in clip.decode(video=0)]
    assert numbers == [*range(15), *range(20, 30)]
    written = b"".join(each.read_bytes() for each in file.parent.iterdir())
    assert not any(value.encode() in written for value in PATIENT.values())
