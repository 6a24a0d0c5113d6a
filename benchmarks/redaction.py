"""How much of a recorder's text and insets the redaction hides, and how much of the operation it keeps."""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

from overlays import OVERLAYS, with_overlay
from surgtwin.inputs.video.recording import Recording
from surgtwin.methods.imaging.redaction import visible_pixels

FRAMES = 32
RECORDINGS = {
    "clips/videos/hook_c.mp4": 0,
    "clips/videos/hook_e.mp4": 0,
    "clips/videos/bag_then_black.mp4": 0,
    "endoscapes-run/frames": 40,
    **{f"cholec80-five/videos/video0{number}": 300 for number in (2, 3, 4, 5)},
}
"""With the frame to start at. No overlay was drawn on these while the thresholds were chosen."""


def main() -> None:
    rows, data = [], Path(os.environ["SURGTWIN_TEST_DATA"])
    for name, first in RECORDINGS.items():
        source = Recording.at(data / name, numbering_fps=25).open()
        positions = source.timeline.sample(1)[first : first + FRAMES]
        clean = list(source.pictures(positions.tolist(), source.size))
        for overlay, draw in {"none": lambda *_: None, **OVERLAYS}.items():
            frames, covered = with_overlay(clean, draw)
            began = time.perf_counter()
            shown = np.array(list(visible_pixels(frames.__getitem__, source.timeline.time_s[positions])))
            milliseconds = 1000 * (time.perf_counter() - began) / len(frames)
            tissue = (np.max(clean, 3) > 25) & ~covered
            left = 100 * ((shown & covered).sum((1, 2)) / covered.sum((1, 2)).clip(1)).max()
            rows.append((overlay, name, left, 100 * (shown & tissue).sum() / tissue.sum(), milliseconds))
    table = pd.DataFrame(
        rows, columns=["overlay", "recording", "left in the worst frame, %", "kept, %", "ms"]
    )
    print(
        table.drop(columns="recording")
        .groupby("overlay", sort=False)
        .agg(["mean", "min", "max"])
        .round(1)
        .to_string()
    )
    print(table[table["left in the worst frame, %"] > 1].round(1).to_string())


if __name__ == "__main__":
    main()
