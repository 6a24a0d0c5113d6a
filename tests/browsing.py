"""What the tests of the review page share: its server in a thread, and a user's moves."""

from contextlib import contextmanager
from threading import Thread
from urllib.parse import urlencode

import uvicorn
from playwright.sync_api import expect

from surgtwin.flows.server.process import listen
from surgtwin.review.server import application
from surgtwin.stages.base.registry import load_study

LONG_MS = 240_000


@contextmanager
def serving(root, token="secret", port=0):
    """Yield the link."""
    listener = listen(port)
    config = uvicorn.Config(application(load_study(root), token), log_level="warning")
    (thread := Thread(target=(server := uvicorn.Server(config)).run, args=[[listener]])).start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
    finally:
        server.should_exit = True
        thread.join()


def visit(page, link, video, **place):
    page.goto(f"{link}#{urlencode({'video': video, **place})}")
    opened(page, video)


def opened(page, video):
    expect(page.locator("#title")).to_have_text(video, timeout=60_000)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def go_to(page, time):
    press(page, "t")
    page.keyboard.type(str(time))
    press(page, "Enter")


def says(page, text, timeout=30_000):
    expect(page.locator("#message")).to_contain_text(text, timeout=timeout)


def save(page):
    press(page, "Control+s")
    says(page, "Saved")


def shows(page, row, marks=0):
    expect(page.locator("#picture")).to_have_attribute("data-shows", f"{row} {marks}", timeout=60_000)


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def drag_boundary(page, start, end):
    """From one frame's left edge to another's, in the lane of labels."""
    box, timeline = page.locator("#timeline").bounding_box(), page.locator("#timeline")
    first, count = map(int, timeline.get_attribute("data-shows").split())
    drag(page, *((box["x"] + (row - first) / count * box["width"], box["y"] + 37) for row in (start, end)))
