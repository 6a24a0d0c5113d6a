import json

import pandas as pd
import pytest

from support import surgtwin
from surgtwin.evaluation.scoring.files import score_files
from surgtwin.evaluation.scoring.protocol import Protocol
from surgtwin.inputs import InputError
from surgtwin.inputs.settings import Procedure

PHASES = Procedure().phases
TRUTH, LATE = [0] * 30 + [1] * 30, [0] * 35 + [1] * 25


def rows(phases, step=1, header="Frame\tPhase\n", line="{frame}\t{name}\n"):
    return header + "".join(
        line.format(frame=n * step, name=PHASES[phase], number=phase, next=phase + 1)
        for n, phase in enumerate(phases)
    )


@pytest.fixture
def accuracy(tmp_path):
    def accuracy(truth, predicted, relaxed=None, **options):
        for name, text in (("truth.txt", truth), ("found.txt", predicted)):
            (tmp_path / name).write_bytes(text.encode())
        scored = score_files(tmp_path / "truth.txt", tmp_path / "found.txt", Protocol(relaxed), **options)
        return round(0.6 * scored.scores.summary.loc["accuracy", "value"], 6)

    return accuracy


@pytest.mark.parametrize(
    ("header", "line", "options"),
    [
        ("", "{frame} {number}\n", {}),
        ("", "{frame:.18e} {number:.18e}\n", {}),
        ("", "{frame}\t{next}\t\r\n", {"first_phase": 1}),
        ("# Frame Phase\n", "{frame} {number}\n", {}),
        (",0\n", "{frame},{number}\n", {}),
        ("frame,pred\n", "{frame},{name}\n", {}),
        ("\ufeffMy model\n\nframe;PHASE;note\n", "{frame};{name};x\n", {}),
    ],
)
def test_predictions_score_the_same_however_they_were_saved(accuracy, header, line, options):
    assert accuracy(rows(TRUTH), rows(LATE, 1, header, line), **options) == 55


def test_a_prediction_for_each_second_joins_truth_for_each_frame(accuracy):
    truth, predicted = rows([phase for phase in TRUTH for _ in range(25)]), rows(LATE, step=25)
    assert accuracy(truth, predicted) == 55
    assert accuracy(truth, predicted, "corrected", fps=25) == 60
    with pytest.raises(InputError, match="--fps 25"):
        accuracy(truth, predicted, "corrected")


def test_one_frame_more_at_the_end_is_left_out(accuracy):
    assert accuracy(rows(TRUTH), rows([*LATE, 6])) == 55


@pytest.mark.parametrize(
    ("predicted", "message"),
    [
        (rows(LATE[:57]), "has 60 rows .* has 57"),
        (rows(LATE * 2), "has 60 rows .* has 120"),
        ("0 0\n35 1\n59 0", "no rows between frames 0 and 35"),
        (rows(LATE).replace("Preparation", "Preperation"), "line 2: .*Did you mean 'Preparation'"),
        (rows([6] * 60, line="{frame}\t{next}\n"), "--first-phase 1"),
        (rows(LATE).replace("0\tPreparation\n", "", 1), "starts at frame 1"),
        ("Frame\tPhase\n", "has no rows"),
    ],
)
def test_predictions_that_do_not_fit_the_truth_are_refused(accuracy, predicted, message):
    with pytest.raises(InputError, match=message):
        accuracy(rows(TRUTH), predicted)


FROM_0, FROM_1 = "{frame}\t{number}\n", "{frame}\t{next}\n"
SEVEN = [phase for phase in range(7) for _ in range(10)]


@pytest.mark.parametrize(
    ("truth", "predicted", "message"),
    [
        (rows(SEVEN, line=FROM_1), rows(SEVEN, line=FROM_0), "no phase 7"),
        (rows(SEVEN, line=FROM_0), rows(SEVEN, line=FROM_1), "no phase 7"),
        (rows(SEVEN[:60]), rows(SEVEN[:60], line=FROM_1), "predictions seem to count from 1"),
        (rows(SEVEN).replace("9\tPreparation", "9\tIdle"), rows(SEVEN), "(?s)line 11: 'Idle'.*--phase"),
        ("0 Open\n1 Close", "0 0\n1 1", "order is not known"),
        (rows(SEVEN[:7], step=25), "".join(f"{n} 0\n" for n in [*range(30), *range(99, 151)]), "29 and 99"),
        ("".join(f"{n} 0\n" for n in [*range(20), *range(50, 70)]), rows(SEVEN), "truth.txt .* 19 and 50"),
    ],
)
def test_files_that_would_give_a_wrong_score_are_refused(accuracy, truth, predicted, message):
    with pytest.raises(InputError, match=message):
        accuracy(truth, predicted)


def test_m2cai16_has_its_own_order_and_no_relaxed_scores(accuracy):
    truth, predicted = "0 TrocarPlacement\n1 CleaningCoagulation\n2 GallbladderPackaging", "0 0\n1 6\n2 7"
    assert accuracy(truth, predicted) == 40
    with pytest.raises(InputError, match="only for Cholec80"):
        accuracy(truth, predicted, "corrected")


def test_bare_numbers_are_not_given_cholec80s_names_and_a_doubtful_rate_is_noted(tmp_path):
    (file := tmp_path / "v.txt").write_text(rows(SEVEN[:40], line=FROM_0))
    scores, notes = score_files(file, file, Protocol("published", absent="zero"), fps=25)
    assert scores.phases["jaccard"].to_dict() == dict.fromkeys("0123", 100)
    assert "give --fps 1" in notes[0]


@pytest.mark.parametrize(("name", "phases"), [("cholec80/video41-phase.txt", 7), ("m2cai16/*.txt", 8)])
def test_real_files_score_100_against_themselves(data, name, phases):
    (file,) = (data / "formats").glob(name)
    scores = score_files(file, file, Protocol()).scores
    assert set(scores.summary["value"]) == {100}
    assert len(scores.phases) == phases


def test_folders_pair_by_video_and_every_output_names_its_protocol(tmp_path):
    for folder, name, phases in [
        ("truth", "=a-phase.txt", TRUTH),
        ("truth", "b-phase.txt", TRUTH),
        ("truth", "c-phase.txt", TRUTH),
        ("[mine]", "=a.txt", LATE),
        ("[mine]", "b_pred.csv", TRUTH),
    ]:
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / name).write_text(rows(phases))
    (tmp_path / "truth/b-tool.txt").write_text("Frame\tHook\n0\t1")

    printed = surgtwin("score", "truth", "[mine]", "--out", "out", cwd=tmp_path, check=True).stdout
    assert all(text in printed for text in ("strict", "95.83", "lack of a prediction: c"))
    found = json.loads(surgtwin("score", "truth", "[mine]", "--json", cwd=tmp_path).stdout)
    assert found["accuracy"] == pytest.approx(100 * 115 / 120)
    assert found["jaccard"] == pytest.approx(100 * (30 / 35 + 25 / 30 + 2) / 4)
    assert found["confusion"][PHASES[1]][PHASES[0]] == 5
    assert found == json.loads((tmp_path / "out/scores.json").read_text())
    assert pd.read_csv(tmp_path / "out/scores-videos.csv")["video"].tolist() == ["'=a", "b"]
    tables = [pd.read_csv(path) for path in tmp_path.glob("out/*.csv")]
    assert [table["protocol"][0][:6] for table in tables] == ["strict"] * 5
    assert r"## \[mine\]" in (tmp_path / "out/scores.md").read_text()
