"""Times our tracker and depth beside the stock ones, each in a process of its own.

With --random it needs only torch, torchvision and transformers: no network, no data, no Prefect, no Zarr.
Depth always has seeded random weights of Depth Anything Small's shape, which cost the same as real ones.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation, Sam2VideoConfig, Sam2VideoModel

from stock import StockTracker, iou, stock_disparity
from surgtwin.flows.environment import ALLOCATOR
from surgtwin.methods.imaging.content_box import content_box, window
from surgtwin.methods.tracking.prompts import Prompt, PromptedImage
from surgtwin.methods.tracking.tracker import Tracker
from surgtwin.models.depth import SHORT_SIDE, DepthAnything, DepthRequest
from surgtwin.models.runtime import hub
from surgtwin.models.runtime.device import Placement
from surgtwin.models.sam2.memory import RECENT_POINTERS, TrackMemory
from surgtwin.models.sam2.network import Sam2
from surgtwin.models.sam2.profile import PROFILES, Profile
from surgtwin.models.sam2.segmenter import Sam2Segmenter

# Model-labelled clicks on the first frame of hook_a: three instances, then seven patches of tissue.
_CLICKS = [
    [(530, 130), (460, 90)], [(150, 350), (340, 410)], [(680, 275), (790, 268)],
    [(200, 150)], [(370, 40)], [(740, 100)], [(760, 400)], [(560, 400)], [(455, 130)], [(330, 260)],
]  # fmt: skip
_FAST, _REFERENCE = PROFILES["fast"], PROFILES["reference"]


class Timing(NamedTuple):
    seconds: float
    gigabytes: float
    precision: str
    masks: Any = None


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a new process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def timed(work: Callable[[], Any], frames: int, placement: Placement) -> Timing:
    began = time.perf_counter()
    masks = work()  # Results come back as NumPy arrays, so a GPU has finished too.
    seconds = (time.perf_counter() - began) / frames
    on_gpu = placement.device.type == "cuda"
    peak = (
        torch.cuda.max_memory_allocated()
        if on_gpu
        else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    )
    return Timing(seconds, peak / 1e9, placement.describe()["precision"], masks)


def clicks(objects: int) -> dict[int, Prompt]:
    return {
        n: Prompt(tuple((x / 854, y / 480) for x, y in points)) for n, points in enumerate(_CLICKS[:objects])
    }


def stream(pictures: list[np.ndarray], placement: Placement, on_cpu: int) -> list[PromptedImage]:
    count = 64 if placement.device.type == "cuda" else on_cpu
    return [PromptedImage(pictures[n % len(pictures)], n) for n in range(1, 1 + count)]


def time_tracker(
    weights: Path, pictures: list[np.ndarray], objects: int, profile: Profile, precision: str, stock: bool
) -> Timing:
    """Every memory is filled with copies of the prompted frame's, so that each timed frame has a full one."""
    placement = Placement.choose(precision.replace("int8", "auto"), allow_int8=precision == "int8")
    first, moments = (
        [PromptedImage(pictures[0], 0, clicks(objects))],
        stream(pictures, placement, 2 if profile.side > 512 else 6),
    )
    network = None if stock else Sam2.load(weights, profile, placement)

    def start() -> Any:
        tracker = (
            Tracker(Sam2Segmenter(network), objects)
            if network
            else StockTracker(weights, profile.side, placement)
        )
        list(tracker.track(first))
        if isinstance(tracker, StockTracker):
            tracker.fill_memory(RECENT_POINTERS)
            return tracker
        state = tracker.state() | {"frame": np.array(1 + RECENT_POINTERS)}
        for n in range(objects):
            for part, count in (("memories", len(profile.pooling)), ("pointers", 1 + RECENT_POINTERS)):
                state[f"track.{n}.{part}"] = state[f"track.{n}.{part}"].repeat(count, axis=0)
        return Tracker(Sam2Segmenter(network), objects, state)

    if profile.side <= 512 or placement.device.type == "cuda":  # The first call picks and builds kernels.
        list(start().track(moments[:1]))
    tracker = start()
    return timed(
        lambda: np.stack([scene.mask for scene in tracker.track(moments)])[:2], len(moments), placement
    )


def time_three_of_ten(weights: Path, pictures: list[np.ndarray]) -> Timing:
    """Seven more instances are coloured squares, painted on the first frame only. None is marked `gone`."""
    placement = Placement.choose(allow_int8=True)
    before, gone = pictures[0].copy(), {}
    for n in range(7):
        left, top = 90 + 90 * (n % 3), 20 + 70 * (n // 3)
        before[top : top + 50, left : left + 50] = (0, 255 - 40 * n, 15 + 40 * n)
        gone[3 + n] = Prompt(box=((left / 854, top / 480), ((left + 50) / 854, (top + 50) / 480)))
    tracker, moments = (
        Tracker(Sam2Segmenter(Sam2.load(weights, _FAST, placement)), 10),
        stream(pictures, placement, 12),
    )
    list(tracker.track([PromptedImage(before, 0, clicks(3) | gone), *moments[:4]]))
    return timed(
        lambda: np.array([scene.present for scene in tracker.track(moments[4:])]), len(moments) - 4, placement
    )


def time_depth(weights: Path, pictures: list[np.ndarray], profile: str | None) -> Timing:
    placement = Placement.choose("auto" if profile else "float32")
    frames = [moment.rgb for moment in stream(pictures, placement, 12 if profile == "fast" else 3)]
    if profile is None:
        maps = stock_disparity(weights, frames[:1] + frames, str(placement.device))
        next(maps)
        return timed(lambda: len(list(maps)), len(frames), placement)
    network = DepthAnything.load(weights, SHORT_SIDE[profile], placement)
    requests = [DepthRequest(rgb[window(content_box(rgb), rgb.shape)], (240, 427)) for rgb in frames]
    network(requests[:1])
    return timed(lambda: len(network(requests)), len(frames), placement)


def products_per_frame(weights: Path, picture: np.ndarray, objects: int, profile: Profile) -> int:
    """Multiplications and additions in our matrix products and convolutions, counted without doing them."""
    network = Sam2.load(weights, profile, Placement(torch.device("meta"), torch.float32))
    memory, pointer = (
        torch.empty((profile.side // 16) ** 2, 64, device="meta"),
        torch.empty(256, device="meta"),
    )
    tracks = [TrackMemory(0, 0, 0, [memory] * len(profile.pooling), [pointer])] * objects
    with FlopCounterMode(display=False) as counter:
        (features,) = network.encode([picture])
        network.memorise(
            features, network.decode(features, network.recall(features, tracks, 1)), prompted=False
        )
    return counter.get_total_flops()


def product_rate() -> tuple[float, dict[str, str]]:
    placement = Placement.choose()
    side = 8192 if placement.device.type == "cuda" else 2048
    matrix = torch.randn(side, side, device=placement.device, dtype=placement.dtype)
    best = min(timed(lambda: float((matrix @ matrix)[0, 0]), 1, placement).seconds for _ in range(8))
    return 2 * side**3 / best, placement.describe()


def save_random_weights(folder: Path) -> None:
    torch.manual_seed(0)
    sam = Sam2VideoModel(Sam2VideoConfig())
    torch.nn.init.constant_(sam.mask_decoder.pred_obj_score_head.proj_out.bias, 10)  # Everything is in view.
    sam.save_pretrained(folder / "sam")
    DepthAnythingForDepthEstimation(DepthAnythingConfig()).save_pretrained(folder / "depth")


def real_pictures() -> list[np.ndarray]:
    from footage import data
    from surgtwin.inputs.video.file import VideoFile

    video = VideoFile(data() / "clips/videos/hook_a.mp4")
    return list(video.pictures(video.timeline.sample(1).tolist(), video.size))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def compare_trackers(
    weights: Path, pictures: list[np.ndarray], objects: int, rate: float, precision: str
) -> None:
    """Prints a row for each step from the stock defaults to `fast`."""
    steps = {
        "stock, 1024 px (its defaults)": (_REFERENCE, "float32", True),
        **({"stock, 1024 px": (_REFERENCE, "auto", True)} if precision != "float32" else {}),
        "`reference`": (_REFERENCE, "auto", False),
        "stock, 512 px": (replace(_REFERENCE, side=512), "auto", True),
        "ours, 512 px, same sums": (replace(_REFERENCE, side=512), "auto", False),
        "`fast`, in floats": (_FAST, "auto", False),
        **({} if torch.cuda.is_available() else {"`fast`, by default": (_FAST, "int8", False)}),
    }
    stock: list[Timing] = []
    for name, (profile, wanted, is_stock) in steps.items():
        timing = apart(time_tracker, weights, pictures, objects, profile, wanted, is_stock)
        stock += [timing] * is_stock
        products = 0 if is_stock else apart(products_per_frame, weights, pictures[0], objects, profile)
        share = "" if is_stock else f"{products / timing.seconds / rate:.0%}"
        against = [
            f"{other.seconds / timing.seconds:.1f}× ({iou(other.masks, timing.masks).mean():.3f})"
            for other in (stock[-1], stock[0])
        ]
        row(
            objects,
            name,
            timing.precision,
            f"{timing.seconds:.3g}",
            f"{timing.gigabytes:.1f}",
            *against,
            share,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random", action="store_true", help="seeded random weights and pictures")
    parser.add_argument("--objects", type=int, nargs="*", default=[1, 3, 10], choices=range(1, 11))
    options = parser.parse_args()
    os.environ.update(ALLOCATOR)  # As on a worker, for the stock models too.
    multiprocessing.set_forkserver_preload(["surgtwin.models.sam2.segmenter", "surgtwin.models.depth"])
    with tempfile.TemporaryDirectory() as scratch:
        apart(save_random_weights, random := Path(scratch))
        if options.random:
            sam, pictures = (
                random / "sam",
                list(np.random.default_rng(0).integers(256, size=(16, 480, 854, 3), dtype="u1")),
            )
        else:
            sam, pictures = hub.download("facebook/sam2.1-hiera-tiny"), apart(real_pictures)
        rate, where = apart(product_rate)
        print("Random weights and pictures." if options.random else "SAM 2.1 Hiera-Tiny on hook_a.")
        print(f"{where['device']}: {rate / 1e9:.0f} GFLOP/s in {where['precision']}.\n")

        row(
            "Objects",
            "Tracker",
            "Precision",
            "s/frame",
            "Peak GB",
            "To stock at its size (IoU)",
            "To stock defaults (IoU)",
            "Share of rate",
        )
        row(*["---"] * 8)
        for objects in options.objects:
            compare_trackers(sam, pictures, objects, rate, where["precision"])
        if not options.random:
            stock = apart(time_tracker, sam, pictures, 10, replace(_REFERENCE, side=512), "auto", True)
            timing = apart(time_three_of_ten, sam, pictures)
            print(
                f"\nTen prompted, {timing.masks.sum(1).mean():.1f} in view: {timing.seconds:.3g} s/frame, ",
                end="",
            )
            print(f"{stock.seconds / timing.seconds:.1f}× stock at 512 px.")

        print()
        row("Depth", "Precision", "s/frame", "Peak GB", "To stock")
        row(*["---"] * 5)
        timings = {
            name: apart(time_depth, random / "depth", pictures, name) for name in (None, "reference", "fast")
        }
        for name, timing in timings.items():
            gain = f"{timings[None].seconds / timing.seconds:.1f}×"
            row(
                f"`{name}`" if name else "stock",
                timing.precision,
                f"{timing.seconds:.3g}",
                f"{timing.gigabytes:.1f}",
                gain,
            )


if __name__ == "__main__":
    main()
