"""Corruptions, and the restoring of colours."""

import colorsys

import numpy as np
import pytest

from surgtwin.demo.operation import Operation
from surgtwin.demo.phantom import Phantom
from surgtwin.methods.imaging.colours import restored
from surgtwin.methods.imaging.corruptions import KINDS, SEVERITIES, Corruption


@pytest.fixture(scope="module")
def picture():
    return Phantom(Operation(1)).view(12).rgb[::2, ::2]


def distance(a, b):
    return np.abs(a.astype(float) - b).mean()


@pytest.mark.parametrize(
    ("severity", "h", "v", "c"),
    [(1, 0.05, 0.1, 0.4), (2, 0.1, 0.2, 0.3), (3, 0.15, 0.3, 0.2), (4, 0.2, 0.4, 0.1), (5, 0.25, 0.5, 0.05)],
)
def test_cholec80_c_is_hue_then_brightness_then_contrast_rounded_once(severity, h, v, c):
    rgb = np.random.default_rng(0).integers(256, size=(1, 300, 3), dtype=np.uint8)
    rgb[0, :3] = [[0, 0, 0], [255, 255, 255], [90, 90, 90]]
    hsv = (colorsys.rgb_to_hsv(*pixel) for pixel in rgb[0] / 255)
    x = np.array([colorsys.hsv_to_rgb((hue + h) % 1, s, min(1, value + v)) for hue, s, value in hsv])
    expected = 255 * (x.mean(0) + c * (x - x.mean(0)))
    assert np.abs(Corruption("cholec80-c", severity).apply(rgb, 0)[0] - expected).max() < 0.501


@pytest.mark.parametrize("kind", KINDS)
def test_a_corruption_grows_with_its_severity_and_repeats_exactly(kind, picture):
    changed = [Corruption(kind, severity).apply(picture, 3, seed=7) for severity in SEVERITIES]
    assert (np.diff([0, *(distance(each, picture) for each in changed)]) > 0).all()
    np.testing.assert_array_equal(Corruption.named(f"{kind}-3").apply(picture, 3, seed=7), changed[2])


def test_smoke_drifts_without_a_jump_and_a_smear_stays(picture):
    smoke = [Corruption("smoke", 3).apply(picture, time_s) for time_s in range(17)]
    assert max(map(distance, smoke, smoke[1:])) < distance(smoke[0], smoke[8]) / 3
    smear = Corruption("smear", 3)
    np.testing.assert_array_equal(smear.apply(picture, 0), smear.apply(picture, 900))
    assert distance(smear.apply(picture, 0), smear.apply(picture, 0, seed=1)) > 1


def test_ordinary_and_empty_pictures_are_left_as_they_are(picture, real_frames):
    noise = np.random.default_rng(0).integers(3, size=picture.shape, dtype=np.uint8)
    for rgb in (picture, *real_frames, 0 * picture, noise, 0 * picture + 200):
        assert restored(rgb) is rgb
    assert restored(4 * noise).max() <= 32


@pytest.mark.parametrize("kind", ["cholec80-c", "contrast"])
def test_restoring_undoes_most_of_a_change_apart_from_the_exposure(kind, real_frames):
    changed = Corruption(kind, 3).apply(clean := real_frames[0], 0)
    before, after = (
        distance(rgb * (clean.mean() / rgb.mean()), clean) for rgb in (changed, restored(changed))
    )
    assert after < before / 2


@pytest.mark.parametrize("severity", [3, 4, 5])
def test_a_turned_hue_comes_back_to_red(severity, real_frames):
    changed = Corruption("hue", severity).apply(real_frames[0], 0)
    before, after = (360 * colorsys.rgb_to_hsv(*rgb.mean((0, 1)))[0] for rgb in (changed, restored(changed)))
    assert before > 50
    assert 0 < after < 10
