"""How soon does the review page answer on a two-hour operation? `python benchmarks/review.py`

The operation is the real clips in turn, at their size. Its masks are a short clip's, repeated, and its phases
are a real model's. Times are taken in Chromium, from the key until the picture has been drawn.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import Page, sync_playwright

import surgtwin
from footage import clip, data, join
from long_operations import Repeated
from phases import label_files
from prompters import configure
from surgtwin.flows.plan import make_plan
from surgtwin.stages.base.registry import load_study
from surgtwin.stages.base.runner import compute
from surgtwin.storage_schema.reader import open_result

SECONDS = 7200
STEP = """async ([key, shiftKey]) => {
  const [began, before] = [performance.now(), picture.dataset.shows];
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key, shiftKey, bubbles: true }));
  while (picture.dataset.shows === before) await new Promise((next) => setTimeout(next));
  await new Promise(requestAnimationFrame);
  return performance.now() - began;
}"""


def long_study(scratch: Path) -> Path:
    """`long` has all results. `fresh` is as long, and has never been run."""
    if (root := scratch / "review").exists():
        return root
    study = surgtwin.Study.init(root)
    configure(root, {"phase.model": "twin-tcn-offline", "split.val": ["long"], "training.epochs": 4})
    sources = [clip(f"hook_{letter}") for letter in "abcd"]
    (root / "videos/short.mp4").symlink_to(sources[0].resolve())
    join(sources, root / "videos/long.mp4", SECONDS)
    join(sources[::-1], root / "videos/fresh.mp4", SECONDS)
    for name in ("short", "long"):
        shutil.copyfile(data() / "clips/prompts/hook_a.csv", root / f"prompts/{name}.csv")
    (root / "labels/long-phase.csv").write_text(
        f"Start,End,Phase\n0,600,Preparation\n600,{SECONDS - 1},CalotTriangleDissection\n"
    )
    study.run("masks", "short")
    study.run("prompts", "long")
    folder = load_study(root)
    (step,) = make_plan(folder, ["masks"], ["long"]).pending
    masks = open_result(folder.store.path(folder.store.index("short")["masks"]))
    compute(folder.store, replace(step.job, stage=Repeated(step.job.stage, masks, block=64)))
    step.publish(folder.store)
    study.train("twin-tcn-offline", examples=label_files(scratch, 1, 10))
    study.run(["quality", "explanation"], "long")
    return root


def timed(page: Page, link: str, video: str, task: str) -> dict[str, object]:
    began = time.perf_counter()
    page.goto(f"{link}#video={video}&t=3000&task={task}")
    page.wait_for_selector("#picture[data-shows]")
    found: dict[str, object] = {"video": video, "task": task, "open, s": time.perf_counter() - began}
    steps = {"on": ["ArrowRight", False], "ten on": ["ArrowRight", True], "back": ["ArrowLeft", False]}
    for name, keys in steps.items():
        times = []
        page.wait_for_timeout(1500)
        for _ in range(60):
            page.wait_for_timeout(150)
            times.append(page.evaluate(STEP, keys))
        found |= {f"{name}, median ms": np.median(times), f"{name}, 95% ms": np.percentile(times, 95)}
    jumps = []
    for row in np.random.default_rng(0).integers(SECONDS - 10, size=20):
        page.evaluate(f"location.hash = 'video={video}&t={row}&task={task}'")
        began = time.perf_counter()
        page.wait_for_function("row => Math.abs(parseInt(picture.dataset.shows) - row) < 2", arg=int(row))
        jumps.append(1000 * (time.perf_counter() - began))
    return found | {"jump, median ms": np.median(jumps)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="A folder to leave the study in.")
    with tempfile.TemporaryDirectory() as temporary:
        measure(long_study((parser.parse_args().keep or Path(temporary)).resolve()))


def measure(root: Path) -> None:
    with sync_playwright() as playwright:
        browser, rows = playwright.chromium.launch(executable_path=shutil.which("chromium")), []
        command = [sys.executable, "-P", "-m", "surgtwin", "review", root, "--no-browser"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                link = next(line.strip() for line in server.stdout if "token=" in line)
                for video, task in (("long", "phases"), ("long", "instruments"), ("fresh", "phases")):
                    with browser.new_page(viewport={"width": 1400, "height": 900}) as page:
                        rows.append(timed(page, link, video, task))
            finally:
                server.terminate()
    print(pd.DataFrame(rows).round(1).to_string(index=False))


if __name__ == "__main__":
    main()
