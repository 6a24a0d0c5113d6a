"""`surgtwin review` as a process, in a real browser."""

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

from support import SURGTWIN, result
from surgtwin.demo.operation import Operation
from surgtwin.demo.phantom import Phantom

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


def visit(page, link, video):
    page.goto(link)
    page.locator("#videos button", has=page.get_by_text(video, exact=True)).click()
    expect(page.locator("#title")).to_have_text(video)


def shows(page, row, marks):
    expect(page.locator("#picture")).to_have_attribute("data-shows", f"{row} {marks}", timeout=60_000)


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
    page.mouse.click(*on_screen(page, 400, 300))
    page.keyboard.up("Shift")
    page.keyboard.press("6")
    page.mouse.move(*on_screen(page, 560, 300))
    page.mouse.down()
    page.mouse.move(*on_screen(page, 400, 200))
    page.mouse.up()
    for key in ("ArrowRight", "g", "ArrowRight", "g", "Control+z", "Control+z", "Control+y", "Control+s"):
        page.keyboard.press(key)
    expect(page.locator("#message")).to_have_text(f"Saved prompts/{ODD_NAME}.csv.")

    assert (root / f"prompts/{ODD_NAME}.csv").read_text("utf-8-sig").splitlines()[1:] == [
        "0,,auto,,,,",
        "1,gallbladder,negative,400,300,,",
        f"1,gallbladder,point,{x:g},{y:g},,",
        "1,hook,box,400,200,560,300",
        "2,hook,gone,,,,",
    ]
    assert all(url.startswith(link.split("?")[0]) for url in requests)
    assert page.locator("img").count() == 0


def test_a_change_made_meanwhile_is_kept_and_the_merged_prompts_are_tracked(served, browser):
    root, link, _ = served
    visit(page := browser.new_page(), link, "unseen")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("g")
    with (file := root / "prompts/unseen.csv").open("a") as rows:
        rows.write("0,scissors,point,450,60,,\n")
    theirs = file.read_text()

    page.get_by_role("button", name="Save and track").click()
    expect(page.locator("#message")).to_contain_text("has been changed since it was read")
    assert file.read_text() == theirs
    page.get_by_role("button", name="keep my changes").click()
    expect(page.locator("#message")).to_contain_text("on top of the new file")
    page.get_by_role("button", name="Save and track").click()
    expect(page.locator("#message")).to_have_text("unseen is tracked.", timeout=240_000)

    present = result(root, "unseen", "masks")["present"]
    assert present.sel(instance="scissors")[0]
    assert present.sel(instance="gallbladder")[:2].to_numpy().tolist() == [True, False]
    # The prompter still sees the gallbladder that was called gone.
    page.locator("#suspects button", has_text="00:01 gallbladder").click()
    expect(page.locator("#clock")).to_have_text("00:01 · frame 4")
    with page.expect_response(lambda response: "/api/depth" in response.url) as answer:
        page.get_by_label("Depth").check()
    shown = np.asarray(Image.open(io.BytesIO(page.request.fetch(answer.value.request).body())).convert("L"))
    assert (
        np.corrcoef(shown.flat, result(root, "unseen", "depth")["disparity"][1].to_numpy().flat)[0, 1] > 0.95
    )
    page.close()
