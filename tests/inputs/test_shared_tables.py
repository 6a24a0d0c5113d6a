"""One table for all cases, and what `status` says of a study's label files."""

import json
import shutil

import numpy as np
import openpyxl
import pytest

from support import new_study, surgtwin, work_through, write_video
from surgtwin.evaluation.label_remarks import label_remarks
from surgtwin.inputs import InputError, phase_files
from surgtwin.inputs.labels.reader import phases_of
from surgtwin.inputs.video.recording import Recording
from surgtwin.inputs.video.source import Timeline
from surgtwin.maintenance.forget import forget
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import training_record
from surgtwin.stages.base.registry import load_study
from surgtwin.storage_schema import digests
from surgtwin.storage_schema.keys import fingerprint

ROWS = [("Case 7", 0, 4, "Preparation"), ("Case 7", 4, 10, "ClippingCutting"), ("b", 0, 10, "Preparation")]
TRUTH = {"Case 7": [0] * 4 + [2] * 6, "b": [0] * 10}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    root = new_study(tmp_path_factory.mktemp("videos"))
    for number, name in enumerate(["Case 7", "b", "c"]):
        write_video(root / f"videos/{name}.mp4", [np.full((16, 16, 3), 50 * number, np.uint8)] * 10, rate=1)
    work_through(root, ["frames"])
    return root


@pytest.fixture
def root(videos, tmp_path):
    return shutil.copytree(videos, tmp_path / "study")


def write(root, rows=ROWS, name="all.csv", header="Case,Start,End,Phase"):
    (root / "labels" / name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))


def phases(root):
    study, frames = load_study(root), Timeline(np.arange(10.0), np.arange(10))
    return {video: phases_of(study, video, frames).phase.tolist() for video in study.labelled_videos}


@pytest.mark.parametrize(
    "text",
    [
        "Patient,Video,Start,End,Phase\n1,case_7.MP4,0,4,Preparation\n,,4,10,ClippingCutting\nTotal,,,10,\n"
        "2,D:\\films\\b.mp4,0,10,Preparation\n3,c,,,Preparation",
        "Tapaus;Alku;Loppu;Vaihe\nCase 7;0:00;0:04;Preparation\nCase 7;0:04;0:10;ClippingCutting\n"
        "b;0:00;0:10;Preparation",
        "video,frame,phase\n"
        + "\n".join(f"{v},{n},{p}" for v, own in TRUTH.items() for n, p in enumerate(own)),
    ],
    ids=range(3),
)
def test_a_column_tells_the_cases_apart(root, text):
    (root / "labels/phases.csv").write_text(text)
    assert phases(root) == TRUTH
    study = load_study(root)
    assert (study.labels_file("b"), study.unused_files()) == (root / "labels/phases.csv", [])


def test_a_sheet_or_a_task_tells_the_cases_apart(root):
    book = openpyxl.Workbook()
    book.active.append(["How to fill this in"])
    for case, *row in ROWS:
        if case not in book:
            book.create_sheet(case).append(["Start", "End", "Phase"])
        book[case].append(row)
    book.save(workbook := root / "labels/all.xlsx")
    assert phases(root) == TRUTH

    tasks = {
        case: {"data": {"video": f"/upload/0a1b2c3d-{case}.mp4"}, "annotations": [{"result": []}]}
        for case in TRUTH
    }
    for case, start, end, name in ROWS:
        value = {"ranges": [{"start": start + 1, "end": end}], "timelinelabels": [name]}
        tasks[case]["annotations"][0]["result"].append({"value": value})
    not_begun = {"data": {"video": "c.mp4"}, "annotations": []}
    (root / "labels/project-1.json").write_text(json.dumps([*tasks.values(), not_begun]))
    with pytest.raises(InputError, match=r"all\.xlsx \(Case 7\) and labels/project-1\.json.* both have rows"):
        phases(root)
    workbook.unlink()
    assert phases(root) == TRUTH


def test_the_reported_table_of_two_cases(tmp_path, data):
    shutil.copy(data / "cases/labels/case-col.csv", new_study(tmp_path) / "labels")
    for video, change, length in (("a", 300, 1800), ("b", 420, 1500)):
        (tmp_path / f"videos/{video}.mp4").touch()
        labels = phases_of(load_study(tmp_path), video, Timeline(np.arange(length) / 1, np.arange(length)))
        assert np.bincount(labels.phase).tolist() == [change, length - change]


def test_a_videos_own_file_wins_even_if_it_takes_all_labels_away(root):
    write(root)
    write(root, [(0, 10, "unlabelled")], "b-phase.csv", "Start,End,Phase")
    assert list(phases(root)) == ["Case 7"]
    assert label_remarks(load_study(root)).sentences()[1:] == [
        "b: labels/b-phase.csv gives no phase, so it counts as no labels.",
        "labels/b-phase.csv counts, and not the rows of b in labels/all.csv.",
    ]


def test_a_model_depends_on_a_videos_own_rows_and_a_files_digest_is_as_it_was(root):
    def recorded():
        return training_record(Context(load_study(root)), ["Case 7", "b", "c"], ["frames"])["labels"]

    write(root)
    write(root, [(0, 10, "Preparation")], "c.csv", "Start,End,Phase")
    before, settings = recorded(), load_study(root).settings.labels.model_dump()
    assert before["c"] == fingerprint([fingerprint({"": digests.sha256(root / "labels/c.csv")}), settings])
    write(root, [("b", 0, 9, "Preparation"), ("new", 0, 9, "Preparation"), *ROWS[:2]])
    assert [video for video, now in recorded().items() if now != before[video]] == ["b"]


def test_status_finds_each_videos_problems_and_shares_and_reads_nothing_twice(root, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLED_NS", -1)
    monkeypatch.setattr(Recording, "open", None)  # The frames are in the store.
    write(root, [ROWS[0], ("b", 0, 10, "Preperation"), ("bb", 0, 1, "Preparation")])
    (root / "labels/c-tool.txt").write_text("Frame,Hook\n0,2")
    remarks = label_remarks(load_study(root))
    assert remarks.sentences() == [
        "Videos with phase labels: 1.",
        "Unlabelled time, left out of training and scores: Case 7 (60%).",
        "b: labels/all.csv, line 3: 'Preperation' is not a known phase. Did you mean 'Preparation'?",
        "c: labels/c-tool.txt, line 2: Hook must be 0 or 1.",
        "labels/all.csv has rows of 'bb', which is no video.",
    ]
    assert "\n".join(remarks.sentences()) in surgtwin("status", root).stdout
    assert json.loads(surgtwin("status", root, "--json").stdout)["labels"]["videos"] == remarks.videos
    with monkeypatch.context() as patch:
        patch.setattr(phase_files, "cases_in", None)
        assert json.dumps(label_remarks(load_study(root))) == json.dumps(remarks)
    write(root)
    remarks = label_remarks(load_study(root))
    assert [each.get("unlabelled_share") for each in remarks.videos.values()] == [0, 0, None]


def test_a_table_that_cannot_be_searched_says_why(root):
    (root / "labels/all.csv").write_bytes("Fall;Début;Phase".encode("cp1252"))
    assert "is not UTF-8" in load_study(root).unused_files()[0]
    write(root, [("b", 0, 10)], header="Case,Start,End")
    assert "Its columns are 'Case', 'Start', 'End'" in load_study(root).unused_files()[0]


def test_forget_names_a_videos_rows_and_replaced_files_and_keeps_no_note_of_it(root, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLED_NS", -1)
    write(root)
    (root / "labels/replaced").mkdir()
    (root / "labels/replaced/Case 7.xlsx.2").touch()
    assert load_study(root).unused_files() == []
    label_remarks(load_study(root))
    (root / "videos/Case 7.mp4").unlink()
    originals = forget(load_study(root), "Case 7").originals
    assert originals == ["replaced/Case 7.xlsx.2", "the rows of Case 7 in labels/all.csv"]
    assert not [path for path in root.glob("store/**/*.json") if "Case 7" in path.read_text()]


def test_json_of_another_form_is_not_taken_for_triplets(root):
    entry = {"start": 0, "end": 10_000, "label_name": "preparation"}
    for name in ("b.json", "c.mp4.json"):
        (root / "labels" / name).write_text(json.dumps({"phases": [entry]}))
    assert phases(root) == {"b": [0] * 10, "c": [0] * 10}
    assert not load_study(root).triplets_file("b").exists()
