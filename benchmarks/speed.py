"""Times our tracker and depth beside the stock ones: `python benchmarks/speed.py [--without-bfloat16]`

It tracks three objects in hook_a, with full memories. Depth has seeded random weights of Depth Anything
Small's shape, which cost the same as real ones.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation

from stock import StockTracker, iou, stock_disparity
from surgtwin.flows.environment import ALLOCATOR, SLEEPING_THREADS
from surgtwin.methods.imaging.content_box import content_box, window
from surgtwin.methods.tracking.cropping import cropped, uncropped
from surgtwin.methods.tracking.identity import IdentityTracker
from surgtwin.methods.tracking.prompts import Prompt, PromptedImage
from surgtwin.methods.tracking.tracker import Tracker
from surgtwin.models.depth import DepthAnything, DepthRequest
from surgtwin.models.runtime import hub
from surgtwin.models.runtime.device import Placement
from surgtwin.models.sam2.memory import RECENT_POINTERS
from surgtwin.models.sam2.network import Sam2
from surgtwin.models.sam2.profile import PROFILES, Profile
from surgtwin.models.sam2.segmenter import Sam2Segmenter

# Model-labelled clicks on the first frame of hook_a.
_CLICKS = {
    "gallbladder": [(530, 130), (460, 90)],
    "left_grasper": [(150, 350), (340, 410)],
    "hook": [(680, 275), (790, 268)],
}
_FAST, _REFERENCE = PROFILES["fast"], PROFILES["reference"]
_HALF = replace(_REFERENCE, shape=(512, 512))
TRACKERS = {
    "stock, its defaults": (_REFERENCE, "float32", "transformers"),
    "stock, 1024 px": (_REFERENCE, "auto", "transformers"),
    "`reference`": (_REFERENCE, "auto", "stock"),
    "stock, 512 px": (_HALF, "auto", "transformers"),
    "ours, 512 px, the same sums": (_HALF, "auto", "stock"),
    '`fast`, `tracker = "stock"`': (_FAST, "auto", "stock"),
    "`fast`": (_FAST, "auto", "identity"),
}
DEPTHS = {"stock, its defaults": None, "`reference`": (518, 1), "`fast`": (224, 2)}


class Timing(NamedTuple):
    seconds: float
    """For one frame."""
    precision: str
    masks: Any = None
    """Of the first two frames that were timed."""
    objects: float = 0
    """How many were in view, on average."""


def time_tracker(
    weights: Path,
    pictures: list[np.ndarray],
    profile: Profile,
    precision: str,
    kind: str,
    on_start: Callable[[], Any] = lambda: None,
) -> Timing:
    placement = Placement.choose(precision, allow_int8=profile == _FAST)
    prompts = {
        n: Prompt(tuple((x / 854, y / 480) for x, y in each)) for n, each in enumerate(_CLICKS.values())
    }
    box, on_gpu, is_ours = content_box(pictures[0]), placement.device.type != "cpu", kind != "transformers"
    count = (
        (1024 if is_ours else 48) if on_gpu else 96 if profile == _FAST else 2 if profile == _REFERENCE else 6
    )
    count //= 4 if on_gpu and is_ours and profile == _REFERENCE else 1
    there_and_back = cycle(pictures + pictures[-2:0:-1])
    first, *later = (
        PromptedImage(rgb, n, {} if n else prompts, content=box)
        for n, rgb in enumerate(islice(there_and_back, 1 + count))
    )
    segmenter = Sam2Segmenter(Sam2.load(weights, profile, placement)) if is_ours else None

    def started() -> Callable[[list[PromptedImage]], Any]:
        if not segmenter:
            list((stock := StockTracker(weights, profile.shape[0], placement)).track([first]))
            stock.fill_memory(RECENT_POINTERS)  # Ours costs as much with a short memory as with a full one.
            return stock.track
        is_instrument = {name: name != "gallbladder" for name in _CLICKS}
        ours = (
            Tracker(segmenter, len(prompts)) if kind == "stock" else IdentityTracker(segmenter, is_instrument)
        )

        def track(images: list[PromptedImage]) -> Any:
            if not profile.crops:
                return ours.track(images)
            return (uncropped(frame, box, first.rgb.shape) for frame in ours.track(map(cropped, images)))

        list(track([first]))
        return track

    if on_gpu or profile != _REFERENCE:  # The first calls pick and build kernels.
        list(started()(later[: 48 if on_gpu and is_ours else 2]))
    track, masks, objects = started(), [], 0
    on_start()
    began = time.perf_counter()
    for frame in track(later):  # Results come back as NumPy arrays, so a GPU has finished too.
        masks += [frame.mask] * (len(masks) < 2)
        objects += (frame.score > 0.5).sum()
    seconds = (time.perf_counter() - began) / count
    return Timing(seconds, placement.describe()["precision"], np.stack(masks), objects / count)


def time_depth(weights: Path, pictures: list[np.ndarray], profile: tuple[int, int] | None) -> Timing:
    is_fast = profile == DEPTHS["`fast`"]
    placement = Placement.choose("auto" if profile else "float32", allow_int8=is_fast)
    count = (4 if placement.device.type == "cpu" else 64) * (16 if is_fast else 1)
    frames = list(islice(cycle(pictures), count))
    if profile is None:
        next(results := stock_disparity(weights, frames[:1] + frames, str(placement.device)))
    else:
        network = DepthAnything.load(weights, profile[0], placement, profile[1])
        inside = window(content_box(frames[0]), frames[0].shape)
        requests = [DepthRequest(rgb[inside], (108, 192) if is_fast else (240, 427)) for rgb in frames]
        list(network.batches.ahead(network, requests[: 3 * network.batches.size]))
        results = network.batches.ahead(network, requests)
    began = time.perf_counter()
    list(results)
    return Timing((time.perf_counter() - began) / count, placement.describe()["precision"])


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def compare(sam: Path, depth: Path, pictures: list[np.ndarray], call: Callable[..., Timing]) -> None:
    """Print a row for each step from the stock defaults to `fast`. `call` runs each timing."""
    row(
        "Tracker",
        "Precision",
        "In view",
        "ms/frame",
        "To stock at its size",
        "To stock's defaults",
        "IoU to those",
    )
    stock: dict[tuple[int, int], Timing] = {}
    defaults = None
    for name, (profile, precision, kind) in TRACKERS.items():
        timing = call(kind != "transformers", time_tracker, sam, pictures, profile, precision, kind)
        defaults = defaults or timing
        stock |= {profile.shape: timing} if kind == "transformers" else {}
        gains = [
            f"{each.seconds / timing.seconds:.1f}×" if each else ""
            for each in (stock.get(profile.shape), defaults)
        ]
        agreement = iou(defaults.masks, timing.masks).mean()
        row(
            name,
            timing.precision,
            f"{timing.objects:.1f}",
            f"{timing.seconds * 1e3:.4g}",
            *gains,
            f"{agreement:.3f}",
        )
    print()
    row("Depth", "Precision", "ms/frame", "To stock")
    defaults = None
    for name, depth_profile in DEPTHS.items():
        timing = call(bool(depth_profile), time_depth, depth, pictures, depth_profile)
        defaults = defaults or timing
        row(
            name, timing.precision, f"{timing.seconds * 1e3:.4g}", f"{defaults.seconds / timing.seconds:.1f}×"
        )


def main() -> None:
    from footage import data
    from machine import add_machine_options, use_machine
    from surgtwin.inputs.video.file import VideoFile

    add_machine_options(parser := argparse.ArgumentParser(description=__doc__))
    options = parser.parse_args()

    def apart(is_ours: bool, function: Callable[..., Timing], *arguments: Any) -> Timing:
        """Each in a new process: ours as on a worker, and stock's with spinning threads, which suit it."""
        os.environ.update(ALLOCATOR | SLEEPING_THREADS)
        for name in () if is_ours else SLEEPING_THREADS:
            del os.environ[name]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result()

    video = VideoFile(data() / "clips/videos/hook_a.mp4")
    pictures = list(video.pictures(video.timeline.sample(1).tolist(), video.size))
    with tempfile.TemporaryDirectory() as scratch:
        use_machine(options, Path(scratch))
        torch.manual_seed(0)
        DepthAnythingForDepthEstimation(DepthAnythingConfig()).save_pretrained(
            depth := Path(scratch, "depth")
        )
        compare(hub.download("facebook/sam2.1-hiera-tiny"), depth, pictures, apart)


if __name__ == "__main__":
    main()
