"""A trained model is refused where it would misread, and is called stale where it is only out of date."""

import json
import os

import pytest

from support import SMALL, add_settings, edit, steps, surgtwin, train, work_through
from surgtwin.inputs.cards import PhaseCard
from surgtwin.inputs.user_code import code_digest
from surgtwin.maintenance.verify import verify_study
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import model_states
from surgtwin.stages.base.registry import load_study
from surgtwin.stages.features import Features
from surgtwin.storage_schema import digests

pytestmark = pytest.mark.usefixtures("without_prefect")


def states(root):
    return {name: (state, reason) for name, state, reason in model_states(Context(load_study(root)))}


@pytest.fixture
def trained(toy):
    add_settings(toy, SMALL)
    train(toy, "tecno")
    return toy


def zero_half(file):
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def test_damaged_weights_fail_verify_predict_nothing_and_do_not_displace_the_previous_model(trained):
    first = PhaseCard.read(trained / "models/tecno")
    add_settings(trained, "seed = 1")
    zero_half(trained / "models/tecno" / train(trained, "tecno").weights)
    done = surgtwin("verify", trained)
    assert (done.returncode, "is damaged: it has other bytes" in done.stderr) == (1, True)
    assert steps(trained, ["phase"])["d: phase"].state == "failed"
    train(trained, "tecno")
    assert PhaseCard.read(trained / "models/tecno-previous") == first
    assert verify_study(load_study(trained)).faults == []


def test_what_verify_finds_on_a_failing_disk_is_refused_from_then_on(released, monkeypatch):
    monkeypatch.setattr(digests, "stamp", lambda path: (os.stat(path).st_size, 0, 0))  # noqa: PTH116
    assert states(released)["prompter"] == ("current", "")
    zero_half(next(released.glob("models/prompter/weights-*")))
    assert states(released)["prompter"] == ("current", "")
    assert len(verify_study(load_study(released)).faults) == 1
    assert "damaged" in steps(released, ["sightings"])["unseen: sightings"].reason


def test_new_labels_leave_a_model_working_and_status_says_that_it_is_out_of_date(trained):
    assert states(trained) == {"tecno": ("current", "")}
    edit(trained / "labels/d-phase.txt", "Preparation", "ClippingCutting")
    assert states(trained) == {"tecno": ("current", "")}
    edit(trained / "labels/a-phase.txt", "Preparation", "ClippingCutting")
    said = "The labels of a have changed since it was trained."
    assert f"stale model tecno: {said}" in surgtwin("status", trained).stdout
    models = json.loads(surgtwin("status", trained, "--json").stdout)["models"]
    assert models == {"tecno": {"state": "stale", "reason": said}}
    assert "d: phase" in work_through(trained, ["phase"])


def test_another_version_of_a_stage_is_refused_unless_it_means_the_same(trained, monkeypatch):
    monkeypatch.setattr(Features, "version", Features.version + 1)
    assert "features of another release" in steps(trained, ["phase"])["d: phase"].reason
    monkeypatch.setattr(Features, "alike_versions", (Features.version - 1,))
    assert steps(trained, ["phase"])["d: phase"].job
    assert states(trained)["tecno"] == (
        "stale",
        "It learnt from the features of an earlier release of surgtwin.",
    )


def test_another_picture_size_is_refused_by_a_model_that_has_seen_pictures(trained):
    train(trained, "surgformer")
    add_settings(trained, "[frames]\nlongest_side = 64")
    assert "trained with another [frames] longest_side" in states(trained)["surgformer"][1]
    assert states(trained)["tecno"] == ("current", "")  # Its features are the user's own.


def test_another_prompter_or_other_prompts_make_a_model_of_the_twin_out_of_date(released):
    edit(released / "surgtwin.toml", '"second"]\ntest = ["unseen"]', '"unseen"]')
    edit(released / "surgtwin.toml", "epochs = 8", "epochs = 1")
    train(released, "twin-tcn")
    assert states(released)["twin-tcn"] == ("current", "")
    (weights := next(released.glob("models/prompter/weights-*"))).rename(weights.with_name("new.safetensors"))
    edit(released / "models/prompter/prompter.json", weights.name, "new.safetensors")
    edit(released / "prompts/first.csv", "y2\n", "y2\n0,scissors,point,50,50\n")
    assert states(released)["twin-tcn"] == (
        "stale",
        "The prompts of first have changed since it was trained. "
        "It learnt from the twins of another prompter.",
    )


def test_a_released_model_of_the_users_own_is_refused_once_its_code_changes(released):
    assert states(released)["gru"] == ("current", "")
    assert states(released)["twin-tcn"] == (
        "stale",
        "It learnt from twins without the prompter, whose mask tokens differ. "
        "It learnt from the masks, depth of an earlier release of surgtwin.",
    )
    edit(released / "gru.py", "[0]", "[0].relu()")
    assert "The code of gru.py:Gru has changed" in states(released)["gru"][1]


def test_only_the_code_that_a_module_uses_counts(tmp_path):
    def digest(scale="2", other="1", remark=""):
        text = f"def scale(x): return x * {scale}\ndef other(): return {other}\nclass Net: f = scale {remark}"
        (tmp_path / "net.py").write_text(text)
        return code_digest(tmp_path / "net.py", "Net")

    assert digest() == digest(other="5") == digest(remark="# A remark.") != digest(scale="3")


def test_a_model_of_a_later_release_is_neither_read_nor_replaced(trained):
    edit(card := trained / "models/tecno/card.json", '"format_version": 2', '"format_version": 3')
    assert "Upgrade surgtwin" in states(trained)["tecno"][1]
    with pytest.raises(Exception, match="Upgrade surgtwin"):
        train(trained, "tecno")
    assert '"format_version": 3' in card.read_text()
