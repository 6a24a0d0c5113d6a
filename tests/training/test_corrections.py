"""The prompter learns from what a user's corrections vouch for, and not from its own guesses."""

import numpy as np
import pytest
import xarray as xr

import surgtwin
from support import edit, write_lossless
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import model_states
from surgtwin.stages.base.registry import load_study
from surgtwin.training.prompter import train
from surgtwin.training.prompter.examples import from_video

INSTANCES = ["left_grasper", "top_grasper", "hook", "scissors"]


def twin(tracks, marks):
    """A frame every 10 s. In a track, U and P are the user's and the prompter's starts, and - goes on."""
    rows = np.array([list(tracks.get(name, " " * 10)) for name in INSTANCES]).T
    present, time_s = rows != " ", 10.0 * np.arange(10)
    each = ("frame", "instance")
    masks = {
        "present": (each, present),
        "prompted_by": (each, np.select([rows == "U", rows == "P"], ["user", "prompter"], "")),
        "mask": ((*each, "y", "x"), present[..., None, None] & np.eye(4, dtype=bool)[:, None]),
        "unnamed": (("frame", "y", "x"), np.zeros((10, 1, 4), bool)),
    }
    when, instance, kind = zip(*marks, strict=True)
    prompts = {
        "picture_time_s": ("picture", time_s),
        "mark_picture": ("mark", list(when)),
        "mark_instance": ("mark", list(instance)),
        "mark_kind": ("mark", list(kind)),
        "proposing": (each, np.ones_like(present) & (np.array(INSTANCES) != "scissors")),
    }
    coordinates = {"instance": INSTANCES, "time_s": ("frame", time_s)}
    inputs = {"masks": masks, "prompts": prompts, "frames": {"rgb": ("frame", np.arange(10))}}
    examples = from_video(
        {name: xr.Dataset(each, coordinates) for name, each in inputs.items()}, INSTANCES, None
    )
    return {int(example.picture()): example for example in examples}


def test_a_renamed_track_teaches_until_it_breaks_and_its_old_name_is_absent_where_she_said_so():
    marks = [(0, "", "auto"), (2, "scissors", "mask"), (2, "hook", "gone"), (2, "hook", "auto")]
    examples = twin({"hook": "P-     P--", "scissors": "  U-- --  ", "left_grasper": "P---------"}, marks)
    assert {row: dict(each.in_view) for row, each in examples.items()} == {
        2: {"hook": False, "scissors": True},
        3: {"scissors": True},
        4: {"scissors": True},
    }


def test_a_correction_speaks_for_a_minute_and_only_for_its_own_grasper():
    examples = twin(
        {"left_grasper": "P---------", "top_grasper": " U--------"},
        [(0, "", "auto"), (1, "top_grasper", "mask")],
    )
    assert list(examples) == [1, 2, 3, 4, 5, 6, 7]
    surely, maybe = examples[1].drawing()["grasper"]
    assert (surely[0].tolist(), maybe[0].tolist()) == ([0, 1, 0, 0], [1, 1, 0, 0])
    assert list(twin({"hook": "U--P------"}, [(0, "", "auto"), (0, "hook", "mask")])) == [0, 1, 2]


@pytest.mark.parametrize(
    ("listed", "has_datasets", "chosen"),
    [("['a']", False, ["a", "e"]), ("[]", False, ["a", "b", "e"]), ("[]", True, ["e"])],
)
def test_corrections_count_in_every_video_that_is_not_held_out(toy, listed, has_datasets, chosen):
    edit(toy / "surgtwin.toml", "train = ['a', 'b']", f"train = {listed}")
    for shade, name in enumerate("ef"):
        write_lossless(toy / f"videos/{name}.mp4", np.full((2, 64, 64, 3), shade, np.uint8), rate=1)
    click, auto = "0,hook,point,5,5\n", "0,,auto\n"
    for name, rows in {
        "a": click,
        "c": click + auto,
        "d": click + auto,
        "e": click + auto,
        "f": auto,
    }.items():
        (toy / f"prompts/{name}.csv").write_text(f"time_s,instance,kind,x,y\n{rows}")
    (toy / "labels/b-tool.txt").write_text("Frame\tHook\n0\t1\n")
    assert train._videos(Context(load_study(toy)), has_datasets) == chosen


def test_prompts_that_are_saved_while_it_reads_its_videos_leave_the_prompter_stale(released, monkeypatch):
    def from_videos(context, videos):
        edit(released / "prompts/first.csv", "y2\n", "y2\n0,scissors,point,50,50\n")
        return {video: [train.Example({"hook": True}, None)] for video in videos}

    monkeypatch.setattr(train, "_from_videos", from_videos)
    monkeypatch.setattr(
        train.PrompterFitting, "adapt", lambda _, base, *more: (base.weights.read_bytes(), None)
    )
    surgtwin.Study(released).train("prompter", adapt=True)
    states = {name: reason for name, _, reason in model_states(Context(load_study(released)))}
    assert states["prompter"] == "The prompts of first have changed since it was trained."
