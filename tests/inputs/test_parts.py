"""Files that are merely numbered are one operation only if their pictures run on."""

import numpy as np
import pytest
from scipy import ndimage

from support import new_study, steps, work_through, write_video
from surgtwin.inputs import InputError
from surgtwin.inputs.video import cuts
from surgtwin.inputs.video.file import VideoFile
from surgtwin.inputs.video.source import Size
from surgtwin.stages.base.registry import load_study
from surgtwin.storage_schema import digests

HEIGHT, WIDTH = 72, 128


def texture(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(HEIGHT, 2 * WIDTH)), 2)
    return ((120 + 250 * noise)[..., None] * [1, 0.6, 0.5]).clip(0, 255).astype(np.uint8)


def scene(seed, start=0):
    """Twelve pictures of a slow pan, with the black border and the fixed inset that all scenes share."""
    pictures = np.array([texture(seed)[:, n // 2 : n // 2 + WIDTH] for n in range(start, start + 12)])
    pictures[:, :, :16] = 0
    pictures[:, :, -50:] = texture(99)[:, :50]
    return list(pictures)


def with_files(root, files, settings=""):
    new_study(root, settings)
    for name, pictures in files.items():
        (path := root / "videos" / name).parent.mkdir(exist_ok=True)
        write_video(path, pictures, options={"preset": "ultrafast"})
    return load_study(root)


@pytest.mark.parametrize("name", ["{}.ts", "lyon_0{}.mp4"])
def test_numbered_files_that_run_on_are_joined(tmp_path, name):
    files = {f"lyon/{name.format(n + 1)}": scene(1, 12 * n) for n in range(3)}
    study = with_files(tmp_path, files | {"whole.mp4": scene(2)})
    assert len(study.recording("lyon").open().timeline.time_s) == 36
    assert study.joined_files() == {"lyon": [name.format(n) for n in (1, 2, 3)]}


@pytest.mark.parametrize("name", ["0{}.mp4", "lyon_0{}.mp4", "pt{}.mp4", "0{}_part1.mp4"])
def test_one_cut_that_does_not_run_on_raises_a_question(tmp_path, name):
    scenes = enumerate([scene(1), scene(1, 12), scene(2)], 1)
    study = with_files(tmp_path, {f"lyon/{name.format(n)}": pictures for n, pictures in scenes})
    with pytest.raises(InputError, match=f"holds {name.format(2)} and {name.format(3)}, .*subfolders"):
        study.recording("lyon")
    assert study.joined_files() == {}


CARD = texture(7)[:, :WIDTH]
FADE = [(CARD * level).astype(np.uint8) for level in np.linspace(0.3, 1, 10)]


@pytest.mark.parametrize(
    "between",
    [[0 * CARD] * 10, [0 * CARD + 200] * 10, [CARD] * 10, [CARD], FADE],
    ids=["black", "blank", "title card", "flash of a card", "fading card"],
)
def test_the_same_still_picture_on_both_sides_proves_nothing(tmp_path, between):
    study = with_files(tmp_path, {"a/1.mp4": scene(1) + between, "a/2.mp4": between[::-1] + scene(2)})
    with pytest.raises(InputError, match="could be parts"):
        study.recording("a")


@pytest.mark.parametrize(
    ("name", "settings"), [("part{}.mp4", ""), ("{}.mp4", "frames.subfolders = 'parts'")]
)
def test_files_that_are_said_to_be_parts_need_no_proof(tmp_path, name, settings):
    study = with_files(tmp_path, {f"a/{name.format(n)}": scene(n) for n in (1, 2)}, settings)
    assert study.joined_files() == {"a": [name.format(1), name.format(2)]}


@pytest.mark.parametrize(("second", "state"), [(scene(1, 12), "current"), (scene(2), "failed")])
def test_stored_results_stay_current_only_if_the_files_were_rightly_joined(tmp_path, second, state):
    with_files(tmp_path, {"a/1.mp4": scene(1), "a/2.mp4": second}, "frames.subfolders = 'parts'")
    work_through(tmp_path, ["frames"])
    assert steps(new_study(tmp_path), ["frames"])["a: frames"].state == state


def test_a_cut_is_judged_once_and_again_when_a_file_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLED_NS", 0)
    with_files(tmp_path, {"a/1.mp4": scene(1), "a/2.mp4": scene(1, 12)}).recording("a")
    with monkeypatch.context() as patch:
        patch.delattr(cuts, "runs_on")
        assert list(load_study(tmp_path).joined_files()) == ["a"]
    assert with_files(tmp_path, {"a/2.mp4": scene(2)}).joined_files() == {}


def test_a_real_clip_runs_on_into_itself_and_not_into_another(data, tmp_path):
    own, other = (
        list(VideoFile(data / f"clips/videos/hook_{letter}.mp4").pictures(range(100, 120), Size(428, 240)))
        for letter in "ab"
    )
    files = {"one/1.mp4": own[:10], "one/2.mp4": own[10:], "two/1.mp4": own[:10], "two/2.mp4": other[10:]}
    assert list(with_files(tmp_path, files).joined_files()) == ["one"]
