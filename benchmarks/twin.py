"""Is the twin right on real video? Through a user's commands: `python benchmarks/twin.py`.

`one-box.csv` has one box for each instrument, where it first appears in a stretch. `tips.csv` has the tips of
instruments in percent of the picture, with each grasper named after its port. Both are model-labelled.
With `--keep`, a second call carries on from what the first one computed.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import surgtwin
from footage import VIDEOS, data, run_parts
from prompters import configure, give_prompter, left_out_study
from surgtwin.evaluation.twin.tables import TwinTables
from surgtwin.stages.base.registry import create_study

STRETCHES = {
    "video01": (15500, 26200),
    "video02": (30000, 42000),
    "video03": (110000, 116000),
    "video04": (21600, 25500),
    "video05": (25000, 34500),
}
"""The frames in which hook, clipper and scissors take turns."""
NEAR = 0.05
"""Of the picture's width: a mask this near a labelled tip is of that instrument."""


def labels(name: str) -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name(name))


def endoscapes(scratch: Path) -> None:
    create_study(root := scratch / "endoscapes")
    configure(root, {"frames.numbering_fps": 25})
    truth = data().resolve() / "endoscapes-masks/val.coco.json"
    for folder in {Path(each["file_name"]).parent for each in json.loads(truth.read_text())["images"]}:
        if not (link := root / "videos" / folder.name).exists():
            link.symlink_to(truth.parent / folder)
    give_prompter(root, scratch, "all")
    print(surgtwin.Study(root).evaluation_tables(masks=truth).masks.round(3), flush=True)


def five(scratch: Path) -> None:
    root = left_out_study(scratch, {"split.test": VIDEOS})
    print(surgtwin.Study(root).evaluation_tables(twin=True).presence.round(3), flush=True)


def stretch_study(root: Path, video: str, tracker: str, has_boxes: bool) -> Path:
    source, (first, last) = data().resolve() / "cholec80-five", STRETCHES[video]
    create_study(root)
    configure(root, {"frames.numbering_fps": 25, "masks.tracker": tracker})
    (root / "videos" / video).mkdir(exist_ok=True)
    for file in (source / "videos" / video).iterdir():
        if first <= int(file.stem) <= last and not (link := root / "videos" / video / file.name).exists():
            link.symlink_to(file)
    tools = pd.read_csv(source / "labels" / f"{video}-tool.txt", sep="\t").query(
        f"{first} <= Frame <= {last}"
    )
    tools.drop(columns=["Grasper", "SpecimenBag"]).to_csv(
        root / f"labels/{video}-tool.txt", sep="\t", index=False
    )
    boxes = labels("one-box.csv").query(f"video == {video!r}").drop(columns="video")
    boxes[: len(boxes) * has_boxes].to_csv(root / f"prompts/{video}.csv", index=False)
    return root


def one_box(scratch: Path) -> None:
    """Pooled F1 without the graspers."""
    for title, tracker, has_boxes, has_prompter in (
        ("one box, stock tracker", "stock", True, False),
        ("one box", "identity", True, False),
        ("one box and a prompter", "identity", True, True),
        ("no clicks", "identity", False, True),
    ):
        by_video = {}
        for video in VIDEOS:
            root = stretch_study(scratch / f"stretch-{video}-{has_prompter}", video, tracker, has_boxes)
            if has_prompter:
                give_prompter(root, scratch, video)
            by_video[video] = surgtwin.Study(root).evaluation_tables(twin=True).counts
        by_video["all"] = [each for counts in by_video.values() for each in counts]
        scores = {
            video: TwinTables(each, [], []).presence.loc["pooled", "f1"] for video, each in by_video.items()
        }
        print(f"{title}: {', '.join(f'{video} {f1:.3f}' for video, f1 in scores.items())}", flush=True)


def nearest(frame: xr.Dataset, x: float, y: float) -> tuple[str, float]:
    """The instrument at a labelled tip, and how far its own tip lies from there, in picture widths."""
    width, height = (frame[axis][-1].item() + 1 for axis in "xy")
    gaps = np.hypot(frame["x"] - x * width / 100, frame["y"] - y * height / 100).where(frame["mask"])
    gaps = gaps.min(["y", "x"]).where(frame["tip"].notnull().all("axis")).fillna(np.inf) / width
    if gaps.min() > NEAR:
        return "", np.nan
    found = frame.isel(instance=int(gaps.argmin(...)["instance"]))
    return found["instance"].item(), np.hypot(
        *(found["tip"].to_numpy() - [x * width / 100, y * height / 100])
    ) / width


def tips(scratch: Path) -> None:
    """It reads the twins of `endoscapes` and `five`."""
    table = labels("tips.csv")
    for row in table.itertuples():
        masks = surgtwin.open(scratch / ("five" if row.video in VIDEOS else "endoscapes"), row.video)["masks"]
        frame = masks.to_dataset().swap_dims(frame="source_frame").sel(source_frame=row.frame).load()
        table.loc[row.Index, ["found", "error"]] = nearest(frame, row.x, row.y)
    print(pd.crosstab(table["instance"], table["found"]).to_string())
    print(f"Tip error in picture widths:\n{table['error'].describe([0.5, 0.9]).round(3)}", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, endoscapes, five, tips, one_box)
