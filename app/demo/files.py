"""Writes a phantom operation into a study as a user's files would be: a video, prompts and labels."""

from pathlib import Path

import av
import numpy as np
import pandas as pd

from surgtwin.demo.operation import INSTANCES, PHASES
from surgtwin.demo.phantom import Phantom

VIDEO_FPS = 4


def write_operation(root: Path, name: str, phantom: Phantom) -> None:
    """Write a phantom's video, its prompts and its phase labels into the study at `root`."""
    operation = phantom.operation
    frames = range(operation.duration_s * VIDEO_FPS)
    prompts: list[dict[str, object]] = []
    in_view: set[int] = set()
    with av.open(root / "videos" / f"{name}.mp4", "w") as container:
        options = {"crf": "18", "preset": "veryfast"}
        stream = container.add_stream(
            "libx264", VIDEO_FPS, options, width=phantom.width, height=phantom.height
        )
        for frame in frames:
            view = phantom.view(frame / VIDEO_FPS)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(view.rgb, "rgb24")))
            if frame % VIDEO_FPS == 0:
                before, in_view = in_view, set(np.unique(view.label_map).tolist()) - {0}
                for number in sorted(before ^ in_view):
                    row = {"time_s": frame // VIDEO_FPS, "instance": INSTANCES[number - 1]}
                    prompts += [row | mark for mark in _marks(view.label_map == number)]
        container.mux(stream.encode())

    table = pd.DataFrame(prompts, columns=["time_s", "instance", "kind", "x", "y", "x2", "y2"])
    table.convert_dtypes().to_csv(root / "prompts" / f"{name}.csv", index=False)
    labels = pd.DataFrame(
        {"Frame": frames, "Phase": [PHASES[operation.phase(n / VIDEO_FPS)] for n in frames]}
    )
    labels.to_csv(root / "labels" / f"{name}-phase.txt", sep="\t", index=False)


def _marks(mask: np.ndarray) -> list[dict[str, object]]:
    """Return a careful user's prompt: a box and a click when an instance appears, `gone` when it has left."""
    y, x = np.nonzero(mask)
    if not len(x):
        return [{"kind": "gone"}]
    middle = np.hypot(x - x.mean(), y - y.mean()).argmin()
    return [
        {"kind": "box", "x": x.min(), "y": y.min(), "x2": x.max() + 1, "y2": y.max() + 1},
        {"kind": "point", "x": x[middle], "y": y[middle]},
    ]
