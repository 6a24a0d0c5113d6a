"""The twin without clicks, through a user's commands: leaving each real video out, and on phantoms."""

import argparse
import json
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from footage import VIDEOS, data, surgtwin
from surgtwin.demo.files import write_operation
from surgtwin.demo.operation import Operation
from surgtwin.demo.phantom import Phantom
from surgtwin.demo.run import mask_iou
from surgtwin.inputs.text import plain
from surgtwin.results import open as open_results
from surgtwin.stages.base.registry import create_study
from surgtwin.storage_schema.manifest import read_manifest
from surgtwin.storage_schema.store import Store


def fold(root: Path, settings: str, video: str, *examples: Path) -> xr.DataTree:
    (root / "surgtwin.toml").write_text(settings)
    surgtwin("train", root, "prompter", *(word for file in examples for word in ("--examples", file)))
    surgtwin("run", root, "--to", "masks", "--video", video)
    return open_results(root, video)


def category(instance: str) -> str:
    return "grasper" if instance.endswith("grasper") else plain(instance)


def in_view(results: xr.DataTree) -> pd.DataFrame:
    """Whether a tool has any pixel in the final masks."""
    has_pixels = (
        results["masks/mask"].any(["y", "x"]).to_pandas().set_axis(results["masks/source_frame"].to_numpy())
    )
    return has_pixels.T.groupby(category).any().T


def report_f1(truths: list[pd.DataFrame], founds: list[pd.DataFrame]) -> None:
    truth = pd.concat(truths, ignore_index=True)
    found = pd.concat(founds, ignore_index=True)[truth.columns]
    hits = (truth & found).sum()
    f1 = 2 * hits / (truth.sum() + found.sum())
    table = {"frames": truth.sum(), "precision": hits / found.sum(), "recall": hits / truth.sum(), "F1": f1}
    print(pd.DataFrame(table).round(3))
    pooled = 2 * hits.sum() / (truth.sum() + found.sum()).sum()
    print(f"F1: {pooled:.3f} pooled, {f1.mean():.3f} as the mean of the tools", flush=True)


def report_time(root: Path, videos: list[str]) -> None:
    store, seconds = Store(root / "store"), defaultdict(float)
    for video in videos:
        for stage, address in store.index(video).items():
            seconds[stage] += read_manifest(store.path(address))["provenance"]["seconds"]
    prompting, tracking = seconds["sightings"] + seconds["prompts"], seconds["masks"]
    print(f"Prompting {prompting:.0f} s, tracking {tracking:.0f} s: {prompting / tracking:.1%} more")


def boxes(root: Path) -> None:
    coco = data().resolve() / "cholect50-boxes" / "boxes.coco.json"
    dataset = json.loads(coco.read_text())
    names = {each["id"]: each["name"] for each in dataset["categories"]}
    files = {each["id"]: Path(each["file_name"]) for each in dataset["images"]}
    drawn = defaultdict(list)
    for each in dataset["annotations"]:
        file = files[each["image_id"]]
        drawn[file.parent.name, int(file.stem), names[each["category_id"]]].append(each["bbox"])

    videos, truths, founds = sorted({file.parent.name for file in files.values()}), [], []
    landed = defaultdict(list)
    for video in videos:
        (root / "videos" / video).symlink_to(coco.parent / video)
        results = fold(root, f"frames.numbering_fps = 1\nsplit.test = {[video]}", video, coco)
        founds.append(found := in_view(results))
        truths.append(
            pd.DataFrame({tool: [(video, n, tool) in drawn for n in found.index] for tool in names.values()})
        )
        for kind, points in (("proposed", _proposed(results)), ("taken up", _taken_up(results))):
            landed[kind] += [
                any(
                    0 <= x - left <= w and 0 <= y - top <= h
                    for left, top, w, h in drawn.get((video, n, tool), [])
                )
                for n, tool, x, y in points
            ]
    report_f1(truths, founds)
    for kind, hits in landed.items():
        print(
            f"{np.mean(hits):.1%} of the {len(hits)} prompts that were {kind} lie in a box of their own tool"
        )


def _proposed(results: xr.DataTree) -> list[tuple[int, str, float, float]]:
    prompts = results["prompts"].to_dataset()
    frames, tools, points = (prompts[name].to_numpy() for name in ("source_frame", "category", "proposal"))
    return [
        (frames[n], tools[c], *points[n, c, rank, :2])
        for n, c, rank in np.argwhere(prompts["sure"].to_numpy())
    ]


def _taken_up(results: xr.DataTree) -> list[tuple[int, str, float, float]]:
    """Those that started a track, because none was there."""
    frames, names, points = (
        results["masks"][n].to_numpy() for n in ("source_frame", "instance", "proposed_at")
    )
    return [
        (frames[n], category(names[i]), *points[n, i]) for n, i in np.argwhere(np.isfinite(points[..., 0]))
    ]


def five(root: Path) -> None:
    source, truths, founds = data().resolve(), [], []
    for folder in ("videos", "labels"):
        for path in (source / "cholec80-five" / folder).iterdir():
            (root / folder / path.name).symlink_to(path)
    for video in VIDEOS:
        train = [other for other in VIDEOS if other != video]
        settings = f"frames.numbering_fps = 25\nsplit.train = {train}\nsplit.test = {[video]}"
        found = in_view(fold(root, settings, video, source / "cholect50-boxes" / "boxes.coco.json"))
        labels = pd.read_csv(root / "labels" / f"{video}-tool.txt", sep="\t", index_col="Frame") > 0
        frames = found.index.intersection(labels.index)
        truths.append(labels.loc[frames].rename(columns=plain))
        founds.append(found.loc[frames])
        report_f1(truths, founds)
    report_time(root, VIDEOS)


def phantom(root: Path) -> None:
    """The hook, the left grasper and the bag each leave and return."""
    train, tests = [f"phantom{seed}" for seed in (1, 2, 3)], {f"phantom{seed}": seed for seed in (4, 5)}
    for name in (*train, *tests):
        write_operation(root, name, Phantom(Operation(int(name[-1]))))
    (root / "surgtwin.toml").write_text(f"split.train = {train}")
    surgtwin("train", root, "prompter")
    careful = {name: pd.read_csv(root / "prompts" / f"{name}.csv") for name in tests}
    kinds = {
        "a box and a click at each entry, and gone": lambda rows: rows,
        "one click for each instance": lambda rows: rows[rows["kind"] == "point"].drop_duplicates("instance"),
        "no clicks": lambda rows: rows[:0],
    }
    for kind, chosen in kinds.items():
        for name, rows in careful.items():
            chosen(rows).to_csv(root / "prompts" / f"{name}.csv", index=False)
        surgtwin("run", root, "--to", "masks")
        scores = [
            mask_iou(open_results(root, v)["masks/mask"], Phantom(Operation(n))) for v, n in tests.items()
        ]
        print(f"Mask IoU with {kind}: {np.mean(scores):.3f} {np.round(scores, 3)}", flush=True)


def main() -> None:
    parts = {"boxes": boxes, "five": five, "phantom": phantom}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--keep", type=Path, help="A new folder to leave the studies in.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts:
            print(f"\n{name}", flush=True)
            create_study(root := (options.keep or Path(scratch)) / name)
            parts[name](root)


if __name__ == "__main__":
    main()
