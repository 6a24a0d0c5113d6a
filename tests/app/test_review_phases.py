"""Labelling phases in the review page, in a real browser."""

import re
import time

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from browsing import LONG_MS, drag_boundary, go_to, opened, press, save, says, serving, shows, visit
from planted import ODD
from support import new_study, number_in, numbered, result, write_video
from surgtwin import Study
from surgtwin.inputs.label_formats import CHOLEC80
from surgtwin.review.session import ReviewSession
from surgtwin.stages.base.registry import load_study
from surgtwin.stages.frames import Sampler

LONG_NAME = "2026-03-14 theatre 4 cholecystectomy, second case"


def rows(root, video):
    table = pd.read_csv(root / f"labels/{video}-phase.csv", keep_default_na=False)
    number = {name: n for n, name in enumerate(CHOLEC80, 1)} | {"unlabelled": 0}
    return [(start, end, number[phase], *filter(None, [by])) for start, end, phase, by in table.to_numpy()]


def per_second(root, video):
    return np.concatenate(
        [np.full(int(end - start), phase - 1) for start, end, phase, *_ in rows(root, video)]
    )


@pytest.fixture
def bare(tmp_path):
    """Two videos of 100 seconds, of which nothing is known."""
    root = new_study(tmp_path / "bare")
    write_video(root / "videos/a.mp4", 100, rate=1)
    write_video(root / f"videos/{LONG_NAME}.mp4", [numbered(7)] * 100, rate=1)
    return root


def test_a_real_operation_is_labelled_from_nothing_and_a_prediction_corrected_and_learnt_from(
    data, tmp_path, page
):
    settings = "frames = {numbering_fps = 25, fps = 0.0625}\nfeatures.model = 'timm/resnet18.a1_in1k'\n"
    settings += "phase.model = 'tecno-offline'\n"
    settings += "training = {epochs = 6, calibration_folds = 0, tecno-offline = {depth = 4}}"
    root, truth = new_study(tmp_path, settings), {}
    for video in ("video01", "video04"):
        (root / "videos" / video).symlink_to(data / "cholec80-five/videos" / video)
        table = pd.read_csv(data / f"cholec80-five/labels/{video}-phase.txt", sep="\t")
        truth[video] = table["Phase"].map(CHOLEC80.index).to_numpy()[::16]

    def starts(phases):
        return np.flatnonzero(np.diff(phases, prepend=-1))

    def predicted():
        return result(root, "video04", "phase")["predicted"].to_numpy()

    def stretch_by_stretch(true_phases):
        for row in starts(true_phases):
            go_to(page, 16 * row)
            press(page, str(true_phases[row] + 1))

    with serving(root) as link:
        visit(page, link, "video01", task="phases")
        stretch_by_stretch(truth["video01"])
        press(page, "Enter", "PageDown", "Enter")  # She accepts the last phase, and saves on leaving.
        opened(page, "video04")
        assert (per_second(root, "video01")[::16] == truth["video01"]).all()
        assert all(len(row) == 3 for row in rows(root, "video01"))
        expect(page.locator("#videos")).to_contain_text("video01✓ labelled")

        press(page, "Control+Enter")
        says(page, "tecno-offline has learnt from 1 video of this study, and has predicted 2", LONG_MS)
        expect(page.locator("#job")).to_be_hidden()
        first = predicted()
        assert (first != truth["video04"]).any()
        press(page, "a")
        page.get_by_role("button", name="Accept these").click()
        expect(page.locator("#accept-all")).to_be_disabled()
        for row in starts(first)[:0:-1]:
            go_to(page, 16 * row)
            press(page, "Delete")
        stretch_by_stretch(truth["video04"])
        press(page, "Control+Enter")
        says(page, "has learnt from 2 videos", LONG_MS)

        changed = np.mean(predicted() != first)
        expect(page.locator("#videos")).to_contain_text(f"video04✓ labelled · {changed:.0%} changed")
        expect(page.locator("#phase-names")).to_contain_text("Before retraining")
    assert (per_second(root, "video04")[::16] == truth["video04"]).all()
    assert np.mean(predicted() == truth["video04"]) > np.mean(first == truth["video04"])
    for start, end, phase, *origin in rows(root, "video04"):
        agrees = first[int(start) // 16 : -(-int(end) // 16)] == phase - 1
        assert (agrees == (origin == ["prediction of tecno-offline"])).all()


def test_only_what_was_ended_or_accepted_is_saved_and_every_edit_has_a_key(bare, page):
    with serving(bare) as link:
        visit(page, link, "a", task="phases")
        page.locator("#picture").click()  # It is no prompt.
        expect(page.locator("#save")).to_be_disabled()
        go_to(page, 10)
        press(page, "1", "Shift+ArrowRight", "2")
        save(page)
        assert rows(bare, "a") == [(0, 10, 0), (10, 20, 1), (20, 21, 2), (21, 100, 0)]
        expect(page.locator("#videos")).to_contain_text("11% labelled")

        go_to(page, "0:49")
        press(page, "e")
        go_to(page, 25)
        press(page, "b", "Shift+ArrowRight", "3", "Shift+ArrowRight", "4", "[", "Delete")
        save(page)
        assert rows(bare, "a") == [(0, 10, 0), (10, 25, 1), (25, 45, 2), (45, 50, 4), (50, 100, 0)]

        expect(page).to_have_url(re.compile("t=35"))
        page.reload()
        shows(page, 35)
        expect(page.locator("#videos li")).to_have_text(["a40% labelled", LONG_NAME])
        drag_boundary(page, 25, 15)
        shows(page, 15)
        press(page, "]", "u", "[", "7", "Control+z")
        save(page)
        assert rows(bare, "a") == [(0, 10, 0), (10, 15, 1), (15, 45, 2), (45, 100, 0)]
    assert not (bare / "prompts/a.csv").exists()


def test_a_prediction_has_its_doubt_and_reason_and_a_test_video_hides_it_at_first(
    own_copy, page, without_prefect
):
    (own_copy / f"labels/{ODD}-phase.txt").unlink()
    phase, reasons = result(own_copy, ODD, "phase"), result(own_copy, ODD, "explanation")["reason"]
    with serving(own_copy) as link:
        visit(page, link, ODD, task="phases", t=7)
        expect(page.locator("#model-notice")).to_contain_text("This is a test video")
        expect(page.locator("#accept-all")).to_be_disabled()
        press(page, "h")
        sure = float(phase["probability"][7].max())
        expect(page.locator("#prediction")).to_have_text(
            f"It says Clipping and cutting, with a probability of {sure:.0%}."
        )
        assert "clipper" in str(reasons[7].item())
        expect(page.locator("#reason")).to_have_text(str(reasons[7].item()))
        press(page, "p")
        shows(page, 0)  # No instrument is in view.

        drag_boundary(page, 6, 5)
        save(page)
        by_model = "prediction of planted"
        assert rows(own_copy, ODD) == [(0, 4, 0), (4, 5, 2, by_model), (5, 6, 3), (6, 21, 0)]
        press(page, "Alt+5", "a")
        page.evaluate("document.getElementById('show-prediction').click()")  # As a retraining would.
        page.get_by_role("button", name="Accept these").click()
        says(page, "nothing was accepted")
        expect(page.locator("#save")).to_be_disabled()
        press(page, "h", "a")
        expect(page.locator("#sheet-rows li")).to_have_count(5)
        page.locator("#sheet-rows input").last.uncheck()
        page.get_by_role("button", name="Accept these").click()
        expect(page.locator("#save")).to_be_enabled()
        save(page)
    assert per_second(own_copy, ODD).tolist() == [0] * 3 + [1] * 2 + [2] * 4 + [1] * 3 + [-1] * 9
    notes = " ".join(Study(own_copy).evaluate("planted").attrs["notes"])
    assert re.search(r"began as .*prediction", notes) and "planted" in notes and "92%" in notes


def test_labels_changed_meanwhile_are_merged_and_the_offer_stays_with_its_video(bare, page):
    with serving(bare) as link:
        visit(page, link, "a", task="phases")
        press(page, "1", "Shift+ArrowRight", "e")
        (bare / "labels/a.csv").write_text(
            theirs := "Start;End;Phase\n0;50;unlabelled\n50;100;ClippingCutting\n"
        )
        press(page, "Control+s")
        says(page, "labels/a.csv has been changed since it was read")
        assert (bare / "labels/a.csv").read_text() == theirs
        page.get_by_role("button", name="keep my changes").click()
        says(page, "on top of the new file")
        save(page)
        assert (bare / "labels/a.csv").read_text("utf-8-sig").splitlines()[1:] == [
            "0;11;Preparation",
            "11;50;unlabelled",
            "50;100;ClippingCutting",
        ]

        press(page, "2")
        (bare / "labels/a.csv").write_text("Start;End;Phase\n0;100;Stapling\n")
        press(page, "PageUp", "Enter")
        says(page, "'Stapling' is not a known phase")
        opened(page, "a")
        (bare / "labels/a.csv").write_text(theirs)
        press(page, "Control+s")
        expect(page.get_by_role("button", name="keep my changes")).to_be_visible()
        press(page, "PageUp")
        page.get_by_role("button", name="Drop them").click()
        opened(page, LONG_NAME)
        expect(page.get_by_role("button", name="keep my changes")).to_have_count(0)


def test_unsaved_edits_come_along_to_a_restarted_server(bare, page):
    with serving(bare) as link:
        visit(page, link, "a", t=30)
        press(page, "g", "q", "3", "Enter")
        shows(page, 99)
    port = int(re.search(r":(\d+)/", link)[1])
    with serving(bare, "another", port) as new_link:
        press(page, "Control+s")
        says(page, "restarted")
        page.get_by_role("button", name="Paste a new link").click()
        page.get_by_label("The new link").fill(new_link)
        with page.expect_navigation(url=re.compile("token=another")):
            press(page, "Enter")
        shows(page, 99)
        save(page)
    assert rows(bare, "a") == [(0, 30, 0), (30, 100, 3)]
    assert "30,gallbladder,gone" in (bare / "prompts/a.csv").read_text()


def test_labels_are_not_saved_once_the_settings_give_their_numbers_another_meaning(bare, page):
    with serving(bare) as link:
        visit(page, link, "a", task="phases")
        page.locator("#phases button").first.click()
        press(page, "Enter")  # It accepts, though the button that was clicked has the focus.
        (bare / "surgtwin.toml").write_text("labels.format = 'm2cai16'")
        press(page, "Control+s")
        says(page, "has changed since it was opened")
        (bare / "surgtwin.toml").write_text("")
        save(page)
    assert rows(bare, "a") == [(0, 100, 1)]


def test_frames_that_were_read_ahead_are_the_right_ones_and_need_no_recording(bare, monkeypatch):
    session = ReviewSession(load_study(bare), "a")
    for row in (0, 99, 40):
        session.read_ahead(row)
    assert [number_in(session.picture(row)) for row in range(100)] == list(range(100))
    monkeypatch.setattr(Sampler, "pictures", None)
    assert [number_in(session.picture(row)) for row in range(25, 56)] == list(range(25, 56))


def test_it_plays_zooms_and_keeps_its_moment_and_its_focus(bare, page):
    def middle():
        return page.evaluate("picture.getContext('2d').getImageData(0, 250, picture.width, 1).data.join()")

    with serving(bare) as link:
        visit(page, link, "a")
        press(page, ".", ".", "Space")
        began = time.monotonic()
        shows(page, 99)
        assert 99 / 32 - 0.2 < time.monotonic() - began < 99 / 16
        expect(page.locator("#play")).to_have_text("Play")

        go_to(page, "2:00")
        says(page, "is not a time up to 01:39")
        page.get_by_label("Time", exact=True).fill("1:05")
        press(page, "Enter", "+", "+", "q")
        expect(page.locator("#timeline")).to_have_attribute("data-shows", "49 25")
        expect(page).to_have_url(re.compile("t=65&task=phases"))
        page.reload()
        shows(page, 65)
        expect(page.locator("#to-phases")).to_have_attribute("aria-pressed", "true")
        views = {middle()}
        for key in "zzl":
            press(page, key)
            views.add(middle())
        assert len(views) == 4

        box = page.locator("#timeline").bounding_box()
        with page.expect_response(re.compile("thumbnail.*row=25")):
            page.mouse.move(box["x"] + 0.255 * box["width"], box["y"] + 10)
        expect(page.locator("#hover")).to_have_text("00:25")

        page.locator("#phases button").nth(1).focus()
        press(page, "Enter", "ArrowRight", "Tab", "Enter")
        expect(page.locator("#stretch")).to_contain_text("Clipping and cutting, 01:06")
        name = page.locator("#videos .name", has_text=LONG_NAME)
        assert name.evaluate("name => name.getBoundingClientRect().right") < 210
