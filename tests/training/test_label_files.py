"""A model of the twin learns from label files that have no video."""

import shutil

import numpy as np
import pytest

import surgtwin
from support import add_settings, new_study
from surgtwin.inputs.cards import PhaseCard
from surgtwin.inputs.settings import Settings
from surgtwin.methods.model_inputs.twin import of_presence
from surgtwin.models.phase.registry import architecture_of
from surgtwin.models.phase.twin_tcn import TwinArchitecture
from surgtwin.models.runtime.weight_files import restore
from surgtwin.training.phase.label_files import read_examples

pytestmark = pytest.mark.usefixtures("without_prefect")


def write_pair(folder, name, step=25, rows=40):
    folder.mkdir(exist_ok=True)
    late = [(step * n, n >= rows // 2) for n in range(rows)]
    (folder / f"{name}-tool.txt").write_text(
        "Frame\tHook\tClipper\n" + "".join(f"{n}\t{1 - b}\t{+b}\n" for n, b in late)
    )
    (folder / f"{name}-phase.txt").write_text(
        "Frame\tPhase\n" + "".join(f"{n}\t{1 + b}\n" if n else "0\t0\n" for n, b in late)
    )
    return folder


def read(folder, fps=None):
    return read_examples([folder], [TwinArchitecture()], Settings(), fps)


def test_real_label_files_alone_teach_the_phases_and_a_test_videos_namesake_is_left_out(tmp_path, data):
    (folder := tmp_path / "files").mkdir()
    for file in (data / "cholec80-labels").glob("video0[1-9]-*"):
        shutil.copyfile(file, folder / file.name)
    root = new_study(tmp_path / "study", "frames.fps = 0.125\nsplit.test = ['VID01']\ntraining.epochs = 8")
    surgtwin.Study(root).train("twin-tcn-offline", examples=folder)
    card = PhaseCard.read(model := root / "models/twin-tcn-offline")
    assert card.example_operations == tuple(f"video{n}" for n in range(2, 10))
    assert (card.reads, card.shape.step_s, card.calibration) == (("masks", "scene"), 8, None)

    unseen = read(folder)[0]
    names = [name.removeprefix("left_") for name in unseen.instances]
    present = np.column_stack([unseen.in_view.get(name, 0 * unseen.phase) for name in names])[::8]
    network = restore(architecture_of(card.architecture).build(card.shape), model / card.weights)
    assert (
        np.mean(network.predict({"feature": of_presence(present)}).logit.argmax(1) == unseen.phase[::8]) > 0.8
    )


def test_label_files_teach_beside_a_real_twin_which_then_gets_phases_and_summaries(copy, tmp_path):
    add_settings(copy, "[training.twin-tcn-offline]\nepochs = 1\nwidth = 8\ndepth = 3")
    study, folder = surgtwin.Study(copy), write_pair(write_pair(tmp_path / "files", "x"), "Unseen")
    study.train("twin-tcn-offline", examples=folder)
    card = PhaseCard.read(copy / "models/twin-tcn-offline")
    assert (card.example_operations, list(card.train), card.calibration.videos) == (("x",), ["seen"], 1)
    assert study.evaluate("twin-tcn-offline")["mode"].item() == "offline"
    case, masks = study.cases("twin-tcn-offline").set_index("video").loc["seen"], study.open("seen")["masks"]
    assert case["hook_in_view_s"] == masks["present"].sel(instance="hook").sum() > 0
    steps = np.hypot(*masks["tip"].sel(instance="hook").diff("frame").to_numpy().T)
    assert case["hook_tip_path_widths_with_camera_motion"] == pytest.approx(
        np.nansum(steps) / masks.sizes["x"], abs=1e-3
    )


@pytest.mark.parametrize(
    ("step", "fps", "step_s"), [(25, None, 1), (50, None, 1), (1, None, 1), (1, 25, 0.04), (100, 25, 4)]
)
def test_the_rows_are_placed_in_time(tmp_path, step, fps, step_s):
    (example,) = read(write_pair(tmp_path, "x", step), fps)
    assert example.step_s == pytest.approx(step_s)
    assert example.phase.tolist() == [0] + [1] * 19 + [2] * 20


def test_faulty_or_ambiguous_files_are_refused(tmp_path):
    with pytest.raises(surgtwin.InputError, match="Give --numbering-fps"):
        read(write_pair(tmp_path, "x", step=100))
    (write_pair(tmp_path, "x") / "x-phase.txt").unlink()
    with pytest.raises(surgtwin.InputError, match="has no x-phase file"):
        read(tmp_path)
    with pytest.raises(surgtwin.SettingsError, match="--examples go with"):
        surgtwin.Study.init(tmp_path / "study").train("tecno", examples=tmp_path)
