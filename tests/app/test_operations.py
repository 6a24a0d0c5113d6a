"""From a trained model to segments, cases, their exports and cross-validation."""

import json
import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest

import surgtwin
from support import add_settings, edit, numbered, result, work_through, write_lossless
from support import surgtwin as command
from surgtwin.inputs.cards import PhaseCard
from surgtwin.inputs.settings import Procedure
from surgtwin.training.phase.fitting import PhaseFitting

pytestmark = pytest.mark.usefixtures("without_prefect")

PHASES = Procedure().phases
QUICK = "epochs = 8\n" + "\n".join(
    f"{model} = {{width = 16, depth = 3}}" for model in ("tecno", "tecno-offline")
)


def add_video(root, name, phases, seen=None, labelled=True):
    write_lossless(root / f"videos/{name}.mp4", [numbered(sum(map(ord, name)))] * len(phases), rate=1)
    np.save(root / f"own/{name}.npy", np.eye(8)[phases if seen is None else seen])
    if labelled:
        rows = "".join(f"{frame}\t{PHASES[n]}\n" for frame, n in enumerate(phases))
        (root / f"labels/{name}-phase.txt").write_text(f"Frame\tPhase\n{rows}")


@pytest.fixture
def study(toy):
    add_settings(toy, QUICK)
    edit(toy / "surgtwin.toml", "model = 'tecno'", "model = 'tecno-offline'")
    add_video(toy, "new", np.repeat(range(7), 3), labelled=False)
    return surgtwin.Study(toy)


def predicted(study, model="tecno-offline"):
    study.train(model)
    work_through(study.root, ["phase"])
    return study


def test_a_new_study_names_the_offline_model_and_an_old_one_keeps_its_own(tmp_path):
    from surgtwin.stages.base.registry import load_study

    assert load_study(surgtwin.Study.init(tmp_path)).settings.phase.model == "twin-tcn-offline"
    (tmp_path / "surgtwin.toml").write_text("")
    assert load_study(tmp_path).settings.phase.model == "dt-former"


def test_segments_are_the_runs_of_the_stored_phases_unless_a_person_has_labelled_the_video(study):
    phase, found = result(predicted(study).root, "new", "phase"), study.segments()
    own = found.query("video == 'new'")
    assert own[["phase", "start_s", "end_s"]].to_numpy().tolist() == [
        [name, 3 * n, 3 * n + 3] for n, name in enumerate(PHASES)
    ]
    assert phase["predicted"].to_numpy().tolist() == np.repeat(range(7), 3).tolist()
    assert own[["source", "model", "mode"]].drop_duplicates().to_numpy().tolist() == [
        ["model", "tecno-offline", "offline"]
    ]
    np.testing.assert_allclose(phase["probability"].sum("phase"), 1, 1e-5)
    assert own["probability"].iloc[1] == pytest.approx(float(phase["probability"][3:6, 1].mean()), abs=1e-3)
    assert ((own["start_low_s"] <= own["start_s"]) & (own["start_s"] <= own["start_high_s"])).all()

    (study.root / "labels/new.csv").write_text("start,end,phase\n0,10,Preparation\n10,21,ClippingCutting\n")
    corrected = study.segments().query("video == 'new'")
    assert corrected[["start_s", "source"]].to_numpy().tolist() == [[0, "labels"], [10, "labels"]]
    assert corrected["probability"].isna().all()
    assert study.cases().set_index("video").loc["new", "ClippingCutting_duration_s"] == 11
    assert len(study.segments(labels=False).query("video == 'new'")) == 7
    rows = study.table().query("video == 'new'")
    assert rows[["phase", "true_phase", "split"]].iloc[4].tolist() == [PHASES[1], PHASES[0], ""]


def test_an_online_model_flickers_in_its_frames_and_not_in_its_summaries(study):
    for name in "abc":
        add_video(study.root, name, np.repeat(range(7), 150))
    seen = np.where(np.arange(1050) % 150 // 3 == 25, 6, truth := np.repeat(range(7), 150))
    add_video(study.root, "new", truth, seen, labelled=False)
    edit(study.root / "surgtwin.toml", "model = 'tecno-offline'", "model = 'tecno'")
    edit(study.root / "surgtwin.toml", "tecno = {width = 16, depth = 3}", "tecno = {width = 16, depth = 1}")
    phase = result(predicted(study, "tecno").root, "new", "phase")
    np.testing.assert_array_equal(phase["predicted"], phase["logit"].argmax("phase"))
    assert np.count_nonzero(np.diff(phase["predicted"])) > 6
    assert study.segments().query("video == 'new'")["phase"].tolist() == list(PHASES)
    study.export()
    durations = pd.read_csv(study.root / "export/tecno/durations.csv").query("video == 'new'")
    assert (durations["segments"].tolist(), set(durations["mode"])) == ([1] * 7, {"online"})


def test_scores_say_which_models_look_ahead_and_a_name_may_not_hide_it(study):
    study.train("tecno", "tecno-offline")
    figures = study.evaluate()
    assert figures["mode"].tolist() == ["online", "offline"]
    assert figures[["start_error_s", "calibration_error"]].notna().all(axis=None)
    assert "Fewer than 5 videos give no intervals." in figures.attrs["protocol"]
    assert all("mode" in pd.read_csv(file) for file in study.root.glob("evaluation/*.csv"))
    with pytest.raises(surgtwin.SettingsError, match="--name mine-offline"):
        study.train("tecno-offline", name="mine")


def test_without_val_other_trainings_calibrate_and_without_either_no_percentage_is_shown(study, monkeypatch):
    def card():
        return PhaseCard.read(study.root / "models/tecno-offline")

    folds, fit = [], PhaseFitting.fit
    monkeypatch.setattr(PhaseFitting, "fit", lambda *given: folds.append(given[2]) or fit(*given))
    edit(settings := study.root / "surgtwin.toml", "val = ['c']", "val = []")
    study.train("tecno-offline")
    assert (card().calibration.method, card().calibration.videos) == ("cross-validation", 2)
    assert sorted(([*fold.train], [*fold.test]) for fold in folds) == [
        (["a"], ["b"]),
        (["a", "b"], []),
        (["b"], ["a"]),
    ]

    add_settings(study.root, "calibration_folds = 0")
    assert predicted(study).table()["probability"].isna().all()
    assert study.segments()["probability"].isna().all()
    assert "not calibrated" in study.evaluate().attrs["notes"][0]

    edit(settings, "val = []", "val = ['c']")
    weights = card().weights
    assert study.calibrate("tecno-offline").videos == 1
    assert (card().weights, list(card().val)) == (weights, ["c"])
    work_through(study.root, ["phase"])
    assert study.table()["probability"].notna().all()
    settings.write_text(settings.read_text().replace("['a', 'b']", "['b']").replace("['c']", "['a']"))
    with pytest.raises(surgtwin.InputError, match="has learnt from a"):
        study.calibrate("tecno-offline")


def test_cases_flag_what_is_unusual_doubtful_or_unlike_the_training_and_keep_users_text(study):
    add_video(study.root, "long", np.repeat(range(7), [3, 3, 90, 3, 3, 3, 3]), labelled=False)
    add_video(study.root, "murky", np.zeros(21, int), np.full(21, 7), labelled=False)
    (study.root / "cases.csv").write_text(
        "Video;Hospital;BMI;record;split\nNEW.mp4;=1+1;27,5;007;x\nlong;Lyon;n/a;012;\nTotal;;about 60;;\n"
    )
    cases = predicted(study).cases().set_index("video")
    assert cases.loc["long", "unusual"]
    assert "Clipping and cutting takes 1:3" in cases.loc["long", "why"]
    assert cases.loc["long", "unlike_training"].startswith("It lasts 1:47,")
    assert "Its pictures look different." in cases.loc["murky", "unlike_training"]
    assert cases.loc[["new", "murky"], "doubtful"].tolist() == [False, True]
    assert cases["split"].tolist() == ["train", "train", "val", "test", "", "", ""]
    assert cases.loc["new", ["Hospital", "BMI", "record", "cases_split"]].tolist() == [
        "=1+1",
        27.5,
        "007",
        "x",
    ]
    assert (
        "unlike the operations"
        in study.status().query("video == 'long' and stage == 'phase'")["reason"].item()
    )

    folder = study.export("tables").attrs["folder"]
    assert pd.read_csv(folder / "cases.csv")["Hospital"].iloc[-1] == "'=1+1"
    book = openpyxl.load_workbook(folder / "tables.xlsx")
    (cell,) = (cell for row in book["cases"].rows for cell in row if cell.value == "=1+1")
    assert (cell.data_type, book.sheetnames) == ("s", ["cases", "segments", "columns"])
    assert len(pd.read_excel(folder / "tables.xlsx", "segments")) == len(study.segments())


def test_labels_alone_give_the_tables_and_so_does_a_store_of_the_first_release(toy, released):
    assert surgtwin.Study(toy).export("tables")["exported"].all()
    assert set(pd.read_csv(toy / "export/tables/segments.csv")["source"]) == {"labels"}
    with pytest.warns(UserWarning, match="stale"):
        found = surgtwin.cases(released, labels=False)
    assert (set(found["source"]), found["doubt"].isna().all()) == ({"model"}, True)


def test_folds_test_each_video_once_by_a_model_that_never_saw_its_hospital(study, monkeypatch):
    add_video(study.root, "e", np.repeat(range(7), 2))
    (study.root / "cases.csv").write_text("video,hospital\na,Lyon\nb,Graz\nc,lyon \nd,Graz\ne,Graz\n")
    folds, fit = [], PhaseFitting.fit
    monkeypatch.setattr(PhaseFitting, "fit", lambda *given: folds.append(given[2]) or fit(*given))
    edit(study.root / "surgtwin.toml", "tecno = {", "tecno = {epochs = 1, learning_rate = 1e-6, ")
    tables = study.evaluation_tables(["tecno", "tecno-offline"], folds="Hospital", seeds=2)
    assert {("".join(fold.train), "".join(fold.test)) for fold in folds} == {("bde", "ac"), ("ac", "bde")}
    assert len(folds) == 8
    accuracy = tables.videos.groupby(["model", "video"])["accuracy"].mean()
    leads, (pair,) = accuracy["tecno-offline"] - accuracy["tecno"], tables.differences.itertuples()
    assert (pair.model, pair.modes, pair.verdict) == ("tecno-offline", "offline over online", "a real lead")
    assert pair.low == pytest.approx(leads.mean() - 2.776 * leads.std() / 5**0.5, abs=0.01)
    assert not list(study.root.glob("models/*")) + list(study.root.glob("store/work/training/*"))

    edit(study.root / "cases.csv", "e,Graz", "e,")
    with pytest.raises(surgtwin.SettingsError, match="gives no hospital for e"):
        study.evaluate(folds="hospital")
    shutil.copy(study.root / "videos/a.mp4", study.root / "videos/e.mp4")
    with pytest.raises(surgtwin.SettingsError, match="a and e, which are one recording"):
        study.evaluate(folds=2)


def test_too_few_videos_give_no_interval_and_the_command_says_so(study):
    work_through(study.root, ["features"])
    done = command("evaluate", study.root, "--folds=2", "--seeds=1", "--model=tecno", "--model=tecno-offline")
    assert done.returncode == 0, done.stderr
    assert "too few videos to tell" in done.stdout
    assert json.loads((study.root / "evaluation/folds.json").read_text())["differences"][0]["low"] is None
