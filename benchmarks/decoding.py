"""Decoding to one picture a second, against the `ffmpeg` command doing the same."""

import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from footage import data
from surgtwin.inputs.settings import FrameSettings
from surgtwin.inputs.video.recording import Recording
from surgtwin.inputs.video.source import Size

FFMPEG = ["ffmpeg", "-v", "error", "-nostdin"]
HD = "-vf scale=1920:1080"
RECORDERS = {
    "H.264, 854×480, the real clip.mp4": "-c copy",
    "H.264, 1080p, B-frames.mp4": f"{HD} -c:v libx264 -preset veryfast -g 50",
    "H.264, 1080p, no B-frames, a keyframe every 10 s.mkv": f"{HD} -c:v libx264 -preset veryfast -bf 0",
    "H.264, 1080i.ts": f"{HD} -c:v libx264 -preset veryfast -flags +ildct+ilme -g 25",
    "HEVC, 1080p, 10 bits.mov": f"{HD} -c:v libx265 -preset ultrafast -pix_fmt yuv420p10le "
    "-x265-params log-level=0",
    "MPEG-2, 720×576.mpg": "-vf scale=720:576 -c:v mpeg2video -bf 2 -b:v 6M",
    "MJPEG, 854×480.avi": "-c:v mjpeg -q:v 4",
}


def ours(path: Path) -> tuple[int, Size]:
    source = Recording.at(path).open()
    size = source.size.scaled(FrameSettings().longest_side / max(source.size))
    return sum(1 for _ in source.pictures(source.timeline.sample(1).tolist(), size)), size


def theirs(path: Path, size: Size) -> None:
    output = f"-an -vf fps=1,scale={size.width}:{size.height} -pix_fmt rgb24 -f rawvideo -".split()
    subprocess.run([*FFMPEG, "-i", path, *output], stdout=subprocess.DEVNULL, check=True)


def best_of_three(work: Callable[..., object], *arguments: object) -> float:
    times = []
    for _ in range(3):
        began = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - began)
    return min(times)


def main() -> None:
    print("| Video | Pictures | Ours, s | `ffmpeg`, s | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, options in RECORDERS.items():
            path = Path(folder, name)
            subprocess.run(
                [*FFMPEG, "-i", data() / "clips/videos/hook_a.mp4", *options.split(), path], check=True
            )
            count, size = ours(path)
            own, other = best_of_three(ours, path), best_of_three(theirs, path, size)
            print(f"| {path.stem} | {count} | {own:.2f} | {other:.2f} | {other / own:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
