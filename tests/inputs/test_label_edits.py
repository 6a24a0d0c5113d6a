"""What saving from the review page does to a user's files."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from support import new_study, write_video
from surgtwin.inputs import InputError
from surgtwin.inputs.labels.edits import LabelRevision, Stretch
from surgtwin.inputs.prompts.edits import PromptRevision
from surgtwin.inputs.prompts.file import Mark
from surgtwin.inputs.versions import ChangedMeanwhile
from surgtwin.inputs.video.source import Timeline
from surgtwin.stages.base.registry import load_study

FRAMES = Timeline(np.arange(60.0), np.arange(60) * 25)
NEW = [Stretch(0, 0), Stretch(21, 1), Stretch(45, 2)]


@pytest.fixture
def root(tmp_path):
    new_study(tmp_path)
    for name in "ab":
        (tmp_path / f"videos/{name}.mp4").touch()
    return tmp_path


def revision(root, video="a", frames=FRAMES):
    return LabelRevision.read(load_study(root), video, frames)


def lines(path):
    return path.read_text("utf-8-sig").splitlines()


def test_a_typed_table_keeps_its_delimiter_columns_comments_and_exact_times(root):
    typed = "Case 7;;;;\nphase;start;end;Remark;Seen by\nPreparation;0;20,4;;\n# adhesions\n"
    typed += "CalotTriangleDissection;20,4;40;hard;\nClippingCutting;40;60;=2 clips;\n"
    (file := root / "labels/a.csv").write_text(typed)
    saved = revision(root).save(NEW, 60)
    assert lines(file) == [
        "Case 7;;;;",
        "phase;start;end;Remark;Seen by",
        "Preparation;0;20,4;;",
        "# adhesions",
        "CalotTriangleDissection;20,4;45;hard;",
        "ClippingCutting;45;60;'=2 clips;",
    ]
    assert saved.kept.read_text() == typed
    assert revision(root).stretches == NEW


def test_a_remark_whose_row_goes_is_kept_in_a_copy_and_other_saves_make_none(root):
    assert revision(root).save(NEW, 60).kept is None
    assert revision(root).save(NEW[:2], 60).kept is None
    file = root / "labels/a-phase.csv"
    file.write_text("Start,End,Phase,Origin,Note\n0,21,Preparation,,\n21,60,ClippingCutting,,bleeds\n")
    for name in ("a-phase.csv", "a-phase.csv.1"):
        before = file.read_text()
        assert revision(root).save([Stretch(0, 0)], 60).kept == root / "labels/replaced" / name
        file.write_text(before)
    assert len(load_study(root).files_of("a")) == 4


@pytest.mark.parametrize("name", ["a-phase.txt", "a.xlsx", "a-phase.csv"])
def test_another_form_gives_way_and_a_linked_dataset_is_never_written_to(root, name):
    original = root / f"dataset{name[name.index('.') :]}"
    if name.endswith("xlsx"):
        (book := Workbook()).active.append(["Start", "End", "Phase"])
        book.active.append([0, 60, "Preparation"])
        book.save(original)
    elif name.endswith("txt"):
        original.write_text("Frame\tPhase\n" + "".join(f"{n}\tPreparation\n" for n in range(1500)))
    else:
        original.write_text("Start,End,Duration,Phase\n0,60,60,Preparation\n")
    content = original.read_bytes()
    (root / "labels" / name).symlink_to(original)
    assert revision(root).stretches == [Stretch(0, 0)]
    saved = revision(root).save(NEW, 60)
    assert original.read_bytes() == saved.kept.read_bytes() == content
    assert [path.name for path in (root / "labels").glob("*.*")] == ["a-phase.csv"]
    assert revision(root).stretches == NEW
    assert not load_study(root).unused_files()


def test_a_file_in_a_linked_folder_is_neither_changed_nor_removed(root, tmp_path_factory):
    (root / "labels/dataset").symlink_to(dataset := tmp_path_factory.mktemp("dataset"))
    (dataset / "a.csv").write_text(typed := "Start,End,Phase\n0,60,Preparation\n")
    with pytest.raises(InputError, match="linked folder"):
        revision(root).save(NEW, 60)
    assert (dataset / "a.csv").read_text() == typed


@pytest.mark.parametrize("phases", [["1.1", "1.2", "2.1"], ["01", "02", "03"], ["3", "1", "2"]])
def test_phases_whose_names_are_numbers_are_read_back(root, phases):
    (root / "surgtwin.toml").write_text(f"procedure.phases = {phases}")
    revision(root).save(NEW, 60)
    assert revision(root).stretches == NEW


def test_a_table_of_all_cases_stays_as_it_is(root):
    typed = "Case,Start,End,Phase\na,0,60,Preparation\nb,0,60,ClippingCutting\n"
    (root / "labels/all.csv").write_text(typed)
    revision(root).save(NEW, 60)
    assert (root / "labels/all.csv").read_text() == typed
    assert (revision(root).stretches, revision(root, "b").stretches) == (NEW, [Stretch(0, 2)])


def test_labels_that_appeared_meanwhile_under_another_name_are_not_overruled(root):
    old = revision(root)
    (root / "labels/A.tsv").write_text("Start\tEnd\tPhase\n0\t60\tPreparation\n")
    with pytest.raises(ChangedMeanwhile):
        old.save(NEW, 60)


@given(
    st.lists(st.tuples(st.integers(-1, 6), st.booleans()), min_size=2, max_size=12),
    st.sampled_from([1, 1.001, 0.04, 4, 1 / 3, 600]),
)
def test_whatever_is_saved_is_read_back_at_any_rate(tmp_path_factory, frames, step_s):
    root = tmp_path_factory.getbasetemp() / "rates"
    if not root.exists():
        (new_study(root) / "videos/a.mp4").touch()
    (root / "labels/a-phase.csv").unlink(missing_ok=True)
    timeline = Timeline(np.arange(len(frames)) * step_s, np.arange(len(frames)))
    values = [(phase, "prediction of m" * (is_predicted and phase >= 0)) for phase, is_predicted in frames]
    stretches = [Stretch(row, *each) for row, each in enumerate(values) if not row or each != values[row - 1]]
    revision(root, frames=timeline).save(stretches, len(frames) * step_s)
    assert revision(root, frames=timeline).stretches == stretches


def test_a_removed_prompts_comment_stays_and_a_new_prompt_brings_its_columns(root):
    write_video(root / "videos/a.mp4", 5, rate=1)
    file = root / "prompts/a.csv"
    file.write_text("time_s,instance,x,y,,\n# smoke\n1,hook,5,6,p,q\n# later\n3,hook,7,8,r,s\n# the end\n")
    old = PromptRevision.read(study := load_study(root), "a")
    old.changed([old.file.marks[1], Mark(2, "hook", "box", (1, 2, 3, 4))], study.recording("a").open()).save()
    assert lines(file) == [
        "time_s,instance,x,y,,,kind,x2,y2",
        "2,hook,1,2,,,box,3,4",
        "# smoke",
        "# later",
        "3,hook,7,8,r,s,point,,",
        "# the end",
    ]
