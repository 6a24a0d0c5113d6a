"""A small fault costs a few pictures. Those that remain are exact, and keep their times and numbers."""

from functools import cache

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recorders import break_packet, every_picture, packet_spans, sample, textured, write_fields
from support import number_in, write_video
from surgtwin.inputs import InputError
from surgtwin.inputs.video import file
from surgtwin.inputs.video.recording import Recording
from surgtwin.inputs.video.source import DamagedPicture

COUNT = 50
X264 = {"g": "10", "bf": "2", "preset": "veryfast", "x264-params": "scenecut=0:b-adapt=0"}
X265 = {"g": "10", "preset": "ultrafast", "x265-params": "log-level=none:pools=none"}
MPEG = {"g": "10", "bf": "2", "b": "3M", "sc_threshold": "1000000000"}
KINDS = {
    "h264": ("libx264", X264),
    "open": ("libx264", X264 | {"x264-params": "scenecut=0:b-adapt=0:open-gop=1"}),
    "hevc": ("libx265", X265),
    "mpeg2": ("mpeg2video", MPEG),
    "mpeg4": ("mpeg4", MPEG),
    "mjpeg": ("mjpeg", {}),
}


class Original:
    """An undamaged video, and a file beside it for a damaged copy."""

    def __init__(self, folder, name, **container):
        codec, options = KINDS[name.partition(".")[0]]
        self.path = write_video(folder / name, textured(COUNT), codec=codec, options=options, **container)
        self.bytes, self.pictures = self.path.read_bytes(), every_picture(self.path)
        assert list(map(number_in, self.pictures.values())) == list(self.pictures) == list(range(COUNT))

    def copy(self, content):
        (path := self.path.with_stem("copy")).write_bytes(content)
        return path

    def check(self, recording):
        """Return the timeline, after checking each picture and that just the others are said to be lost."""
        timeline = (source := recording.open()).timeline
        numbers = timeline.number.tolist()
        pictures = list(source.pictures(range(len(numbers)), source.size))
        assert np.array_equal(pictures, [self.pictures[n] for n in numbers])
        np.testing.assert_allclose(timeline.time_s, timeline.number / 25, atol=1e-6)
        lost = [
            n for start_s, end_s in timeline.losses for n in range(round(25 * start_s), round(25 * end_s))
        ]
        assert sorted(numbers + lost) == list(range(len(numbers + lost)))
        for position in (len(numbers) // 2, len(numbers) - 1):
            assert np.array_equal(next(source.pictures([position], source.size)), pictures[position])
        return timeline


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return cache(lambda name: Original(tmp_path_factory.mktemp("video"), name))


@settings(max_examples=20)
@given(
    st.sampled_from(["h264.ts", "open.ts", "hevc.ts", "mpeg2.ts"]), st.floats(0.03, 0.7), st.integers(1, 10)
)
def test_lost_packets_cost_only_the_pictures_up_to_a_keyframe(original, name, where, count):
    whole = original(name)
    at = int(where * len(whole.bytes)) // 188 * 188
    timeline = whole.check(Recording.at(whole.copy(whole.bytes[:at] + whole.bytes[at + 188 * count :])))
    assert timeline.number[-1] == COUNT - 1
    assert len(timeline.number) >= COUNT - 25
    assert not timeline.is_stopped


@pytest.mark.parametrize("is_aligned", [False, True])
@pytest.mark.parametrize(("name", "unit"), [("h264.ts", 188), ("hevc.ts", 188), ("mpeg2.mpg", 2048)])
def test_a_stream_that_stops_within_a_picture_loses_that_picture(original, name, unit, is_aligned):
    whole = original(name)
    start, size = max(packet_spans(whole.path)[25:], key=lambda span: span[1])
    cut = (start + size * 2 // 3) // unit * unit + 77 * (not is_aligned)
    timeline = whole.check(Recording.at(whole.copy(whole.bytes[:cut])))
    assert timeline.is_stopped
    assert timeline.losses
    assert len(timeline.number) >= 24


@pytest.mark.parametrize(("name", "options"), [("h264.mkv", {"live": "1"}), ("mjpeg.avi", {})])
def test_a_file_that_its_recorder_never_closed_is_read(tmp_path, name, options):
    whole = Original(tmp_path, name, container_options=options)
    start, size = packet_spans(whole.path)[40]
    content = bytearray(whole.bytes[: start + size // 2])
    if name.endswith(".avi"):  # Its length and its number of frames are filled in last.
        for at in (4, content.index(b"avih") + 24, content.index(b"strh") + 40):
            content[at : at + 4] = bytes(4)
    timeline = whole.check(Recording.at(whole.copy(content)))
    assert timeline.is_stopped
    assert len(timeline.number) >= 35


@pytest.mark.parametrize(("name", "options"), [("h264.mp4", {"movflags": "faststart"}), ("h264.ts", {})])
def test_a_copy_whose_second_half_is_still_zeros_is_cut_off(tmp_path, name, options):
    whole = Original(tmp_path, name, container_options=options)
    with pytest.raises(InputError, match="is cut off"):
        sample(whole.copy(whole.bytes[: len(whole.bytes) // 2].ljust(len(whole.bytes), b"\0")))


def test_a_part_is_cut_off_if_the_next_ones_clock_shows_more_than_a_picture_missing(tmp_path, original):
    whole = original("h264.ts")
    write_video(tmp_path / "part2.ts", textured(3), ticks=range(COUNT, COUNT + 3))
    (tmp_path / "part1.ts").write_bytes(whole.bytes[:-50])
    assert Recording.at(tmp_path).open().timeline.number[-3:].tolist() == [50, 51, 52]
    (tmp_path / "part1.ts").write_bytes(whole.bytes[: len(whole.bytes) // 4 | 1])
    with pytest.raises(InputError, match=r"part1\.ts is cut off"):
        sample(tmp_path)


@pytest.mark.parametrize("name", ["h264.ts", "hevc.ts", "mpeg2.mpg"])
def test_a_clock_that_starts_again_is_counted_on_and_nothing_is_lost(original, name):
    whole = original(name)
    timeline = Recording.at(path := whole.copy(whole.bytes * 2)).open().timeline
    assert (timeline.restarts_s, timeline.losses) == ((2,), ())
    np.testing.assert_allclose(timeline.time_s, np.arange(2 * COUNT) / 25)
    assert np.array_equal(list(every_picture(path).values()), list(whole.pictures.values()) * 2)


def test_a_clock_that_starts_again_after_hours_and_within_a_packet(tmp_path, original):
    late = write_video(tmp_path / "v.ts", textured(20), ticks=range(200_000, 200_020), options={"bf": "0"})
    late.write_bytes(late.read_bytes()[:-100] + original("h264.ts").bytes)
    pictures = every_picture(late)
    assert {n: number_in(each) for n, each in pictures.items() if n != 19} == {
        n: n if n < 20 else n - 20 for n in range(20 + COUNT) if n != 19
    }
    assert 19 not in pictures


def test_what_matroska_skips_shifts_no_frame_number(original):
    whole = original("h264.mkv")
    at = packet_spans(whole.path)[23][0] - 20
    timeline = whole.check(Recording.at(whole.copy(whole.bytes[:at] + bytes(300) + whole.bytes[at + 300 :])))
    assert timeline.losses
    assert timeline.number[-1] == COUNT - 1


@pytest.mark.parametrize("threads", ["1", "3"])
@pytest.mark.parametrize("name", ["h264.mp4", "open.mp4", "hevc.mp4", "mpeg2.mkv", "mpeg4.avi"])
def test_no_picture_is_given_that_is_predicted_from_a_damaged_one(original, monkeypatch, name, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    whole = original(name)
    with av.open(whole.path) as container:
        keyframe = [n for n, packet in enumerate(container.demux()) if packet.is_keyframe][2]
    recording = Recording.at(whole.copy(break_packet(whole.path, keyframe)))
    source = recording.open()
    with pytest.raises(DamagedPicture, match="is damaged at"):
        next(source.pictures([keyframe + 5], source.size))
    timeline = whole.check(recording.examined())
    assert timeline.number[0] == 0
    assert timeline.number[-1] == COUNT - 1
    assert keyframe + 5 not in timeline.number


def test_a_picture_waits_for_the_later_one_that_it_is_predicted_from(original, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    whole = original("mpeg2.mkv")  # Its second packet is the fourth picture.
    source = Recording.at(whole.copy(break_packet(whole.path, 1))).open()
    with pytest.raises(DamagedPicture):
        next(source.pictures(range(1, 10), source.size))


def test_time_counts_from_a_damaged_first_picture(original):
    whole = original("h264.mp4")
    timeline = whole.check(Recording.at(whole.copy(break_packet(whole.path, 0))).examined())
    assert timeline.number.tolist() == list(range(10, COUNT))


def test_an_avi_chunk_without_its_header_shifts_no_frame_number(original):
    whole = original("mjpeg.avi")
    at = packet_spans(whole.path)[20][0] - 8
    path = whole.copy(whole.bytes[:at] + bytes(8) + whole.bytes[at + 8 :])
    assert len(whole.check(Recording.at(path)).number) == COUNT


def test_fields_pair_up_again_after_one_is_lost(tmp_path):
    path = write_fields(tmp_path / "v.ts", [16 + tick if tick % 2 == 0 else 235 for tick in range(60)])
    whole, spans, content = every_picture(path), packet_spans(path), path.read_bytes()
    path.write_bytes(content[: spans[25][0]] + content[spans[26][0] :])
    pictures = every_picture(path)
    assert list(pictures)[-10:] == list(range(20, 30))
    assert all(np.array_equal(each, whole[n]) for n, each in pictures.items())


def test_faulty_notes_in_the_stream_are_not_taken_for_damage(tmp_path, original, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    for name, note in (("h264.ts", b"\x06"), ("hevc.ts", b"\x4e\x01")):
        whole = original(name)
        with av.open(whole.path) as source, av.open(tmp_path / name, "w") as output:
            stream = output.add_stream_from_template(source.streams.video[0])
            for old in filter(lambda packet: packet.size, source.demux()):
                at = (content := bytes(old)).index(b"\0\0\1", 5)
                new = av.Packet(content[:at] + b"\0\0\1" + note + b"\x05\x70too short\x80" + content[at:])
                new.stream, new.time_base, new.pts, new.dts = stream, old.time_base, old.pts, old.dts
                output.mux(new)
        assert len(whole.check(Recording.at(tmp_path / name)).number) == COUNT


def test_a_large_loss_is_refused(original, monkeypatch):
    monkeypatch.setattr(file, "_SMALL_LOSS_S", 0.5)
    whole = original("h264.ts")
    spans = packet_spans(whole.path)
    with pytest.raises(InputError, match="is badly damaged: 1 s of 2 s are lost"):
        sample(whole.copy(whole.bytes[: spans[15][0] + 188] + whole.bytes[spans[35][0] + 376 :]))


@settings(max_examples=40)
@given(
    st.sampled_from(["h264.ts", "mpeg2.mpg", "h264.mkv", "h264.mp4", "mpeg4.avi"]),
    st.randoms(use_true_random=True),
)
def test_any_bytes_give_a_rising_timeline_or_a_message(original, name, random):
    content = bytearray(original(name).bytes)
    for _ in range(random.randint(1, 3)):
        at = random.randrange(random.choice([600, len(content)]))
        content[at : at + random.choice([1, 4, 500])] = random.randbytes(random.choice([1, 4]))
    try:
        numbers, time_s, _ = sample(original(name).copy(content))
    except InputError as error:
        assert "copy." in str(error)
    else:
        assert (np.diff(numbers) > 0).all()
        assert (np.diff(time_s) > 0).all()
