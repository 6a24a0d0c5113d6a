import os
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from support import number_in, numbered, write_video
from surgtwin.inputs import InputError
from surgtwin.inputs.recording import Recording


def sample(path, fps=1, numbering_fps=None, skip=0):
    source = Recording.at(path, numbering_fps).open()
    positions = source.timeline.sample(fps)[skip:]
    pictures = list(source.pictures(positions.tolist(), source.size))
    return source.timeline.number[positions].tolist(), source.timeline.time_s[positions], pictures


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("v.mp4", "libx264", {"g": "30", "bf": "3"}),
        ("v.mp4", "libx264", {"g": "12", "bf": "3", "x264-params": "open-gop=1:b-adapt=0"}),
        ("v.MOV", "libx265", {"g": "16", "x265-params": "log-level=none"}),
        ("v.mkv", "libx264", {"g": "30"}),
        ("v.ts", "libx264", {"g": "30"}),
        ("v.avi", "libx264", {"g": "30", "bf": "3"}),
        ("v.avi", "mpeg4", {"bf": "2"}),
        ("v.avi", "mjpeg", {}),
        ("v.mpg", "mpeg2video", {"bf": "2"}),
        ("v.wmv", "wmv2", {}),
    ],
)
def test_25_fps_gives_frames_0_25_50_and_a_later_start_gives_the_same_pictures(
    tmp_path, name, codec, options
):
    path = write_video(tmp_path / name, 130, codec=codec, options=options)
    numbers, time_s, pictures = sample(path)
    assert numbers == [number_in(picture) for picture in pictures] == [0, 25, 50, 75, 100, 125]
    assert time_s.tolist() == [0, 1, 2, 3, 4, 5]
    assert np.abs(pictures[2][80, 96].astype(int) - (200, 100, 30)).max() <= 6
    np.testing.assert_array_equal(sample(path, skip=3)[2], pictures[3:])
    assert [number_in(picture) for picture in sample(path, fps=100)[2]] == list(range(130))


def test_29_97_fps_does_not_drift(tmp_path):
    numbers, time_s, pictures = sample(write_video(tmp_path / "v.mp4", 3100, Fraction(30000, 1001)))
    assert numbers[100] == number_in(pictures[100]) == 2997
    assert np.abs(time_s - np.arange(len(time_s))).max() < 1001 / 30000


def test_time_starts_at_the_first_picture_and_a_gap_is_not_filled(tmp_path):
    path = write_video(tmp_path / "v.mkv", 60, ticks=[*range(500, 530), *range(625, 655)])
    numbers, time_s, pictures = sample(path)
    assert numbers == [number_in(picture) for picture in pictures] == [0, 25, 30, 55]
    assert time_s.tolist() == [0, 1, 5, 6]


def test_a_rotated_video_comes_out_upright(tmp_path):
    on_its_side = [np.ascontiguousarray(np.rot90(numbered(5), -1))]
    path = write_video(
        tmp_path / "v.mp4", on_its_side, prepare=lambda stream: stream.set_display_rotation(90)
    )
    (picture,) = sample(path)[2]
    assert picture.shape == (96, 192, 3)
    assert number_in(picture) == 5


def test_wide_pixels_come_out_square(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    assert sample(write_video(tmp_path / "v.mp4", 1, prepare=widen))[2][0].shape == (96, 256, 3)


def test_real_frames_equal_those_of_decoding_everything(data):
    path = data / "clips/videos/hook_b.mp4"
    with av.open(path) as container:
        every = [
            frame.to_ndarray(format="rgb24")
            for n, frame in enumerate(container.decode(video=0))
            if n % 25 == 0
        ]
    numbers, _, pictures = sample(path)
    assert numbers == list(range(0, 800, 25))
    # FFmpeg's default conversion rounds more coarsely than ours.
    assert np.abs(np.array(pictures, np.int16) - every).mean(axis=(1, 2, 3)).max() < 1.5


@pytest.mark.parametrize("keep", [0, 0.6])
@pytest.mark.parametrize("flags", [{}, {"movflags": "faststart"}])
def test_an_empty_or_cut_off_file_is_refused(tmp_path, keep, flags):
    path = write_video(tmp_path / "v.mp4", 500, container_options=flags)
    os.truncate(path, int(path.stat().st_size * keep))
    with pytest.raises(InputError, match=r"v\.mp4 (cannot be read as video|is cut off)"):
        sample(path)


@pytest.mark.parametrize(("name", "codec"), [("v.mkv", "libx264"), ("v.avi", "mpeg4")])
def test_other_containers_that_announce_more_than_they_hold_are_refused(tmp_path, name, codec):
    path = write_video(tmp_path / name, 500, codec=codec)
    os.truncate(path, int(path.stat().st_size * 0.7))
    with pytest.raises(InputError, match="is cut off"):
        sample(path)


def test_damage_inside_a_matroska_file_does_not_shift_the_frame_numbers(tmp_path):
    content = bytearray((path := write_video(tmp_path / "v.mkv", 1000, options={"g": "25"})).read_bytes())
    content[len(content) // 2 : len(content) // 2 + 300] = bytes(300)
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        sample(path)


def test_sound_that_outlasts_the_picture_is_no_damage(tmp_path):
    def add_sound(stream):
        sound = stream.container.add_stream("wmav2", 8000, layout="mono", bit_rate=32000)
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 6 * 8000), np.float32), "fltp", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        stream.container.mux(sound.encode(silence) + sound.encode())

    assert sample(write_video(tmp_path / "v.wmv", 60, codec="wmv2", prepare=add_sound))[0] == [0, 25, 50]


def test_a_file_that_changed_after_planning_is_refused(tmp_path):
    recording = Recording.at(write_video(tmp_path / "v.mp4", 10), None)
    write_video(tmp_path / "v.mp4", 20)
    with pytest.raises(InputError, match="changed while"):
        recording.open()


@pytest.fixture
def folder(tmp_path):
    for number in (100, 200, 1000, 1010):
        Image.fromarray(numbered(number)).save(tmp_path / f"case7_{number}.PNG")
    for stray in ("Thumbs.db", "._case7_100.PNG"):
        (tmp_path / stray).write_text("not a picture")
    return tmp_path


def test_pictures_are_timed_by_the_last_number_in_their_names_and_never_repeated(folder):
    numbers, time_s, pictures = sample(folder, numbering_fps=25)
    assert numbers == [100, 200, 1000]
    assert time_s.tolist() == [4, 8, 40]
    np.testing.assert_array_equal(pictures, [numbered(number) for number in numbers])


def test_sixteen_bit_pictures_are_not_clipped_to_white(tmp_path):
    Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)).save(tmp_path / "0.png")
    assert (sample(tmp_path, numbering_fps=1)[2][0] == 100).all()


def test_a_video_among_pictures_is_not_passed_over(folder):
    write_video(folder / "part1.mp4", 1)
    with pytest.raises(InputError, match=r"part1\.mp4 lies in a folder"):
        sample(folder, numbering_fps=25)


def test_the_numbering_of_pictures_is_never_guessed(folder):
    with pytest.raises(InputError, match=r"Set \[frames\] numbering_fps"):
        sample(folder)


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("0200.png", (192, 96), "same number"),
        ("cover.png", (192, 96), "no number"),
        ("300.png", (9, 9), "one size"),
    ],
)
def test_a_picture_that_does_not_belong_is_named(folder, name, size, message):
    Image.new("RGB", size).save(folder / name)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        sample(folder, numbering_fps=25)
