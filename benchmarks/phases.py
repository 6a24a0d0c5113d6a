"""The light TeCNO and ASFormer on Cholec80's first five videos, leaving each out in turn.

It calls a user's commands. The first fold starts from the pictures, the others from its features.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from footage import data

VIDEOS = [f"video{number:02}" for number in range(1, 6)]
MODELS = ["tecno", "asformer"]


def surgtwin(*arguments: str | Path) -> str:
    return subprocess.check_output([sys.executable, "-P", "-m", "surgtwin", *arguments], text=True)


def fold(root: Path, left_out: str, seed: int) -> dict[str, float]:
    """No video validates, so the last epoch is kept and the one that is left out chooses nothing."""
    train = [video for video in VIDEOS if video != left_out]
    (root / "surgtwin.toml").write_text(
        f"frames.numbering_fps = 25\ntraining.seed = {seed}\n[split]\ntrain = {train}\ntest = {[left_out]}"
    )
    began = time.perf_counter()
    surgtwin("train", root, *MODELS)
    scores = json.loads(surgtwin("evaluate", root, "--json"))["models"]
    return {model: scores[model]["accuracy"] for model in MODELS} | {"seconds": time.perf_counter() - began}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("videos", "labels"):
            Path(scratch, name).symlink_to(data().resolve() / "cholec80-five" / name)
        for seed in options.seeds:
            table = pd.DataFrame({video: fold(Path(scratch), video, seed) for video in VIDEOS})
            print(f"Seed {seed}", table.assign(mean=table.mean(axis=1)).round(1), sep="\n", flush=True)


if __name__ == "__main__":
    main()
