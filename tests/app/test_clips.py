"""Clips have the recording's own pictures and rate, and nothing else of it."""

import av
import numpy as np
import pytest
import skimage.data
from PIL import Image

import surgtwin
from overlays import text, with_overlay
from support import add_settings, new_study, number_in, numbered, write_video

pytestmark = pytest.mark.usefixtures("without_prefect")

NAME = "Muster_Erika"


def clip_of(study, **options):
    (file,) = study.export("clips", **options).attrs["folder"].glob("*.mp4")
    with av.open(file) as clip:
        chapters = [
            (each["metadata"]["title"], float(each["start"] * each["time_base"])) for each in clip.chapters()
        ]
        assert not clip.streams.audio
        pictures = [frame.to_ndarray(format="rgb24") for frame in clip.decode(video=0)]
        return pictures, clip.streams.video[0].average_rate, chapters, file


@pytest.fixture
def counting(tmp_path):
    """Twelve seconds at 25 fps, with a tag and sound. Clipping comes twice."""
    root = new_study(tmp_path, "privacy = {blank_outside = false, blank_overlays = false}")
    with av.open(root / f"videos/{NAME}.mp4", "w") as output:
        output.metadata["title"] = NAME
        video, sound = (
            output.add_stream("libx264", 25, width=192, height=96),
            output.add_stream("aac", 8000, layout="mono"),
        )
        (
            silence := av.AudioFrame.from_ndarray(np.zeros((1, 96_000), "f4"), "fltp", "mono")
        ).sample_rate = 8000
        for number in range(300):
            output.mux(video.encode(av.VideoFrame.from_ndarray(numbered(number), "rgb24")))
        output.mux([*video.encode(), *sound.encode(silence), *sound.encode()])
    rows = ["0,2,Preparation", "2,4,ClippingCutting", "4,9,GallbladderDissection", "9,12,ClippingCutting"]
    (root / f"labels/{NAME}.csv").write_text("\n".join(["start,end,phase", *rows]))
    return surgtwin.Study(root)


def test_the_whole_operation_has_every_picture_and_chapters_and_no_sound_or_name(counting):
    pictures, rate, chapters, file = clip_of(counting)
    assert (list(map(number_in, pictures)), rate) == (list(range(300)), 25)
    assert chapters == [
        ("Preparation", 0),
        ("Clipping and cutting", 2),
        ("Gallbladder dissection", 4),
        ("Clipping and cutting", 9),
    ]
    assert np.abs(pictures[0][80, 90].astype(int) - numbered(0)[80, 90]).max() < 6
    assert not any(b"Muster" in each.read_bytes() + each.name.encode() for each in file.parent.iterdir())


def test_unlabelled_time_is_a_chapter_of_its_own(counting):
    (counting.root / f"labels/{NAME}.csv").write_text(
        "start,end,phase\n0,2,Preparation\n9,12,ClippingCutting"
    )
    assert clip_of(counting)[2] == [("Preparation", 0), ("Unlabelled", 2), ("Clipping and cutting", 9)]


def test_a_clip_has_each_stretch_of_a_phase_or_the_seconds_around_a_time(counting):
    pictures, rate, *_ = clip_of(counting, phase="clipping and cutting", margin_s=1)
    assert (list(map(number_in, pictures)), rate) == ([*range(25, 125), *range(200, 300)], 25)
    assert list(map(number_in, clip_of(counting, time_s="0:06", margin_s=2)[0])) == list(range(100, 200))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"phase": "Cliping cutting"}, "Did you mean 'ClippingCutting'"),
        ({"phase": "Preparation", "time_s": 3}, "either --phase or --time"),
        ({"time_s": "soon"}, "not a time"),
        ({"time_s": 13}, "no clips to export"),
        ({"phase": "GallbladderPackaging"}, "no clips to export"),
    ],
)
def test_a_clip_that_cannot_be_made_says_why(counting, options, message):
    with pytest.raises(surgtwin.InputError, match=message):
        counting.export("clips", **options)


def test_text_is_black_in_every_picture_and_the_world_outside_is_blank_even_between_two_frames(
    tmp_path, real_frames
):
    small = [np.asarray(Image.fromarray(each).resize((426, 240))) for each in real_frames]
    frames, covered = with_overlay(small, text(0.01, 0.9, 0.06))
    pictures = list(np.repeat(frames, 4, 0))
    pictures[10] = np.full_like(pictures[0], (40, 110, 160))  # Drapes, between the samples.
    pictures[-4:] = [
        np.asarray(Image.fromarray(skimage.data.astronaut()[40:180, 100:350]).resize((426, 240)))
    ] * 4
    write_video(new_study(tmp_path) / "videos/v.mp4", pictures, rate=4)
    shown = np.array(clip_of(study := surgtwin.Study(tmp_path))[0], int)
    is_blank = (np.abs(shown[:, :80] - [57, 64, 77]).max(3) < 8).mean((1, 2)) > 0.9
    assert np.flatnonzero(is_blank).tolist() == [10, *range(61, 76)]
    assert shown[~is_blank][:, covered[0]].max() < 60 < shown[0].mean((0, 1))[0]

    add_settings(tmp_path, "frames.fps = 0.2")
    with pytest.raises(surgtwin.SettingsError, match="a face could pass unseen"):
        study.export("clips")
