"""The report in a browser, opened from a file as its readers open it."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from playwright.sync_api import expect

from planted import ODD, plant
from support import add_settings, edit, surgtwin, train
from surgtwin.evaluation.explanations.sentences import FrameSentences
from surgtwin.inputs.settings import Procedure
from surgtwin.methods.phases.segments import Segments
from surgtwin.outputs.case_columns import shown_columns
from surgtwin.outputs.images import RedactedVideo
from surgtwin.report.cohort import Cohort
from surgtwin.report.folder import ReportFolder
from surgtwin.report.site import write_report
from surgtwin.report.video_page import VideoPage
from surgtwin.stages.base.registry import load_study

CASES = f"video,hospital,BMI,patient\na,Lyon,31,Muster\nb,<i>Graz,22,Doe\n{ODD},lyon,27,Roe\n"


@pytest.fixture(scope="module")
def report(planted, tmp_path_factory):
    """Of three models. The best comes last in the alphabet, and is not the one in use."""
    root = shutil.copytree(planted, tmp_path_factory.mktemp("reported") / "study")
    (root / "cases.csv").write_text(CASES)
    plant(root, "zenith", hook_means=1)
    shutil.rmtree(root / "models/planted")
    plant(root, "planted", hook_means=0)
    written = surgtwin("report", root)
    assert written.returncode == 0, written.stderr
    return root / "report"


def visit(page, report, video=None):
    page.goto((report / "index.html").as_uri())
    if video:
        page.locator("#cohort").get_by_role("link", name=video, exact=True).click()
        expect(page.locator("#clock")).to_have_text("0:00")


def order(page):
    return page.locator("#cohort h3, #cohort .operation a").all_inner_texts()


def test_the_first_page_has_the_timelines_which_sort_and_group_by_the_cases(report, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    visit(page, report)
    assert (order(page), page.locator(".operation svg").count()) == ([ODD, "a", "b"], 3)
    page.get_by_label("Sort by").select_option("BMI")
    page.get_by_label("Group by").select_option("hospital")
    assert order(page) == ["<i>Graz (1)", "b", "Lyon (2)", "a", ODD]
    expect(page.locator("#medians tr").last).to_contain_text("Lyon0:210:03")
    page.locator("#cohort").get_by_role("link", name="a", exact=True).click()
    page.go_back()
    assert order(page) == ["<i>Graz (1)", "b", "Lyon (2)", "a", ODD]
    assert all(url.startswith(report.as_uri()) for url in requests)
    said = " ".join(file.read_text() for file in report.glob("*.html"))
    assert "Muster" not in said and str(report.parent) not in said and "ClippingCutting" not in said


def test_a_surgeons_pages_have_reasons_and_no_neurons(report, page):
    visit(page, report, ODD)
    page.get_by_role("link", name="Clipping and cutting starts at 0:06.").click()
    expect(page.locator(".explanation")).to_contain_text(
        "Clipping and cutting, 95% sure. The clipper has just come into view."
    )
    expect(page.locator(".explanation")).to_contain_text("That is nearly all of what speaks")
    page.wait_for_function("picture.naturalWidth === 800")
    assert not re.search("neuron|AUC", page.locator("main").inner_text(), re.IGNORECASE)
    expect(page.locator("main")).to_contain_text("The model has never seen this operation")
    visit(page, report, "a")
    expect(page.locator(".warning")).to_contain_text("The model has learnt from this operation")


def test_the_moment_survives_back_a_reload_and_a_neurons_example_leads_to_its_own(report, page):
    visit(page, report, ODD)
    for _ in range(7):
        page.keyboard.press("ArrowRight")
    page.reload()
    page.get_by_role("link", name="For researchers").click()
    assert page.url.endswith("neurons-planted.html#neuron-1")
    expect(page.locator(":target")).to_contain_text("clipper in view (2.45)")
    expect(page.locator(".legend")).to_contain_text("clipper")
    page.go_back()
    expect(page.locator("#clock")).to_have_text("0:07")
    page.go_forward()
    page.locator(":target figcaption a").first.click()
    expect(page.locator("#clock")).to_have_text("0:06")


def test_every_model_is_scored_with_a_verdict_and_one_video_gives_no_interval(report, page):
    page.goto((report / "models.html").as_uri())
    rows = page.locator("table").first.locator("tr").all_inner_texts()[1:]
    assert [row.split()[0] for row in rows] == ["planted", "rival", "zenith"]
    assert "(" not in "".join(rows)
    expect(page.locator("main")).to_contain_text(
        "It leads planted by 14.3 points. With fewer than 5 test operations, nobody can tell"
    )
    expect(page.locator("main")).to_contain_text("no explanation to examine")


def test_two_models_stand_side_by_side(own_copy, page, without_prefect):
    assert write_report(load_study(own_copy), ["planted", "rival"], own_copy / "report") == []
    page.goto(f"{(own_copy / 'report' / f'video-{ODD}.html').as_uri()}#t=10")
    first, second = page.locator(".explanation").all()
    expect(first).to_contain_text("That is wrong.")
    expect(second).to_contain_text("Gallbladder dissection, 95% sure. The hook")


def test_an_outdated_twin_is_said_on_every_page_that_lacks_something(own_copy, page, without_prefect):
    add_settings(own_copy, "[training]\nepochs = 1\ncalibration_folds = 0")
    train(own_copy, "twin-tcn-presence")
    edit(own_copy / f"prompts/{ODD}.csv", "y2\n", "y2\n0,scissors,point,50,50\n")
    write_report(load_study(own_copy), ["twin-tcn-presence"], own_copy / "report")
    visit(page, own_copy / "report")
    expect(page.locator("main")).to_contain_text(
        "twin-tcn-presence is not scored: a test operation's twin is missing or out of date."
    )
    visit(page, own_copy / "report", ODD)
    expect(page.locator(".warning")).to_contain_text("The twin of this operation is out of date")
    visit(page, own_copy / "report", "a")
    assert "%" not in page.locator("main").inner_text()  # It is not calibrated.


@pytest.mark.parametrize("width", [390, 768])
def test_the_pages_suit_a_tablet_and_a_phone(report, browser, width):
    page = browser.new_page(viewport={"width": width, "height": 600}, has_touch=True)
    for file in ("index.html", "models.html", "neurons-planted.html", "video-a.html"):
        page.goto((report / file).as_uri())
        page.evaluate("document.querySelector('h1').textContent = 'x'.repeat(200)")
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert (
            not page.locator(".neuron").count()
            or page.locator(".neuron > div").first.bounding_box()["width"] > 280
        )
    assert min(page.locator("#later").bounding_box()[side] for side in ("width", "height")) >= 44
    page.locator("#track").scroll_into_view_if_needed()
    box, touch = page.locator("#track").bounding_box(), page.context.new_cdp_session(page)
    middle = {"x": box["x"] + box["width"] / 2, "y": box["y"] + 10}
    for kind, up in (("touchStart", 0), ("touchMove", 40), ("touchMove", 80), ("touchEnd", None)):
        points = [] if up is None else [middle | {"y": middle["y"] - up}]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    expect(page.locator("#clock")).to_have_text("0:00")
    page.locator("#track").tap()
    expect(page.locator("#clock")).to_have_text("0:10")
    page.close()


def test_in_print_the_cursor_and_the_colours_stay_and_many_neurons_take_few_sheets(report, page):
    page.goto(f"{(report / 'video-a.html').as_uri()}#t=10")
    page.evaluate("document.body.style.width = '600px'")  # Printing tells no script of its width.
    page.emulate_media(media="print")
    cursor, track = (page.locator(each).bounding_box() for each in ("#cursor", "#track"))
    assert (cursor["x"] + 1 - track["x"]) / track["width"] == pytest.approx(0.5, abs=0.005)
    assert (
        page.locator(".legend span").first.evaluate("each => getComputedStyle(each).printColorAdjust")
        == "exact"
    )
    page.goto((report / "neurons-planted.html").as_uri())
    page.evaluate(
        "for (let n = 0; n < 250; n++) "
        "document.querySelector('.neurons').append(document.querySelector('.neuron').cloneNode(true))"
    )
    assert len(re.findall(rb"/Type /Page\b", page.pdf())) <= 8


def test_a_two_hour_operation_stays_small_and_quick_and_a_one_frame_error_can_be_reached(tmp_path, page):
    random, frames, phases = np.random.default_rng(0), 7200, Procedure().phases
    time_s, truth = np.arange(frames) * 1.0, np.arange(frames) // 1200
    predicted = np.where(np.isin(time_s, [1001, 5003]), 6, truth)
    results = xr.Dataset(
        {
            "rgb": (("frame", "y", "x", "channel"), np.zeros((frames, 1, 8, 3), np.uint8)),
            "mask": (("frame", "instance", "y", "x"), np.zeros((frames, 10, 1, 8), bool)),
            "present": (("frame", "instance"), np.repeat(random.random((frames // 5, 10)) < 0.4, 5, axis=0)),
            "predicted": ("frame", predicted),
            **dict.fromkeys(["logit", "contribution"], (("frame", "phase"), np.eye(7)[predicted])),
        },
        {"time_s": ("frame", time_s), "instance": list(Procedure().instances), "phase": list(phases)},
        {"key": "k", "origin": "user"},
    )
    model = FrameSentences({"phase": results})
    cohort = Cohort(
        model.phases, {"v": Segments.of(time_s, truth)}, pd.DataFrame({"source": "labels"}, ["v"]), {}
    )
    long = VideoPage(
        "v",
        "long",
        RedactedVideo(dict.fromkeys(["frames", "prompts", "masks"], results)),
        cohort,
        {"m": model},
    )
    long.write(ReportFolder(tmp_path), "long.html", 240, study="s", model_pages={}, remarks=[])

    assert 200 < len(list(tmp_path.glob("pictures/*/*"))) <= 240
    assert (tmp_path / "long.html").stat().st_size < 300_000
    page.goto((tmp_path / "long.html").as_uri())
    assert page.evaluate("performance.getEntriesByType('navigation')[0].domComplete") < 2000
    lane = page.locator("svg.errors").bounding_box()
    page.mouse.click(lane["x"] + lane["width"] * 5020 / frames, lane["y"] + 5)
    expect(page.locator("#clock")).to_have_text("1:23:23")
    page.get_by_role("button", name="Next error").click()
    expect(page.locator("#clock")).to_have_text("16:41")
    expect(page.locator(".verdict")).to_have_text("Gallbladder retraction. That is wrong.")


def test_a_column_that_could_name_a_patient_is_left_out_unless_the_settings_name_it(toy):
    rows = [
        "a,Lyon,31,Muster,1964-02-01,4711004,II",
        "b,Graz,22,Doe,1970-01-01,4711005,II",
        "c,Bern,27,Roe,1970-01-01,4711006,I",
    ]
    (toy / "cases.csv").write_text("\n".join(["video,Hospital,BMI,who,DOB,x,ASA", *rows]))
    assert list(shown_columns(load_study(toy))) == ["Hospital", "BMI", "ASA"]
    add_settings(toy, "[privacy]\ncolumns = ['WHO']")
    assert list(shown_columns(load_study(toy))) == ["who"]
