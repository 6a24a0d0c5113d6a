"""Checks every network and a training step on a GPU against the CPU, and times ours beside stock.

`python benchmarks/gpu.py` takes a few minutes, and fails if a check does. Weights and pictures are seeded and
random, so it needs no network and no data. After `pip install --no-deps .` it needs torch, torchvision and
transformers. Without SciPy, the default tracker and the prompter are not timed, and a line says so.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gpu_checks import checks, random_pictures, random_prompter, save_random_weights
from speed import TRACKERS, compare, row, time_tracker
from surgtwin.models.runtime.device import Placement

_CPU = Placement(torch.device("cpu"), torch.float32)
_MOST_ERROR = {torch.float32: 5e-3, torch.bfloat16: 8e-2}
"""As a share of the result's norm. In float32, a GPU's convolutions round to ten bits."""


def error(found: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """Return the largest relative error among some arrays. It is NaN if one of them is not finite."""
    pairs = zip(found, expected, strict=True)
    return float(np.max([np.linalg.norm(ours - true) / np.linalg.norm(true) for ours, true in pairs]))


def check(weights: Path) -> bool:
    own, passed = Placement.choose(), True
    placements = list(dict.fromkeys([Placement(own.device, torch.float32), own]))
    row("Against the CPU", *(each.describe()["precision"] for each in placements))
    for name, run in checks(weights).items():
        expected, cells = run(_CPU), []
        for placement in placements:
            is_close = (found := error(run(placement), expected)) <= _MOST_ERROR[placement.dtype]
            cells.append(f"{found:.1e}{'' if is_close else ' FAILS'}")
            passed &= is_close
        row(name, *cells)
    return passed


def time_prompter(weights: Path, on_start: Callable[[], Any]) -> float:
    """Return the seconds for one frame. Random weights outline nothing, so three objects are drawn in."""
    prompter = random_prompter(weights, Placement.choose(), draws_objects=True)

    def find(count: int) -> Iterator[Any]:
        return prompter.batches.ahead(lambda batch: prompter.find(batch, 3, 12), random_pictures() * count)

    assert all(len(found.token) == 3 for found in find(4))
    on_start()
    began = time.perf_counter()
    count = sum(1 for _ in find(32))
    return (time.perf_counter() - began) / count


def _one_of_several(weights: Path, what: str, together: Any) -> float:
    torch.set_num_threads(2)
    if what == "prompter":
        return time_prompter(weights, together.wait)
    return time_tracker(weights / "sam", random_pictures(), *TRACKERS[what], together.wait).seconds


def several_videos(weights: Path, counts: list[int]) -> None:
    """As a run does it: each video on a worker of its own, and all the workers on one GPU."""
    context = multiprocessing.get_context("spawn")
    row("Frames/s, with so many videos at once", *counts)
    kinds = [name for name in TRACKERS if "fast" in name] + ["prompter"] * bool(find_spec("scipy"))
    with context.Manager() as shared, ProcessPoolExecutor(max(counts), context) as pool:
        for what in kinds:
            rates = []
            for count in counts:
                together = shared.Barrier(count)
                started = [pool.submit(_one_of_several, weights, what, together) for _ in range(count)]
                rates.append(f"{count / max(each.result() for each in started):.0f}")
            row(what, *rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["check", "time", "videos"])
    parser.add_argument("--videos", type=int, nargs="+", default=[1, 4])
    options = parser.parse_args()
    if (placement := Placement.choose()).device.type == "cpu":
        sys.exit("torch finds no GPU here.")
    print(f"{placement.describe()['device']}, torch {torch.__version__}. Weights and pictures are random.")
    if not find_spec("scipy"):
        print("What needs SciPy is left out.")
        del TRACKERS["`fast`"]
    with tempfile.TemporaryDirectory() as scratch:
        save_random_weights(weights := Path(scratch))
        passed = "check" not in options.parts or check(weights)
        if "time" in options.parts:
            compare(
                weights / "sam", weights / "depth", random_pictures(), lambda _, time, *given: time(*given)
            )
        if "videos" in options.parts:
            several_videos(weights, options.videos)
    sys.exit(0 if passed else "The GPU's results differ from the CPU's.")


if __name__ == "__main__":
    main()
