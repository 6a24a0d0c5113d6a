"""`surgtwin run` from a video file to a committed twin: `python benchmarks/pipeline.py [--depth FOLDER]`

The videos are hook_a, with its three instances prompted once, repeated to one minute and to ten.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import pandas as pd

import surgtwin
from footage import data
from surgtwin.demo.stand_in import fit_stand_in
from surgtwin.stages.base.registry import create_study, load_study


def repeat(source: Path, target: Path, seconds: int) -> None:
    """Without encoding again, so that decoding costs what it does for the real file."""
    with av.open(target, "w") as output:
        stream, offset = None, 0
        while True:
            with av.open(source) as clip:
                video = clip.streams.video[0]
                stream = stream or output.add_stream_from_template(video)
                for packet in (packet for packet in clip.demux(video) if packet.size):
                    packet.pts, packet.dts, packet.stream = packet.pts + offset, packet.dts + offset, stream
                    if packet.dts * video.time_base >= seconds - 0.5:
                        return
                    output.mux(packet)
                offset += video.duration


def measure(root: Path, seconds: int, depth: Path) -> dict[str, str]:
    create_study(root)
    (root / "surgtwin.toml").write_text(f"[depth]\nmodel = '{depth.resolve()}'")
    repeat(data() / "clips/videos/hook_a.mp4", root / "videos/v.mp4", seconds)
    shutil.copyfile(data() / "clips/prompts/hook_a.csv", root / "prompts/v.csv")
    clock = {
        "DASK_DISTRIBUTED__WORKER__PRELOAD": repr(
            [str(Path(__file__).with_name("worker_clock.py").resolve())]
        ),
        "WORKER_CLOCK_LOG": str(root / "clock.jsonl"),
    }

    def run() -> float:
        began = time.perf_counter()
        command = [sys.executable, "-P", "-m", "surgtwin", "run", root, "--to", "masks", "--to", "depth"]
        subprocess.run(command, env=os.environ | clock, check=True, capture_output=True)
        return time.perf_counter() - began

    wall, idle = run(), run()
    log = pd.read_json(root / "clock.jsonl", lines=True)
    inside = log.groupby("stage")["seconds"].sum()
    present, store = surgtwin.open(root, "v")["masks/present"], load_study(root).store
    frames = present.sizes["frame"]
    kilobytes = {
        stage: sum(file.stat().st_size for file in store.path(address).rglob("*") if file.is_file())
        / frames
        / 1e3
        for stage, address in store.index("v").items()
    }
    return {
        "Frames": str(frames),
        "Instances in view, mean": f"{present.to_numpy().sum() / frames:.1f}",
        "File to committed twin, s": f"{wall:.0f}",
        "Masks, s/frame": f"{inside['masks'] / frames:.3f}",
        "Depth, s/frame": f"{inside['depth'] / frames:.3f}",
        "Outside the models": f"{wall - inside.sum():.0f} s, {1 - inside.sum() / wall:.1%}",
        "Worker's peak memory, GB": f"{log['peak'].max() / 1e9:.2f}",
        "Twin, KB/frame": f"{kilobytes['masks'] + kilobytes['depth']:.0f}",
        "Frames, KB/frame": f"{kilobytes['frames']:.0f}",
        "A second run, with nothing to do, s": f"{idle:.1f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--depth", type=Path, help="Depth Anything's folder; without it, a stand-in is fitted"
    )
    parser.add_argument("--minutes", type=int, nargs="+", default=[1, 10])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not (depth := options.depth):
            print("Depth comes from a stand-in with Depth Anything Small's architecture.")
            fit_stand_in(depth := Path(scratch, "stand-in"))
        print(
            pd.DataFrame({f"{n} min": measure(Path(scratch, str(n)), 60 * n, depth) for n in options.minutes})
        )


if __name__ == "__main__":
    main()
