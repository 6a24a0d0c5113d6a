"""Whatever a recorder did to a picture, it comes out upright, with square pixels and the right colours."""

from fractions import Fraction

import numpy as np
import pytest

from recorders import join_streams, sample, write_colour, write_fields
from support import new_study, number_in, numbered, result, steps, work_through, write_lossless, write_video
from surgtwin.inputs import InputError
from surgtwin.methods.imaging.content_box import ContentBoxTracker

LIVER = (170, 50, 40)


@pytest.mark.parametrize(
    ("size", "matrix", "options"),
    [
        ((64, 48), "601", {}),
        ((64, 48), "709", {}),
        ((64, 48), "709", {"full": True}),
        ((64, 48), "601", {"full": True}),
        ((64, 48), "709", {"bits": 10, "codec": "libx265"}),
        ((64, 48), "709", {"bits": 10, "full": True}),
        ((720, 576), "601", {"tagged": False}),
        ((1280, 720), "709", {"tagged": False}),
        ((1280, 720), "601", {}),
        ((3840, 2160), "709", {"bits": 10}),
    ],
)
def test_colours_are_right(tmp_path, size, matrix, options):
    (picture,) = sample(write_colour(tmp_path / "v.mp4", LIVER, size, matrix, **options))[2]
    assert picture.shape == (*size[::-1], 3)
    np.testing.assert_allclose(picture[20, 20], LIVER, atol=2)


def test_a_wide_gamut_is_brought_to_the_usual_one(tmp_path):
    to_2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]  # BT.2087.
    wide = 255 * (to_2020 @ np.divide(LIVER, 255) ** 2.4) ** (1 / 2.4)
    path = write_colour(tmp_path / "v.mp4", wide, (64, 48), "2020", bits=10, color_primaries=9, color_trc=14)
    np.testing.assert_allclose(sample(path)[2][0][20, 20], LIVER, atol=6)


@pytest.mark.parametrize(("transfer", "name"), [(16, "PQ"), (18, "HLG")])
def test_hdr_is_refused_by_name(tmp_path, transfer, name):
    path = write_colour(tmp_path / "v.mov", LIVER, (64, 48), "2020", bits=10, color_trc=transfer)
    with pytest.raises(InputError, match=rf"v\.mov is HDR video \({name}\)"):
        sample(path)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_turned_or_mirrored_video_comes_out_upright(tmp_path, turns, mirrored):
    stored = np.rot90(numbered(5)[:, :: -1 if mirrored else 1], -turns).copy()
    path = write_video(
        tmp_path / "v.mp4", [stored], prepare=lambda it: it.set_display_rotation(90 * turns, hflip=mirrored)
    )
    (picture,) = sample(path)[2]
    assert picture.shape == (96, 192, 3)
    assert number_in(picture) == 5


def test_a_prompt_lands_on_its_object_in_a_turned_video_with_wide_pixels(tmp_path):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(90)

    root, upright = new_study(tmp_path, "frames.longest_side = 128"), np.zeros((256, 192, 3), np.uint8)
    marked = upright.copy()
    marked[190:210, 30:50] = 255
    stored = [np.rot90(each[::2], -1).copy() for each in (upright, marked, upright)]
    write_video(root / "videos/v.mp4", stored, rate=2, prepare=prepare)
    (root / "prompts/v.csv").write_text("time_s,instance,x,y\n0:00.5,hook,40,200")
    work_through(root, ["prompts"])
    rgb = result(root, "v", "prompts")["rgb"][0]
    assert rgb.shape == (128, 96, 3)
    assert rgb.sel(x=40, y=200, method="nearest").min() > 230
    assert rgb.sel(x=40, y=170, method="nearest").max() < 20


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(("name", "codec"), [("v.ts", "libx264"), ("v.mpg", "mpeg2video")])
def test_an_interlaced_frame_shows_the_moment_of_its_first_field(tmp_path, name, codec, first):
    woven = [numbered(2 * n + 1, 1296, 96) for n in range(30)]
    for n, picture in enumerate(woven):
        picture[first::2] = numbered(2 * n, 1296, 96)[first::2]
    options = {"flags": "+ildct+ilme", "b": "20M"}
    plain = write_video(tmp_path / f"plain-{name}", woven[:1], codec=codec, options={"b": "20M"})
    path = write_video(tmp_path / name, woven, codec=codec, options=options, fields=("tff", "bff")[first])
    pictures = sample(path)[2]
    assert [number_in(picture) for picture in pictures] == [0, 50]
    assert np.ptp(pictures[1][4:40, 50, 1]) < 12
    np.testing.assert_allclose(pictures[0][80, 600], sample(plain)[2][0][80, 600], atol=3)


def test_two_fields_that_are_stored_apart_are_one_frame(tmp_path):
    path = write_fields(tmp_path / "v.mts", [16 + tick if tick % 2 == 0 else 235 for tick in range(120)])
    numbers, time_s, pictures = sample(path)
    assert (numbers, time_s.tolist()) == ([0, 25, 50], [0, 1, 2])
    np.testing.assert_allclose([picture.mean() for picture in pictures], [0, 58.2, 116.4], atol=1)
    np.testing.assert_array_equal(sample(path, skip=2)[2], pictures[2:])


def test_after_a_change_of_size_pictures_keep_their_shape(tmp_path):
    def part(start, width, height, pixel=1):
        def prepare(stream):
            stream.codec_context.sample_aspect_ratio = Fraction(pixel)

        pictures = [numbered(n, width, height) for n in range(start, start + 25)]
        return write_video(tmp_path / f"{start}.ts", pictures, options={"bf": "0"}, prepare=prepare)

    parts = [part(0, 192, 96), part(25, 384, 192), part(50, 96, 96), part(75, 48, 48, pixel=2)]
    path = join_streams(tmp_path / "v.ts", parts)
    first, larger, square, wide_pixels = pictures = sample(path)[2]
    assert [number_in(each) for each in (first, larger, square[:, 48:144], wide_pixels)] == [0, 25, 50, 75]
    assert not square[:, :48].any()
    np.testing.assert_array_equal(sample(path, skip=2)[2], pictures[2:])


@pytest.mark.parametrize("width", [192, 96])
def test_one_eye_is_taken_of_stereo_at_full_or_half_width(tmp_path, width):
    both = np.hstack([numbered(1, width, 108), numbered(2, width, 108)])
    root = new_study(tmp_path, "[frames]\neye = 'right'\nstereo = ['robot*']")
    write_video(root / "videos/Robot 1.mp4", [both])
    write_video(root / "videos/flat.mp4", [numbered(7)])
    work_through(root, ["frames"])
    robot, flat = (result(root, name, "frames")["rgb"][0].to_numpy() for name in ("Robot 1", "flat"))
    assert (robot.shape, number_in(robot), number_in(flat)) == ((108, 192, 3), 2, 7)
    assert number_in(sample(root / "videos/Robot 1.mp4", eye="left")[2][0]) == 1


def test_a_gap_is_recorded_and_status_says_so(tmp_path):
    write_video(new_study(tmp_path) / "videos/v.mkv", 60, ticks=[*range(500, 530), *range(625, 655)])
    work_through(tmp_path, ["frames"])
    assert result(tmp_path, "v", "frames")["gap_s"].to_numpy().tolist() == [0, 0, 3.8, 0]
    assert "gaps: 4 s in all, the first after 1 s" in steps(tmp_path, ["frames"])["v: frames"].reason


def scope(radius=70, light=150, fade=None):
    y, x = np.ogrid[-50:50, -100:100]
    level = light * (x**2 + y**2 < radius**2) * (np.exp(-(x**2 + y**2) / fade**2) if fade else 1)
    return (level[..., None] * [1, 0.3, 0.2]).astype(np.uint8)


def boxes(pictures):
    steady = ContentBoxTracker()
    return np.array([steady.update(rgb, t) * (200, 100, 200, 100) for t, rgb in enumerate(pictures)])


def test_the_content_box_holds_through_black_text_and_a_long_dark_scene():
    with_text, only_text = scope(), scope(0)
    with_text[2:10, 140:198] = only_text[2:10, 140:198] = 255
    with_text[20:90, 3:20] = 255
    pictures = [scope(0), scope(), with_text, only_text, scope(0), *[scope(light=60, fade=40)] * 200, scope()]
    first, *others = boxes(pictures)
    assert first.tolist() == [0, 0, 200, 100]
    assert len(np.unique(others, axis=0)) == 1
    np.testing.assert_allclose(others[0], [30, 0, 170, 100], atol=1)


def test_the_content_box_follows_a_zoom_out_within_two_minutes_and_a_zoom_in_at_once():
    left = boxes([scope(200), *[scope(60)] * 120, scope(200)])[:, 0]
    assert (left[0], left[50], left[120], left[121]) == (0, 0, pytest.approx(40, abs=1), 0)


def test_the_content_box_of_a_clip_that_ends_black_with_text_never_moves(data):
    steady, pictures = ContentBoxTracker(), sample(data / "clips/videos/bag_then_black.mp4")[2]
    found = np.unique([steady.update(rgb, t) for t, rgb in enumerate(pictures)], axis=0)
    np.testing.assert_allclose(found * (854, 480, 854, 480), [[74, 0, 832, 480]], atol=4)


def test_a_resumed_run_remembers_the_content_box(tmp_path):
    write_lossless(new_study(tmp_path) / "videos/v.mp4", [scope(), *[scope(0)] * 40], rate=1)
    stage = steps(tmp_path, ["frames"])["v: frames"].job.stage
    first, second = stage.blocks({}, 0, {})
    (resumed,) = stage.blocks({}, 32, first.state)
    assert resumed.values["content_box"].tolist() == second.values["content_box"].tolist()
    assert resumed.values["content_box"][0, 0] > 25
