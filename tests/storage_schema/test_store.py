import hashlib
import os

import pytest

from surgtwin.storage_schema import digests
from surgtwin.storage_schema.keys import STUDY, Address, ResultRecipe
from surgtwin.storage_schema.manifest import write_manifest
from surgtwin.storage_schema.store import Store


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def commit(store, stage, *inputs, content="one", **settings):
    recipe = ResultRecipe(stage, 1, content, settings, {each.stage: each.key for each in inputs})
    write_manifest(store.path(recipe.address), recipe, {})
    return recipe.address


@pytest.fixture
def whole(store):
    frames = commit(store, "frames")
    masks, depth = commit(store, "masks", frames), commit(store, "depth", frames)
    phase, concepts = commit(store, "phase", masks, depth), commit(store, "concepts", content=STUDY)
    store.publish("v", [frames, masks, depth, phase, concepts, commit(store, "explanation", phase, concepts)])
    return store.index("v")


def test_a_key_is_the_sha256_of_the_canonical_recipe():
    text = b'{"content":"c","inputs":{"frames":"k"},"settings":{"a":1.0,"b":"x"},"stage":"s","version":2}'
    address = ResultRecipe("s", 2, "c", {"b": "x", "a": 1.0}, {"frames": "k"}).address
    assert address.path == f"results/c/s-{hashlib.sha256(text).hexdigest()[:24]}.zarr"
    assert Address.parse(address.path) == address


def test_new_masks_take_what_was_computed_from_the_old_ones_out_of_the_index(store, whole):
    masks = commit(store, "masks", whole["frames"], profile="other")
    store.publish("v", [masks, whole["frames"]])
    assert store.index("v") == {"frames": whole["frames"], "masks": masks, "depth": whole["depth"]}
    assert all(store.has(address) for address in whole.values())


def test_publishing_the_same_result_again_keeps_the_rest(store, whole):
    store.publish("v", [whole["frames"]])
    assert store.index("v") == whole


def test_results_of_two_recordings_are_never_listed_together(store, whole):
    store.publish("v", [commit(store, "prompts", content="two")])
    assert list(store.index("v")) == ["prompts"]


def test_a_digest_is_remembered_until_the_file_changes_even_with_its_times_put_back(store, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLED_NS", 0)
    read, sha256 = [], digests.sha256
    monkeypatch.setattr(digests, "sha256", lambda path: read.append(path) or sha256(path))
    file = store.root / "video"
    file.write_text("before")
    first = store.digests.of(file, {"": file})
    assert store.digests.of(file, {"": file}) == first
    assert len(read) == 1

    old = file.stat()
    while file.stat().st_ctime_ns == old.st_ctime_ns:
        file.write_text("behind")
        os.utime(file, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert store.digests.of(file, {"": file}) != first
