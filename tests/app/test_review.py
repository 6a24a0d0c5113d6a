"""Prompting in `surgtwin review` as a process, in a real browser."""

import io
import re
import shutil
import subprocess
import time

import httpx
import numpy as np
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect

from browsing import LONG_MS, drag, press, save, says, shows, visit
from support import SURGTWIN, result, work_through
from surgtwin.demo.operation import Operation
from surgtwin.demo.phantom import Phantom
from surgtwin.inputs.settings import Procedure

ODD_NAME = "<img src=x> & ü #1"
GREEN_PIXELS = """() => {
  const { data } = picture.getContext("2d").getImageData(0, 0, picture.width, picture.height);
  const isGreen = (at) => data[at + 1] > data[at] + 90 && data[at + 1] > data[at + 2] + 40;
  return data.filter((_, at) => at % 4 === 0 && isGreen(at)).length;
}"""


@pytest.fixture(scope="module")
def served(clickless, tmp_path_factory):
    root = shutil.copytree(clickless, tmp_path_factory.mktemp("review") / "study")
    (root / f"videos/{ODD_NAME}.mp4").write_bytes((root / "videos/unseen.mp4").read_bytes() + bytes(8))
    with psutil.Popen(
        [*SURGTWIN, "review", root, "--no-browser"], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield root, next(line.strip() for line in process.stdout if "token=" in line), process
        finally:
            process.terminate()


def shown_masks(page, like):
    """The label map that the page draws."""
    owners = page.evaluate("import('./page/view.js').then(({ view }) => [...view.shown.owners])")
    return np.reshape(owners, like.shape[-2:])


def iou(one, other):
    return (one & other).sum() / (one | other).sum()


def on_screen(page, x, y):
    """Of a pixel of the 640×360 source."""
    box = page.locator("#picture").bounding_box()
    scale = min(box["width"] / 640, box["height"] / 360)
    return box["x"] + box["width"] / 2 + (x - 320) * scale, box["y"] + box["height"] / 2 + (y - 180) * scale


def test_it_listens_on_loopback_and_answers_only_with_its_token_and_its_own_host(served):
    _, link, process = served
    address, token = link.split("/?")
    assert httpx.get(link).headers["cache-control"] == "no-store"
    assert {each.laddr.ip for each in process.net_connections()} == {"127.0.0.1"}
    for path in ("/", "/api/study", "/api/picture?video=seen&row=0", "/api/study?token=ü"):
        assert httpx.get(address + path).status_code == 401
    assert httpx.put(f"{address}/api/prompts?video=seen", json=[]).status_code == 401
    assert httpx.get(link, headers={"host": "elsewhere.test"}).status_code == 400
    for query in ("video=../seen&row=0", "video=seen&row=-1"):
        assert httpx.get(f"{address}/api/picture?{query}&{token}").status_code == 400


def test_a_video_that_was_never_run_is_prompted_with_clicks_a_box_and_undo(served, page):
    root, link, _ = served
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    visit(page, link, ODD_NAME)
    with page.expect_response(re.compile("encode.*row=1"), timeout=60_000):
        page.keyboard.press("ArrowRight")
    shows(page, 1, 0)
    assert page.evaluate(GREEN_PIXELS) == 0

    y, x = np.argwhere(Phantom(Operation(2, (1, 2))).view(1).label_map == 1).mean(0).round()
    began = time.monotonic()
    page.mouse.click(*on_screen(page, x, y))
    shows(page, 1, 1)
    assert time.monotonic() - began < 1
    assert page.evaluate(GREEN_PIXELS) > 1000

    page.keyboard.down("Shift")
    drag(page, on_screen(page, 400, 300), on_screen(page, 500, 340))  # It is no box.
    page.keyboard.up("Shift")
    press(page, "6")
    page.mouse.click(*on_screen(page, 500, 250), button="right")
    says(page, "hook is not tracked here")
    page.locator("#message").click()
    drag(page, on_screen(page, 560, 300), on_screen(page, 400, 200))
    press(page, "ArrowRight", "g", "ArrowRight", "g", "Control+z", "Control+z", "Control+y")
    press(page, "ArrowRight", "g")
    page.locator("#prompts button").dblclick()
    press(page, "Control+s")
    expect(page.locator("#message")).to_have_text(f"Saved prompts/{ODD_NAME}.csv.")
    expect(page.locator("#videos [aria-current=true]")).to_contain_text("prompted, not tracked")

    assert (root / f"prompts/{ODD_NAME}.csv").read_text("utf-8-sig").splitlines()[1:] == [
        "0,,auto,,,,",
        "1,gallbladder,negative,400,300,,",
        f"1,gallbladder,point,{x:g},{y:g},,",
        "1,hook,box,400,200,560,300",
        "2,hook,gone,,,,",
    ]
    assert all(url.startswith(link.split("?")[0]) for url in requests)
    assert page.locator("img").count() == 0


def test_merged_prompts_are_tracked_through_a_kill_a_dropped_connection_and_a_later_change(served, browser):
    root, link, server = served
    visit(page := browser.new_page(), link, "unseen")
    press(page, "ArrowRight", "g")
    with (file := root / "prompts/unseen.csv").open("a") as rows:
        rows.write("0,scissors,point,450,60,,\n")
    theirs = file.read_text()

    page.get_by_role("button", name="Save and track").click()
    says(page, "has been changed since it was read")
    assert file.read_text() == theirs
    page.get_by_role("button", name="keep my changes").click()
    says(page, "on top of the new file")
    with page.expect_response(re.compile("job.*kind=track")):
        page.get_by_role("button", name="Save and track").dblclick()
    expect(page.locator("#progress")).to_contain_text(re.compile("Tracking unseen, for 00:0[1-9]"))
    (run,) = server.children()
    run.kill()
    says(page, "Tracking unseen did not finish. It was killed (SIGKILL).")

    expect(page.locator("#track")).to_be_enabled()
    press(page, "Control+Enter")
    expect(page.locator("#message")).to_be_empty()
    expect(page.locator("#progress")).to_contain_text(re.compile("for 00:0[1-9]"))
    page.context.set_offline(True)
    expect(page.locator("#progress")).to_contain_text("Trying again")
    page.context.set_offline(False)
    expect(page.locator("#progress")).to_contain_text("prompts", timeout=LONG_MS)
    press(page, "End", "8", "g")
    save(page)
    says(page, "The prompts of unseen changed during the run", LONG_MS)
    expect(page.locator("#track")).to_be_enabled()

    present = result(root, "unseen", "masks")["present"]
    assert present.sel(instance="scissors")[0]
    assert present.sel(instance="gallbladder")[:2].to_numpy().tolist() == [True, False]
    # The prompter still sees the gallbladder that was called gone.
    (suspect := page.locator("#suspects button", has_text="00:01 gallbladder")).click()
    expect(page.locator("#clock")).to_contain_text("· frame 4")
    press(page, "7", "g")
    save(page)
    expect(suspect).to_have_attribute("aria-current", "true")
    expect(suspect).to_contain_text("✓")
    with page.expect_response(lambda response: "/api/depth" in response.url) as answer:
        page.get_by_label("Depth").check()
    shown = np.asarray(Image.open(io.BytesIO(page.request.fetch(answer.value.request).body())).convert("L"))
    assert (
        np.corrcoef(shown.flat, result(root, "unseen", "depth")["disparity"][1].to_numpy().flat)[0, 1] > 0.95
    )
    page.close()


def test_a_preview_is_what_tracking_gives_once_a_correction_is_moved_or_removed(served, page):
    root, link, _ = served
    shutil.copy(root / "videos/seen.mp4", root / "videos/cut.mp4")
    gallbladder = Phantom(Operation(1, (3, 3))).view(1).label_map == 1
    top, left = np.argwhere(gallbladder).min(0)
    bottom, right = np.argwhere(gallbladder).max(0)

    def tracked(*rows):
        first = f"0,gallbladder,box,{left},{top},{right},{bottom}"
        lines = ["time_s,instance,kind,x,y,x2,y2", first, *rows, "2,gallbladder,gone"]
        (root / "prompts/cut.csv").write_text("\n".join(lines))
        work_through(root, ["masks"], ["cut"])
        return result(root, "cut", "masks")["mask"].sel(instance="gallbladder")[1].to_numpy()

    whole, cut = tracked(), tracked(f"1,gallbladder,negative,{right + 20},{bottom + 20}")
    elsewhere = tracked("1,gallbladder,point,560,300")
    assert iou(whole, elsewhere) < 0.1
    visit(page, link, "cut", t=1)
    shows(page, 1, 1)
    page.locator("#prompts button").click()
    shows(page, 1, 0)
    assert iou(shown_masks(page, whole) == 1, whole) > 0.9
    page.mouse.click(*on_screen(page, right + 20, bottom + 20), button="right")
    shows(page, 1, 1)
    assert iou(shown_masks(page, cut) == 1, cut) > 0.9

    press(page, "Delete", "Home", "Delete", "]", "Delete")
    save(page)
    expect(page.locator("#notice")).to_contain_text("The masks are from before the last change")


def test_a_track_is_renamed_from_its_start_with_the_keyboard(served, page):
    root, link, _ = served
    before = result(root, "bare", "masks")
    old = next(name for name in Procedure().instances[1:] if before["present"].sel(instance=name).any())
    first, *later = np.flatnonzero(before["present"].sel(instance=old))
    row = first + (first + 1 in later)
    visit(page, link, "bare", t=row)
    shows(page, row)
    press(page, "r")
    while page.evaluate("document.activeElement.ariaLabel") != f"Rename {old}":
        assert page.evaluate("document.activeElement.tagName") == "SELECT"
        press(page, "Tab")
    page.keyboard.type("sci")
    press(page, "Enter")
    says(page, "It is scissors from")
    save(page)

    work_through(root, ["masks"], ["bare"])
    after = result(root, "bare", "masks")["mask"]
    for at in (first, row):
        was = before["mask"].sel(instance=old)[at].to_numpy()
        assert iou(after.sel(instance="scissors")[at].to_numpy(), was) > 0.8
        assert not (after.sel(instance=old)[at].to_numpy() & was).any()
    assert after.sel(instance="gallbladder")[0].any()


def test_a_faulty_row_is_mended_in_the_page_and_the_file_stays_as_it_was_typed(served, page):
    root, link, _ = served
    shutil.copy(root / "videos/unseen.mp4", root / "videos/typed.mp4")
    typed = ["time_s;instance;kind;x;y;checked", "# the liver?", "0,5;gallbladder;point;200;150;"]
    (file := root / "prompts/typed.csv").write_text("\n".join([*typed, "3;hook;point;910;20;"]))
    visit(page, link, "typed", t=1)
    shows(page, 1, 1)
    assert page.evaluate(GREEN_PIXELS) > 10  # It lies between two frames.
    press(page, "Shift+ArrowRight", "g", "Control+s")
    says(page, "At 00:00:03, x = 910 lies outside the 640×360 picture.")
    press(page, "Control+z")
    page.locator("#faults button", has_text="x = 910").click()
    save(page)
    assert file.read_text("utf-8-sig").splitlines() == typed
