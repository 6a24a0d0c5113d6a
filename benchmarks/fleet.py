"""Many videos, and many kills, on a real Dask cluster: `python benchmarks/fleet.py [PART]...`"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
import psutil
import xarray as xr

import surgtwin
from footage import clip, data, join
from surgtwin.maintenance.verify import verify_store
from surgtwin.stages.base.registry import create_study, load_study

SURGTWIN = [sys.executable, "-P", "-m", "surgtwin"]


def timed(*arguments: object) -> float:
    began = time.perf_counter()
    command = [*SURGTWIN, *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def tiny_videos(root: Path, count: int, frames: int) -> Path:
    create_study(root)
    for number in range(count):
        noise = np.random.default_rng(number)
        with av.open(root / f"videos/v{number}.mp4", "w") as output:
            stream = output.add_stream("libx264", 1, {"preset": "ultrafast"}, width=64, height=48)
            for _ in range(frames):
                picture = noise.integers(0, 255, (48, 64, 3), np.uint8)
                output.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
            output.mux(stream.encode())
    return root


def orchestration(scratch: Path) -> None:
    for count in (1, 200, 2000):
        root = tiny_videos(scratch / str(count), count, 2)
        print(f"{count} videos to frames: {timed('run', root, '--to', 'frames'):.1f} s", flush=True)
    print(f"status: {timed('status', root):.1f} s; idle run: {timed('run', root, '--to', 'frames'):.1f} s")


def soak(scratch: Path) -> None:
    """Each kill comes at a random moment within half a second after new work has reached the disk."""
    clean = tiny_videos(scratch / "clean", 120, 200)
    root = shutil.copytree(clean, scratch / "killed")
    for each in (clean, root):
        (each / "surgtwin.toml").write_text("cluster.workers = 2")
    timed("run", clean, "--to", "frames")
    chance, kills, run = random.Random(0), Counter[str](), None
    while kills.total() < 50:
        if run is None or run.poll() is not None:
            run = psutil.Popen([*SURGTWIN, "run", root, "--to", "frames"], stdout=subprocess.DEVNULL)
        since = time.time()
        while run.poll() is None and not _has_worked(root, since):
            time.sleep(0.02)
        if run.poll() == 0:
            sys.exit(f"The work ran out after {kills.total()} kills.")
        time.sleep(chance.uniform(0, 0.5))
        victim = chance.choices(["a worker", "the run", "everything"], [8, 1, 1])[0]
        with suppress(psutil.Error, IndexError):
            for process in _processes(run, victim, chance):
                process.kill()
            kills[victim] += 1
        if victim in ("the run", "everything"):
            run.wait()
    run.wait()
    timed("run", root, "--to", "frames")
    for video in load_study(clean).videos:
        xr.testing.assert_identical(surgtwin.open(root, video), surgtwin.open(clean, video))
    print(f"Killed: {dict(kills)}. All arrays are the same. verify: {verify_store(load_study(root).store)}")


def _has_worked(root: Path, since: float) -> bool:
    with suppress(FileNotFoundError):
        return any(file.stat().st_mtime > since for file in root.glob("store/work/drafts/*/*/checkpoint.*"))
    return False


def _processes(run: psutil.Popen, victim: str, chance: random.Random) -> list[psutil.Process]:
    children = run.children(recursive=True)
    if victim in ("the run", "everything"):
        return [run, *children] if victim == "everything" else [run]
    return [chance.choice([child for child in children if "spawn_main" in " ".join(child.cmdline())])]


def scaling(scratch: Path) -> None:
    """Two videos of three minutes, tracked with the real SAM 2. The one worker is held to one core."""
    create_study(root := scratch / "1")
    for name, seconds in (("a", 180), ("b", 181)):
        join([clip("hook_a")], root / f"videos/{name}.mp4", seconds)
        shutil.copyfile(data() / "clips/prompts/hook_a.csv", root / f"prompts/{name}.csv")
    timed("run", root, "--to", "prompts", "--to", "frames")
    shutil.copytree(root, scratch / "2")
    me, seconds = psutil.Process(), {}
    cores = me.cpu_affinity()
    for workers in (1, 2):
        (scratch / f"{workers}/surgtwin.toml").write_text(f"cluster.workers = {workers}")
        me.cpu_affinity(cores[:workers])
        seconds[workers] = timed("run", scratch / str(workers), "--to", "masks")
        print(f"{workers} one-thread workers: {seconds[workers]:.0f} s", flush=True)
    me.cpu_affinity(cores)
    print(f"{seconds[1] / seconds[2]:.2f}×")


def main() -> None:
    parts = {part.__name__: part for part in (orchestration, soak, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    options = parser.parse_args()
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
