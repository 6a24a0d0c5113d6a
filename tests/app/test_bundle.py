"""A bundle takes a study's models to another site, with no name, picture or code. It is checked there."""

import json
import shutil
import tarfile
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
import xarray as xr
from typer.testing import CliRunner

import surgtwin
from hub_mock import serving
from support import ROOT, SMALL, add_settings, edit, new_study, result, steps, work_through, write_lossless
from surgtwin.cli import commands
from surgtwin.exchange import unpack
from surgtwin.exchange.bundle import Bundle
from surgtwin.inputs.annotations.run_length import RunLength
from surgtwin.inputs.cards import PhaseCard, PrompterCard, digest_of
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import model_states
from surgtwin.stages.base.registry import load_study
from surgtwin.stages.base.weights import pin_of
from surgtwin.training.prompter import fitting

pytestmark = pytest.mark.usefixtures("without_prefect")

MODEL = "twin-tcn-offline"
TINY = f"training.{MODEL} = {{epochs = 1, width = 8, depth = 3}}"


@pytest.fixture(scope="module")
def first_site(tmp_path_factory):
    """The released study's prompter, and a model that has learnt from label files. Not to be changed."""
    root = tmp_path_factory.mktemp("klinikum-nord")
    with tarfile.open(ROOT / "tests/released/study-0.1.0.tar.xz") as archive:
        archive.extractall(root, filter="data")
    (root / "surgtwin.toml").write_text(f"phase.model = 'dr-okafor-offline'\n{TINY}")
    for name in ("video07", "mueller-1961", "rossi-1948"):
        rows = [(n, n >= 20) for n in range(40)]
        tools = "".join(f"{25 * n}\t{1 - late}\t{+late}\n" for n, late in rows)
        phases = "".join(f"{25 * n}\t{(1 + late) * bool(n)}\n" for n, late in rows)
        (root / f"{name}-tool.txt").write_text(f"Frame\tHook\tClipper\n{tools}")
        (root / f"{name}-phase.txt").write_text(f"Frame\tPhase\n{phases}")
    surgtwin.Study(root).train(MODEL, name="dr-okafor-offline", examples=root)
    surgtwin.Study(root).pack(root / "bundle.zip", licence="CC BY 4.0")
    return root


@pytest.fixture
def bundle(first_site):
    return first_site / "bundle.zip"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def states(root):
    return {name: (state, reason) for name, state, reason in model_states(Context(load_study(root)))}


def test_it_holds_no_name_and_says_what_it_learnt_from(first_site, bundle):
    packed = bundle.read_bytes().lower()
    contents_of_videos = PrompterCard.read(first_site / "models/prompter").train.values()
    for name in (
        "okafor",
        "mueller",
        "rossi",
        "klinikum",
        "video07",
        "video7",
        '"first',
        *contents_of_videos,
    ):
        assert name.encode() not in packed
    said = zipfile.ZipFile(bundle).read("README.txt").decode()
    assert "Cholec80 and CholecT50, by CAMMA. Licence: CC BY-NC-SA 4.0." in said
    assert said.count("A site's own videos, labels or prompts. Licence: CC BY 4.0.") == 2
    assert "It has not been scored." in said
    assert "facebook/sam2.1-hiera-tiny, at revision" in said


def test_a_second_site_gets_twins_phases_and_reasons_and_its_corrections_adapt_the_prompter(
    first_site, bundle, tmp_path, monkeypatch
):
    study = surgtwin.Study.init(root := tmp_path / "lyon", bundle)
    assert states(root) == {"prompter": ("current", ""), MODEL: ("current", "")}
    pins = [pin_of("facebook/dinov2-small", each, load_study(each).store) for each in (first_site, root)]
    assert pins[1]["revision"] == pins[0]["revision"]
    shutil.copy(first_site / "videos/unseen.mp4", root / "videos/new.mp4")
    work_through(root, ["explanation"])
    masks, reasons = result(root, "new", "masks"), result(root, "new", "explanation")["reason"]
    assert masks["present"].any("instance").all()
    assert (reasons != "").any()
    assert (
        "unlike the operations that the model has learnt from, in its length"
        in steps(root, ["phase"])["new: phase"].reason
    )
    edit(root / "surgtwin.toml", "depth-anything/", "./nowhere/")
    assert (depth := steps(root, ["depth"])["new: depth"]).state == "waiting"
    assert "does not read" in depth.reason

    # She renames the clipper to scissors, of which the prompter has had no example.
    row = masks["present"].sel(instance="clipper").argmax("frame").item()
    time_s, mask = (
        masks["time_s"].item(row),
        RunLength.of(masks["mask"].sel(instance="clipper")[row].to_numpy()),
    )
    rows = [
        "0,,auto",
        f'{time_s},scissors,mask,,,"{mask}"',
        f"{time_s},clipper,gone",
        f"{time_s},clipper,auto",
    ]
    (root / "prompts/new.csv").write_text("\n".join(["time_s,instance,kind,x,y,mask", *rows]))
    assert states(root)["prompter"] == ("stale", "It has not learnt from the corrections in new.")
    before = PrompterCard.read(root / "models/prompter")
    monkeypatch.setattr(fitting, "_FEWEST_STEPS", 60)
    study.train("prompter")
    after = PrompterCard.read(root / "models/prompter")
    assert (list(after.taught), after.adapted_from) == ([*before.taught, "scissors"], before.weights)
    assert after.examples["gallbladder"] == before.examples["gallbladder"]
    assert (list(after.train), after.unnamed, states(root)["prompter"][0]) == (
        ["new"],
        before.unnamed,
        "current",
    )

    (root / "prompts/new.csv").unlink()
    work_through(root, ["masks"])
    now = result(root, "new", "masks")["present"]
    assert now.sel(instance=["scissors", "clipper"])[row].to_numpy().tolist() == [True, False]
    xr.testing.assert_equal(
        *(each.drop_sel(instance=["scissors", "clipper"]) for each in (now, masks["present"]))
    )


@pytest.mark.parametrize("model", ["surgformer", "tecno"])
def test_it_predicts_as_at_home_is_not_scored_on_what_it_learnt_from_and_is_adapted(toy, tmp_path, model):
    edit(toy / "surgtwin.toml", "folder = 'own'", "")
    add_settings(toy, SMALL.replace("epochs = 2", "epochs = 1\nbackbone = './dr-okafor'"))
    write_backbone(toy / "dr-okafor")
    (home := surgtwin.Study(toy)).train(model, recipe="paper" if model == "tecno" else "light")
    scored = home.evaluate(model)["accuracy"].item()
    file = home.pack(tmp_path / "toy.zip", model=model)
    assert b"okafor" not in file.read_bytes().lower()
    assert Bundle.read(file)[0].manifest.scores.figures["accuracy"] == pytest.approx(scored, abs=1e-3)

    study = surgtwin.Study.init(root := tmp_path / "lyon", file)
    for name, renamed in zip("acd", "xyz", strict=True):
        shutil.copy(toy / f"videos/{name}.mp4", root / f"videos/{renamed}.mp4")
        shutil.copy(toy / f"labels/{name}-phase.txt", root / f"labels/{renamed}-phase.txt")
    study.run("phase", "z")
    xr.testing.assert_equal(study.open("z")["phase"]["logit"], home.open("d", model)["phase"]["logit"])
    edit(root / "surgtwin.toml", "test = []", "test = ['x', 'y']")
    assert states(root)[model] == ("stale", "It has not learnt from the labels of z.")
    edit(root / "surgtwin.toml", "# epochs = 10", "epochs = 1")
    study.train(model)
    assert PhaseCard.read(root / f"models/{model}-unadapted").bundle is not None
    with pytest.raises(surgtwin.InputError, match="Its training used x, y"):
        study.evaluate()
    assert study.run("phase", "z").set_index("stage").loc["phase", "state"] == "current"


def write_backbone(folder):
    import timm

    folder.mkdir()
    about = {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.25] * 3}
    config = {"architecture": "test_resnet", "pretrained_cfg": about, "note": "Fitted by Dr Okafor."}
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), folder / "model.safetensors")


def test_a_video_that_is_numbered_like_one_of_its_examples_is_not_scored(bundle, tmp_path):
    study = surgtwin.Study.init(root := tmp_path / "lyon", bundle)
    write_lossless(root / "videos/VID07.mp4", np.zeros((2, 64, 64, 3), np.uint8), rate=1)
    (root / "labels/VID07-phase.txt").write_text("Frame\tPhase\n0\tPreparation\n1\tPreparation\n")
    edit(root / "surgtwin.toml", "test = []", "test = ['VID07']")
    with pytest.raises(surgtwin.InputError, match="Its training used VID07"):
        study.evaluate()


def test_code_and_own_features_stay_at_home_and_a_stand_in_is_named(released, toy, tmp_path):
    study, file = surgtwin.Study(released), tmp_path / "out.zip"
    with pytest.raises(surgtwin.InputError, match="a module of your own, and a bundle holds no code"):
        study.pack(file, model="gru")
    add_settings(toy, SMALL)
    surgtwin.Study(toy).train("tecno")
    with pytest.raises(surgtwin.InputError, match="reads your own features"):
        surgtwin.Study(toy).pack(file)
    with pytest.raises(surgtwin.SettingsError, match="It was left alone"):
        study.pack(released / "gru.py")
    assert not file.exists()

    edit(released / "surgtwin.toml", 'test = ["unseen"]', "")
    shutil.rmtree(released / "videos")
    study.pack(file, model="dt-former-depth")
    assert b"depth-stand-in" not in file.read_bytes()
    root = surgtwin.Study.init(tmp_path / "lyon", file).root
    assert "put it in the study as ./weights/depth. It is a stand-in" in (root / "BUNDLE.txt").read_text()
    write_lossless(root / "videos/new.mp4", np.zeros((2, 64, 64, 3), np.uint8), rate=1)
    assert steps(root, ["phase"])["new: depth"].state == "failed"
    shutil.copytree(released / "models/depth-stand-in", root / "weights/depth")
    assert steps(root, ["phase"])["new: phase"].stand_in


def with_member(name, content):
    return lambda members: members.update({name: content})


def with_json(name, **fields):
    def change(members):
        members[name] = json.dumps(json.loads(members[name]) | fields).encode()

    return change


def with_weights(change):
    def changed(members):
        (name,) = (each for each in members if each.startswith(f"models/{MODEL}/weights"))
        content = change(members.pop(name))
        members[f"models/{MODEL}/{(file := f'weights-{digest_of([content])}.safetensors')}"] = content
        with_json(CARD, weights=file)(members)

    return changed


def not_finite(content):
    return safetensors.torch.save({k: v * torch.nan for k, v in safetensors.torch.load(content).items()})


CARD = f"models/{MODEL}/card.json"
FAULTS = {
    "no part of one": with_member("../outside.json", b"{}"),
    "'models/prompter/model.pt', which is no part": with_member("models/prompter/model.pt", b""),
    "is no part of its model": with_member("models/prompter/card.json", b"{}"),
    "unpack to more than": with_member("README.txt", bytes(17 * 10**6)),
    "Upgrade surgtwin": with_json("bundle.json", format_version=2, more=1),
    r"may not set '\[stages\] mine'": with_json("bundle.json", settings={"stages": {"mine": "mine.py:run"}}),
    r"may not set '\[masks\] model'": with_json("bundle.json", settings={"masks": {"model": "../sam.pt"}}),
    r"\[frames\] fps = -1": with_json("bundle.json", settings={"frames": {"fps": -1}}),
    "written_by String should match": with_json("bundle.json", written_by="\x1b[2J"),
    "needs code": with_json(CARD, architecture={"network": "own", "name": "gru"}),
    "beyond that of any real": with_json(CARD, architecture={"network": "twin-tcn", "depth": 10**9}),
    "does not describe its network": with_json(CARD, reads=["mine"]),
    "does not hold the weights": with_weights(lambda content: b"\x80\x04K\x01."),
    "hold the weights that its card describes": with_weights(not_finite),
}


@pytest.mark.parametrize("problem", FAULTS)
def test_a_faulty_bundle_is_refused_and_leaves_nothing(bundle, tmp_path, problem):
    """Its digests are right, as they would be if another program had written it."""
    with zipfile.ZipFile(bundle) as archive:
        FAULTS[problem](members := {name: archive.read(name) for name in archive.namelist()})
    manifest = json.loads(members.pop("bundle.json"))
    sound = replace(Bundle.read(bundle)[0], files=members)
    with zipfile.ZipFile(file := tmp_path / "faulty.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("bundle.json", json.dumps(manifest | {"files": sound.digests}))
        for name, content in members.items():
            archive.writestr(name, content)
    with pytest.raises(surgtwin.InputError, match=problem):
        surgtwin.Study.init(tmp_path / "new/study", file)
    assert list(tmp_path.iterdir()) == [file]


def test_a_bundle_that_was_damaged_or_zipped_again_on_its_way_says_so(bundle, tmp_path):
    def refusal(file):
        with pytest.raises(surgtwin.InputError) as caught:
            surgtwin.Study.init(tmp_path / "study", file)
        return str(caught.value)

    content = bundle.read_bytes()
    for damaged in (content[:-500], content[:9000] + b"other" + content[9005:], b""):
        (file := tmp_path / "damaged.zip").write_bytes(damaged)
        assert "Copy it again" in refusal(file)
    shutil.unpack_archive(bundle, folder := tmp_path / "unpacked")
    assert "not unpacked or zipped again" in refusal(folder)
    assert "not unpacked" in refusal(shutil.make_archive(tmp_path / "again", "zip", tmp_path, "unpacked"))
    edit(folder / CARD, "Preparation", "Preparatio ")
    assert "other bytes than were packed" in refusal(shutil.make_archive(tmp_path / "edited", "zip", folder))
    assert not (tmp_path / "study").exists()


def test_nothing_that_exists_is_changed(bundle, tmp_path, monkeypatch):
    root = new_study(tmp_path / "study", "frames.fps = 2")
    before = contents(root)
    with pytest.raises(surgtwin.SettingsError, match=r"needs other settings:\n\[frames\] fps = 1.0\n"):
        surgtwin.Study.init(root, bundle)
    assert contents(root) == before

    (root / "surgtwin.toml").unlink()
    (root / "models/prompter").mkdir()
    with pytest.raises(surgtwin.SettingsError, match="has a models/prompter already"):
        surgtwin.Study.init(root, bundle)
    (root / "models/prompter").rmdir()

    def fill_the_disk(source, target, rename=unpack.rename):
        if target.name == "surgtwin.toml":
            raise OSError("No space left on device")
        rename(source, target)

    before = contents(root)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(unpack, "rename", fill_the_disk)
        surgtwin.Study.init(root, bundle)
    assert contents(root) == before

    surgtwin.Study.init(root, bundle)
    before = contents(root)
    done = CliRunner().invoke(commands, ["init", str(root), "--from", str(bundle)])
    assert (done.exit_code, "Its SHA-256 is" in done.stderr, contents(root)) == (0, True, before)


def test_a_hub_name_is_downloaded_and_a_mistyped_path_is_not_sent_there(bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "downloads").mkdir()
    with serving(monkeypatch, tmp_path / "cache") as hub:
        for mistyped in ("downloads/bundle", "lab/bundle.zip", "bundle"):
            with pytest.raises(surgtwin.SettingsError, match="neither a file nor a hub name"):
                surgtwin.Study.init("study", mistyped)
        assert hub.requests == 0
        first = hub.release("lab/cholec", {"bundle.zip": bundle.read_bytes()})
        assert (surgtwin.Study.init("latest", "lab/cholec").root / CARD).exists()
        hub.release("lab/cholec", {"README.md": b"Withdrawn."})
        assert (surgtwin.Study.init("pinned", f"lab/cholec@{first}").root / CARD).exists()
        for name, problem in {
            "cholec": "has no bundle.zip",
            "cholec@v2": "no revision v2",
            "other": "no model",
        }.items():
            with pytest.raises(surgtwin.ModelError, match=problem):
                surgtwin.Study.init("study", f"lab/{name}")
    assert not (tmp_path / "study").exists()
