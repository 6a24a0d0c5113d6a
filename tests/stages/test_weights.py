"""Pins and copies of hub models, with the real client against a stand-in for the hub."""

import hashlib
import re
import shutil

import pytest
from huggingface_hub import constants, hf_hub_download

from hub_mock import serving
from support import new_study
from surgtwin.maintenance.fetch import fetch_all
from surgtwin.models import ModelError
from surgtwin.stages.base import weights as pinning
from surgtwin.stages.base.registry import load_study
from surgtwin.stages.depth import DepthSettings
from surgtwin.storage_schema.durable import write_json
from surgtwin.storage_schema.keys import fingerprint

NAME = "lab/net"
FILES = {"config.json": b"{}", "model.safetensors": b"first", "tokenizer.json": b"[]"}
HALF = ("config.json", "model.safetensors")
NEWER = FILES | {"model.safetensors": b"second"}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serving(monkeypatch, tmp_path / "cache") as hub:
        hub.first = hub.release(NAME, FILES)
        yield hub


@pytest.fixture
def study(tmp_path, hub):
    sections = ("prompter", "masks", "depth", "features", "embeddings", "privacy")
    return load_study(new_study(tmp_path / "study", "".join(f"[{s}]\nmodel = '{NAME}'\n" for s in sections)))


def find(study, name=NAME, download=True):
    return pinning.Weights.find(DepthSettings(model=name), study.root, study.store, download=download)


def fetch(study, update=False):
    (answer,) = fetch_all(study, (), update=update)
    return answer.message if answer.on_disk else ModelError(answer.message)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def digest(names):
    return fingerprint({name: hashlib.sha256(FILES[name]).hexdigest() for name in names})


def pin_as_the_first_release_did(study, hub, names, *, copied=False):
    pin = {"revision": hub.first, "digest": digest(names), "stand_in": None}
    write_json(study.store.root / f"hub/{fingerprint(NAME)}.json", {"name": NAME} | pin)
    paths = [hf_hub_download(NAME, name) for name in names]
    if copied:
        write_json(study.root / "weights/lab--net/.pin.json", pin)
        for path in paths:
            shutil.copy(path, study.root / "weights/lab--net")


@pytest.mark.parametrize("names", [HALF, HALF[:1]])
def test_a_half_filled_cache_is_completed_before_it_is_pinned(study, hub, names):
    for name in names:
        hf_hub_download(NAME, name)
    hub.is_busy = True
    with pytest.raises(ModelError, match="too many requests"):
        find(study)
    hub.is_busy = False
    assert contents(find(study).fetch()) == FILES
    assert find(study, download=False).digest == digest(FILES)


@pytest.mark.parametrize("copied", [False, True])
def test_a_run_mends_a_half_pin_at_its_own_revision(study, hub, copied):
    pin_as_the_first_release_did(study, hub, HALF, copied=copied)
    hub.release(NAME, NEWER)
    assert contents(folder := find(study).fetch()) == FILES
    assert folder.is_relative_to(study.root) == copied
    assert find(study, download=False).digest == digest(FILES)


def test_fetch_mends_a_half_copy_on_a_machine_with_no_cache(study, hub):
    pin_as_the_first_release_did(study, hub, HALF, copied=True)
    shutil.rmtree(constants.HF_HUB_CACHE)
    assert "its results are stale" in fetch(study)
    assert contents(study.root / "weights/lab--net") == FILES


def test_an_earlier_pin_of_a_whole_model_keeps_its_digest_and_then_needs_no_hub(study, hub):
    pin_as_the_first_release_did(study, hub, FILES)
    assert find(study).digest == digest(FILES)
    asked = hub.requests
    assert contents(find(study).fetch()) == FILES
    assert hub.requests == asked


def test_a_damaged_cache_is_never_pinned_and_the_advice_mends_it(study, hub):
    pin_as_the_first_release_did(study, hub, FILES)
    with open(hf_hub_download(NAME, "model.safetensors"), "wb") as weights:  # noqa: PTH123
        weights.write(b"\0" * 5)
    with pytest.raises(ModelError, match="differ from its pin") as error:
        find(study).fetch()
    assert pinning.verify_weights(study.root, study.store) == [str(error.value)]
    shutil.rmtree(re.search("Delete (.*), and run", str(error.value))[1])
    assert contents(find(study).fetch()) == FILES


def test_a_damaged_copy_is_found_and_the_advice_mends_it(study):
    fetch(study)
    assert pinning.verify_weights(study.root, study.store) == []
    (study.root / "weights/lab--net/model.safetensors").write_bytes(b"\0" * 5)
    (fault,) = pinning.verify_weights(study.root, study.store)
    assert re.match("weights/lab--net differs .* `surgtwin fetch`", fault)
    fetch(study)
    assert contents(study.root / "weights/lab--net") == FILES


def test_an_update_fails_while_the_hub_refuses_it(study, hub):
    fetch(study)
    hub.release(NAME, NEWER)
    hub.is_busy = True
    assert isinstance(error := fetch(study, update=True), ModelError)
    assert "too many requests" in str(error)
    assert contents(find(study).fetch()) == FILES


def test_a_gated_model_and_a_mistyped_one_each_get_their_own_advice(study, hub):
    hub.gated.add(NAME)
    with pytest.raises(ModelError, match=r"^lab/net is gated\. Accept its terms"):
        find(study)
    with pytest.raises(ModelError, match=r"^The hub has no model lab/nett\. Check the spelling"):
        find(study, "lab/nett")


@pytest.mark.parametrize("is_earlier", [False, True])
def test_an_update_replaces_only_the_files_that_we_wrote(study, hub, is_earlier):
    pin_as_the_first_release_did(study, hub, FILES, copied=True) if is_earlier else fetch(study)
    folder = study.root / "weights/lab--net"
    for name in ("notes.md", "tuned.safetensors"):
        (folder / name).write_bytes(b"mine")
    hub.release(NAME, NEWER)
    assert "no record of writing: tuned.safetensors. Move" in str(fetch(study, update=True))
    assert contents(folder) == FILES | dict.fromkeys(["notes.md", "tuned.safetensors"], b"mine")
    (folder / "tuned.safetensors").unlink()
    fetch(study, update=True)
    assert contents(find(study).fetch()) == NEWER | {"notes.md": b"mine"}


def test_an_update_leaves_a_folder_that_the_user_made(study, hub):
    folder = shutil.copytree(find(study).fetch(), study.root / "weights/lab--net")
    hub.release(NAME, NEWER)
    assert "no record of writing" in str(fetch(study, update=True))
    assert contents(folder) == contents(find(study).fetch()) == FILES
