"""A stage in the study's own file is cached, resumed and refused like ours."""

import pickle
import re
import textwrap

import numpy as np
import pytest

import surgtwin
from support import ROOT, add_settings, edit, new_study, result, steps, train, work_through, write_video
from surgtwin.flows.scheduling.payload import Failure
from surgtwin.stages.base.registry import load_study
from surgtwin.stages.base.runner import compute

FUNCTION = """
import numpy as np, surgtwin, xarray as xr

@surgtwin.stage(reads={reads}, block=4)
def own(frames):
    rgb, first = frames["rgb"], int(frames["time_s"][0])
    return {answer}
"""
RUNNING_SUM = """
from dataclasses import dataclass
import numpy as np, surgtwin

@dataclass
class Step:
    size: int

class Own(surgtwin.Stage):
    reads = ["frames"]
    arrays = [surgtwin.Array("total", ("frame",), "int64", "The sum of the frame numbers so far")]

    def __init__(self):
        self.step = Step(2)

    def blocks(self, inputs, start, state):
        total, numbers = state.get("total", 0), inputs["frames"]["source_frame"].to_numpy()
        for first in range(start, len(numbers), self.step.size):
            totals = total + numbers[first : first + self.step.size].cumsum()
            total = totals[-1]
            yield surgtwin.Block({"total": totals}, {"total": np.array(total)})

own = Own
"""
MEAN = 'rgb.mean(["y", "x", "channel"]).to_dataset(name="level")'


@pytest.fixture
def study(tmp_path):
    root = new_study(tmp_path, '[stages]\nown = "own.py:own"\n')
    write_video(root / "videos/v.mp4", 10, rate=1)
    define(root)
    return root


def define(root, answer=MEAN, reads=("frames",)):
    (root / "own.py").write_text(FUNCTION.format(answer=answer, reads=repr(reads)))


def state(root):
    step = steps(root)["v: own"]
    return step.state, step.reason


def test_a_function_may_give_numbers_flags_text_and_images_with_their_labels(study):
    define(
        study,
        """xr.Dataset({"colour": rgb.mean(["y", "x"]).T, "bright": rgb.isel(channel=0) > 99,
        "name": ("frame", [f"at {t:g}" * (first + 1) for t in frames["time_s"].values])})""",
    )
    work_through(study, ["own"])
    rgb, stored = result(study, "v", "frames")["rgb"], surgtwin.open(study, "v")["own"]
    np.testing.assert_allclose(stored["colour"].sel(channel="green"), rgb[..., 1].mean(["y", "x"]))
    np.testing.assert_array_equal(stored["bright"].sel(time_s=9), rgb[9, ..., 0] > 99)
    assert surgtwin.table(study)["own_name"].tolist()[3:5] == ["at 3", "at 4" * 5]


def test_it_is_computed_once_and_again_when_its_file_changes(study):
    assert work_through(study, ["own"]) == ["v: frames", "v: own"]
    assert work_through(study, ["own"]) == []
    edit(study / "own.py", "mean(", "max(")
    assert state(study) == ("stale", "Its code changed.")
    assert work_through(study, ["own"]) == ["v: own"]
    assert not list(study.rglob("__pycache__"))


def test_opening_a_study_judges_its_stages_without_running_their_files(study):
    work_through(study, ["own"])
    assert not surgtwin.table(study)["stale"].any()
    edit(study / "own.py", "import", f"open({str(study / 'ran')!r}, 'w')\nimport")
    with pytest.warns(match="stale: own. Its code changed"):
        assert surgtwin.open(study, "v")["own/level"].size == 10
    assert not (study / "ran").exists()


@pytest.mark.parametrize("source", [RUNNING_SUM, None])
def test_a_stage_travels_to_a_worker_and_resumes_there(study, source):
    define(study, 'frames["source_frame"].reset_coords(drop=True).to_dataset(name="total")')
    if source:
        (study / "own.py").write_text(source)
    work_through(study, ["frames"])
    step, store, reported = steps(study)["v: own"], load_study(study).store, []

    def report(done, total):
        reported.append(done)
        if reported.count(4) == 1 and done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compute(store, pickle.loads(pickle.dumps(step.job)), report)
    compute(store, pickle.loads(pickle.dumps(step.job)), report)
    step.publish(store)
    assert reported.count(0) == 1
    assert result(study, "v", "own")["total"][-1] == (45 if source else 9)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("def own(:", "own.py, line 1: invalid syntax"),
        ("\nimport nothing_such", "own.py, line 2: ModuleNotFoundError"),
        ("import sys; sys.exit(3)", "own.py, line 1: SystemExit"),
        ("def owl(): ...", "Did you mean 'owl'"),
        ("def own(frames): ...", "Put @surgtwin.stage"),
        (FUNCTION.format(reads="'frames'", answer=MEAN), "must list the stages that it reads"),
        (FUNCTION.format(reads=["frame"], answer=MEAN), "Did you mean 'frames'"),
        (FUNCTION.format(reads=["own"], answer=MEAN), "own reads own"),
        (RUNNING_SUM.replace("def blocks", "def block"), "lacks the method blocks"),
        (RUNNING_SUM.replace("own = Own", "own = Own; Own.recipe = lambda self: 'x'"), "TypeError"),
        (RUNNING_SUM.replace("Step(2)", "1 / 0"), "own.py, line 14: ZeroDivisionError"),
    ],
)
def test_a_file_that_is_no_stage_fails_that_stage_alone_and_says_why(study, source, reason):
    (study / "own.py").write_text(textwrap.dedent(source))
    assert state(study)[0] == "failed"
    assert reason in state(study)[1]
    assert work_through(study, ["frames", "own"]) == ["v: frames"]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ('rgb.mean(["y", "x"])', "must return an xarray.Dataset"),
        ('rgb.mean().to_dataset(name="level")', "one entry along frame for each frame"),
        (f"{MEAN}.isel(frame=[0])", "one entry along frame for each frame"),
        (f"{MEAN}.astype(float if first else int)", "the same variables, types and labels"),
        (f"{MEAN}.rename(level='../x')", "cannot store '../x'"),
        ('frames["rbg"]', "own.py, line 7: KeyError"),
    ],
)
def test_a_wrong_answer_is_explained_and_nothing_is_stored(study, answer, reason):
    define(study, answer)
    with pytest.raises(Exception) as raised:
        work_through(study, ["own"])
    assert reason in Failure.of(raised.value).reason
    assert "own" not in surgtwin.open(study, "v").children


def test_a_stage_may_not_take_the_name_of_one_of_ours(study):
    edit(study / "surgtwin.toml", "own =", "masks =")
    with pytest.raises(surgtwin.SettingsError, match="masks is a stage of surgtwin"):
        surgtwin.Study(study)


def test_the_manuals_stage_with_state_counts_what_the_masks_show(released):
    example = re.search(
        r"```python\n(class TimeInView.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL
    )
    (released / "own.py").write_text(f"import surgtwin\n{example[1]}")
    add_settings(released, '[stages]\nown = "own.py:TimeInView"')
    work_through(released, ["own"], ["first"])
    present, count = result(released, "first", "masks")["present"], result(released, "first", "own")["count"]
    assert count.sel(instance="gallbladder")[-1] == present.sel(instance="gallbladder").sum() > 0


@pytest.mark.parametrize(
    ("reads", "answer", "is_refused"),
    [
        ("own", f"{MEAN}.cumsum('frame')", False),
        ("own", f"{MEAN}.rolling(frame=3, center=True).mean()", True),
        ("own", f"{MEAN} - float(frames['time_s'].mean()) * (first > 0)", True),
        ("redaction", MEAN, True),
    ],
)
def test_no_model_learns_from_a_stage_that_looks_ahead(toy, without_prefect, reads, answer, is_refused):
    define(toy, answer)
    (toy / "net.py").write_text(f"import torch\nclass Net(torch.nn.Identity):\n    reads = ['{reads}']")
    add_settings(toy, 'epochs = 1\n[stages]\nown = "own.py:own"\n[models]\nnet = "net.py:Net"')
    if is_refused:
        with pytest.raises(surgtwin.InputError, match="depend on later frames"):
            train(toy, "net")
    else:
        assert train(toy, "net").reads == ("own",)


def test_a_model_that_reads_a_stage_made_from_the_masks_gets_no_counterfactual(released, without_prefect):
    source = FUNCTION.format(reads=["scene"], answer='frames[["area"]]').replace('frames["rgb"]', "0")
    (released / "own.py").write_text(source)
    edit(released / "gru.py", "    def __init__", '    reads = ["twin", "own"]\n    def __init__')
    add_settings(released, '[stages]\nown = "own.py:own"')
    edit(released / "surgtwin.toml", "epochs = 8", "epochs = 1")
    assert train(released, "gru", name="twin-tcn").prompts
    assert "first: counterfactual" not in steps(released)
    assert "made from all the masks" in steps(released, ["counterfactual"])["first: counterfactual"].reason
