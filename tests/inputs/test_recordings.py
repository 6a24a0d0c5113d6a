import os
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from recorders import sample
from support import number_in, numbered, write_video
from surgtwin.inputs import InputError
from surgtwin.inputs.video.recording import Recording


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


def test_29_97_fps_does_not_drift_in_two_hours(tmp_path):
    """Ten seconds are encoded, and their packets repeated."""
    rate, path = Fraction(30000, 1001), tmp_path / "long.mkv"
    with av.open(write_video(tmp_path / "v.mp4", 300, rate, options={"bf": "0", "g": "10"})) as short:
        packets = [(bytes(each), each.is_keyframe) for each in short.demux(video=0) if each.size]
        with av.open(path, "w") as output:
            stream = output.add_stream_from_template(short.streams.video[0])
            for n in range(216_000):
                packet = av.Packet(packets[n % 300][0])
                packet.stream, packet.time_base, packet.pts, packet.dts = stream, 1 / rate, n, n
                packet.is_keyframe = packets[n % 300][1]
                output.mux(packet)
    numbers, time_s, pictures = sample(path, skip=7190)
    assert np.abs(time_s - np.arange(7190, 7208)).max() < 1 / rate
    assert numbers[10] == 215_785  # 7200 s at this rate are 215,784.2 frames.
    assert [number_in(picture) for picture in pictures] == [n % 300 for n in numbers]


def test_a_variable_rate_is_sampled_by_time(tmp_path):
    ticks = [*range(25), *range(25, 75, 5), *range(75, 101)]
    path = write_video(tmp_path / "v.mp4", [numbered(tick) for tick in ticks], ticks=ticks)
    numbers, time_s, pictures = sample(path)
    assert [number_in(picture) / 25 for picture in pictures] == time_s.tolist() == [0, 1, 2, 3, 4]
    assert numbers == [0, 25, 30, 35, 60]
    assert not Recording.at(path).open().timeline.missing_s().any()


def test_time_starts_at_the_first_picture_and_a_gap_is_not_filled(tmp_path):
    path = write_video(tmp_path / "v.mkv", 60, ticks=[*range(500, 530), *range(625, 655)])
    numbers, time_s, pictures = sample(path)
    assert numbers == [number_in(picture) for picture in pictures] == [0, 25, 30, 55]
    assert time_s.tolist() == [0, 1, 5, 6]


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


@pytest.mark.parametrize(
    ("name", "codec", "flags"),
    [
        ("v.mp4", "libx264", {}),
        ("v.mp4", "libx264", {"movflags": "faststart"}),
        ("v.mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
        ("v.mkv", "libx264", {}),
        ("v.avi", "mjpeg", {}),
        ("v.wmv", "wmv2", {}),
    ],
)
def test_an_empty_or_cut_off_file_is_refused(tmp_path, name, codec, flags):
    path = write_video(tmp_path / name, 300, codec=codec, container_options=flags)
    assert len(sample(path)[0]) == 12
    size = path.stat().st_size
    for keep in (0.97, 0.9, 0.7, 0.41, 0.2, 0):
        os.truncate(path, int(size * keep) | (keep > 0))
        with pytest.raises(InputError, match=rf"{name} (cannot be read as video|is cut off|is empty)"):
            sample(path)


def test_a_recorders_own_codec_is_refused_by_name_and_breaks_no_estimate(tmp_path):
    path = write_video(tmp_path / "v.avi", 5, codec="mjpeg")
    path.write_bytes(path.read_bytes().replace(b"MJPG", b"QQQQ"))
    assert Recording.at(path).rough_size(1)[0] == 0
    with pytest.raises(InputError, match="uses a codec that FFmpeg cannot decode"):
        sample(path)


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_an_avi_that_starts_between_keyframes_keeps_its_times(tmp_path, codec):
    whole = write_video(
        tmp_path / "whole.avi",
        100,
        codec=codec,
        options={"g": "20", "bf": "0", "sc_threshold": "1000000000" if codec == "mpeg4" else "0"},
    )
    with av.open(whole) as source, av.open(tmp_path / "v.avi", "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for tick, packet in enumerate([each for each in source.demux() if each.size][13:]):
            packet.stream, packet.pts, packet.dts = stream, tick, tick
            output.mux(packet)
    numbers, _, pictures = sample(tmp_path / "v.avi")
    assert [number_in(picture) - 20 for picture in pictures] == numbers == [0, 25, 50, 75]


def test_sound_alone_is_refused(tmp_path):
    with av.open(tmp_path / "v.mp4", "w") as output:
        add_sound(output, "aac")
    with pytest.raises(InputError, match="has no video stream"):
        sample(tmp_path / "v.mp4")


def test_a_playlist_under_a_videos_name_is_not_followed(tmp_path):
    write_video(tmp_path / "other.mp4", 5)
    (tmp_path / "v.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(InputError, match="cannot be read as video"):
        sample(tmp_path / "v.mp4")


def test_parts_are_one_video_with_continuous_time(tmp_path):
    for part in range(10):
        pictures = [numbered(n) for n in range(15 * part, 15 * part + 15)]
        write_video(tmp_path / f"part{part + 1}.{('mp4', 'ts')[part % 2]}", pictures, ticks=range(40, 55))
    numbers, time_s, pictures = sample(tmp_path)
    assert numbers == [number_in(picture) for picture in pictures] == list(range(0, 150, 25))
    np.testing.assert_allclose(time_s, range(6))
    np.testing.assert_array_equal(sample(tmp_path, skip=4)[2], pictures[4:])
    planned = Recording.at(tmp_path)
    write_video(tmp_path / "part11.mp4", 1)
    with pytest.raises(InputError, match="changed while"):
        planned.open()


def add_sound(output, codec):
    sound = output.add_stream(codec, 8000, layout="mono", bit_rate=32000)
    silence = av.AudioFrame.from_ndarray(np.zeros((1, 6 * 8000), np.float32), "fltp", "mono")
    silence.sample_rate, silence.pts = 8000, 0
    output.mux(sound.encode(silence) + sound.encode())


def test_sound_that_outlasts_the_picture_is_no_damage(tmp_path):
    path = write_video(
        tmp_path / "v.wmv", 60, codec="wmv2", prepare=lambda stream: add_sound(stream.container, "wmav2")
    )
    assert sample(path)[0] == [0, 25, 50]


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
