"""Tables, exports and reports touch only the files that surgtwin recorded writing."""

import shutil
from pathlib import Path

import pytest

from support import SMALL, add_settings, surgtwin, train, work_through
from surgtwin.exchange.export_files import export_phases
from surgtwin.inputs import SettingsError
from surgtwin.inputs.study import Experiment
from surgtwin.maintenance.forget import VideoResults
from surgtwin.outputs.folder import OutputFolder, withdraw
from surgtwin.report.site import write_report
from surgtwin.stages.base.registry import load_study

pytestmark = pytest.mark.usefixtures("without_prefect")


def contents(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def trained(toy):
    add_settings(toy, f"{SMALL}\n[privacy]\nblank_outside = false")
    train(toy, "tecno")
    work_through(toy, ["phase"], experiment=Experiment.of("tecno"))
    return toy


def test_forget_takes_the_tables_and_leaves_the_users_own_beside_them(trained):
    (mine := trained / "mine").mkdir()
    (mine / "scores-by-surgeon.csv").write_text("theirs")
    surgtwin("evaluate", trained, "--out", mine, check=True)
    with (mine / "scores.md").open("a") as file:
        file.write("A remark.")
    before = contents(mine)

    again = surgtwin("evaluate", trained, "--out", mine)
    assert (again.returncode, "has scores.md, which surgtwin did not write so" in again.stderr) == (2, True)
    assert contents(mine) == before
    said = surgtwin("forget", trained, "d", "--yes", check=True).stderr
    assert contents(mine) == {name: before[name] for name in ("scores-by-surgeon.csv", "scores.md")}
    assert "scores.md may hold it" in said


def test_score_does_not_overwrite_a_file_that_has_one_of_its_names(toy):
    (toy / "scores.md").write_text("theirs")
    assert surgtwin("score", toy / "labels", toy / "labels", "--out", toy).returncode == 2
    assert [path.read_text() for path in toy.glob("scores*")] == ["theirs"]


def test_an_export_leaves_a_users_file_that_has_a_videos_name(trained):
    study, folder = load_study(trained), trained / "export"
    export_phases(study, "tecno", ["a"], folder)
    (folder / "b-phase.txt").write_text("theirs")
    before = contents(folder)
    with pytest.raises(SettingsError, match=r"has b-phase\.txt"):
        export_phases(study, "tecno", study.videos, folder)
    assert contents(folder) == before
    export_phases(study, "tecno", ["d"], folder)
    assert set(contents(folder)) == {"b-phase.txt", "d-phase.txt", "durations.csv", "export.json"}


def test_a_report_and_forget_leave_what_a_user_added_to_it(trained):
    shutil.rmtree(trained / "models")
    write_report(load_study(trained), (), report := trained / "report")
    added = ["notes.html", "assets/logo.png", f"{next(report.glob('pictures/*')).relative_to(report)}/99.jpg"]
    for name in added:
        (report / name).write_text("theirs")
    (trained / "videos/a.mp4").unlink()
    write_report(load_study(trained), (), report)
    assert len(list(report.glob("video-*.html"))) == 3
    VideoResults(load_study(trained), "b").erase()
    assert contents(report) == dict.fromkeys(added, b"theirs")
    write_report(load_study(trained), (), report)
    assert (report / "index.html").exists()


@pytest.mark.parametrize("dies_at", range(7))
def test_a_command_that_dies_at_any_rename_neither_locks_itself_out_nor_hides_a_file(
    tmp_path, monkeypatch, dies_at
):
    def write(version):
        OutputFolder(tmp_path, "report", is_handed_on=True).replace({"a": version, "b/c": version})

    def mortal(source, target):
        if next(renames) == dies_at:
            monkeypatch.setattr(Path, "unlink", lambda *_, **__: None)  # A kill tidies nothing.
            raise KeyboardInterrupt
        return replace(source, target)

    replace, renames = Path.replace, iter(range(100))
    monkeypatch.setattr(Path, "replace", mortal)
    with pytest.raises(KeyboardInterrupt):
        write(b"patient 1")
        write(b"patient 2")
    monkeypatch.undo()
    forgotten = shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-forgotten"))
    write(b"3")
    assert contents(tmp_path) == {"a": b"3", "b/c": b"3"}
    withdraw(forgotten, [])
    assert not any(b"patient" in path.read_bytes() for path in forgotten.rglob("*") if path.is_file())
