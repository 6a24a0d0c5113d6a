"""What the benchmarks share: footage with prompts and truth, and a user's commands."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

from surgtwin.methods.tracking.prompts import Prompt, PromptedImage

VIDEOS = [f"video{number:02}" for number in range(1, 6)]
"""Those of `cholec80-five`."""


@dataclass(frozen=True)
class Footage:
    moments: list[PromptedImage]
    truth: Mapping[tuple[int, int], np.ndarray]
    """Masks by frame and instance."""


def data() -> Path:
    if not (folder := os.environ.get("SURGTWIN_TEST_DATA")):
        sys.exit("Set SURGTWIN_TEST_DATA to the folder of real surgical clips.")
    return Path(folder)


def surgtwin(*arguments: str | Path) -> str:
    return subprocess.check_output([sys.executable, "-P", "-m", "surgtwin", *arguments], text=True)


def run_parts(description: str | None, *parts: Callable[[Path], object]) -> None:
    """Run the parts that the command line names, by default all, in one scratch folder."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--parts", nargs="+", choices=by_name, default=by_name)
    parser.add_argument("--keep", type=Path, help="A folder to leave the studies in.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.parts:
            print(f"\n{name}", flush=True)
            by_name[name]((options.keep or Path(temporary)).resolve())


def clip(name: str) -> Path:
    return data() / f"clips/videos/{name}.mp4"


def join(sources: Sequence[Path], target: Path, seconds: int) -> None:
    """Play clips in turn, for so long. Nothing is encoded again, so decoding costs the same."""
    import av

    with av.open(target, "w") as output:
        stream, offset = None, 0
        for source in cycle(sources):
            with av.open(source) as container:
                video = container.streams.video[0]
                stream = stream or output.add_stream_from_template(video)
                for packet in (packet for packet in container.demux(video) if packet.size):
                    packet.pts, packet.dts, packet.stream = packet.pts + offset, packet.dts + offset, stream
                    if packet.dts * video.time_base >= seconds - 0.5:
                        return
                    output.mux(packet)
                offset += video.duration


def box_and_click(mask: np.ndarray) -> Prompt:
    y, x = np.nonzero(mask)
    middle = np.hypot(x - x.mean(), y - y.mean()).argmin()
    x, y = x / mask.shape[1], y / mask.shape[0]
    return Prompt(
        points=((float(x[middle]), float(y[middle])),),
        box=((float(x.min()), float(y.min())), (float(x.max()), float(y.max()))),
    )


def endoscapes() -> Footage:
    """The gallbladder from the first frame and the large tool from the 31st. Seven later masks count."""
    from pycocotools import mask as coco

    folder = data() / "endoscapes-run"
    files = sorted((folder / "frames").iterdir())
    dataset = json.loads((folder / "masks.coco.json").read_text())
    frame_of = {
        image["id"]: files.index(folder / "frames" / image["file_name"]) for image in dataset["images"]
    }
    named = {category["id"]: category["name"] for category in dataset["categories"]}
    masks = {}
    for found in sorted(
        dataset["annotations"], key=lambda each: each["area"]
    ):  # The largest tool comes last.
        if (name := named[found["category_id"]]) in ("gallbladder", "tool"):
            masks[frame_of[found["image_id"]], int(name == "tool")] = coco.decode(found["segmentation"]) > 0
    del masks[0, 1]
    prompts = {0: {0: box_and_click(masks.pop((0, 0)))}, 30: {1: box_and_click(masks.pop((30, 1)))}}
    return Footage(
        [PromptedImage(np.asarray(Image.open(f)), n, prompts.get(n, {})) for n, f in enumerate(files)], masks
    )
