"""Does the twin make recognition robust? Through a user's commands: `python benchmarks/robustness.py`.

With `--keep`, a second call carries on from the twins that the first one extracted.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from footage import VIDEOS, data, surgtwin
from shared_examples import write_examples
from surgtwin.demo.files import write_operation
from surgtwin.demo.operation import Operation
from surgtwin.demo.phantom import Phantom
from surgtwin.demo.stand_in import NOTICE, fit_stand_in
from surgtwin.methods.imaging.corruptions import HELD_OUT
from surgtwin.models import ModelError
from surgtwin.models.runtime import hub
from surgtwin.stages.base.registry import create_study, load_study
from surgtwin.stages.depth import DepthSettings

SEQUENCE_MODELS = ["tecno", "asformer", "twin-tcn", "twin-tcn-features"]
CLIP_MODELS = ["surgformer", "dt-former", "dt-former-mask", "dt-former-depth", "surgformer-dt"]


def depth_model(scratch: Path) -> str:
    try:
        hub.cached(DepthSettings().model) or hub.download(DepthSettings().model)
    except ModelError:
        print(f"Depth is a stand-in: {NOTICE}")
        if not (folder := scratch / "depth-stand-in").exists():
            fit_stand_in(folder)
        return str(folder)
    return DepthSettings().model


def configure(root: Path, settings: dict[str, Any]) -> None:
    (root / "surgtwin.toml").write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))


def train_and_try(root: Path, models: list[str], *options: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The accuracies, and the drift."""
    surgtwin("train", root, *models)
    chosen = (word for model in models for word in ("--model", model))
    found = json.loads(surgtwin("evaluate", root, "--robustness", "--json", *chosen, *options))
    figures = pd.DataFrame(found["figures"]).query("metric == 'accuracy'")
    return figures[["model", "videos", "value"]], pd.DataFrame(found["drift"]).T


def five(root: Path, common: dict[str, Any]) -> dict[str, Any]:
    """Makes the study, with one prompter that has seen none of its videos. Returns its settings."""
    create_study(root)
    configure(root, common := common | {"frames.numbering_fps": 25})
    if not (root / "models" / "prompter").exists():
        for path in (data().resolve() / "cholec80-five").glob("*/video*"):
            (link := root / path.parent.name / path.name).unlink(missing_ok=True)
            link.symlink_to(path)
        files = write_examples(load_study(root), root / "examples")
        surgtwin("train", root, "prompter", *(word for file in files for word in ("--examples", file)))
    return common


def folds(
    root: Path, common: dict[str, Any], models: list[str], videos: list[str], seeds: list[int], *options: str
) -> None:
    """No video validates, so the last epoch is kept and the one that is left out chooses nothing."""
    accuracies, drifts = [], {}
    for seed in seeds:
        for video in videos:
            split = {"split.train": [other for other in VIDEOS if other != video], "split.test": [video]}
            configure(root, common | split | {"training.seed": seed})
            accuracy, drifts[video] = train_and_try(root, models, "--severity", "3", *options)
            accuracies.append(accuracy.assign(video=video, seed=seed))
    rows = pd.concat(accuracies)
    for columns in ("video", "seed"):
        table = rows.pivot_table("value", ["model", "videos"], columns, sort=False)
        print(table.assign(mean=table.mean(axis=1), sd=table.std(axis=1)).round(1).to_string(), flush=True)
    print(pd.concat(drifts).round(2).to_string(), flush=True)


def sequences(scratch: Path, common: dict[str, Any], seeds: list[int]) -> None:
    folds(scratch / "five", five(scratch / "five", common), SEQUENCE_MODELS, VIDEOS, seeds)


def control(scratch: Path, common: dict[str, Any], seeds: list[int]) -> None:
    """What a model of pixels gains from the twin's restoring of colours."""
    settings = five(scratch / "five", common) | {"features.restore_colours": True}
    folds(scratch / "five", settings, ["tecno"], VIDEOS, seeds)


def clips(scratch: Path, common: dict[str, Any], seeds: list[int]) -> None:
    folds(scratch / "five", five(scratch / "five", common), CLIP_MODELS, VIDEOS[:1], seeds[:1])


def held_out(scratch: Path, common: dict[str, Any], seeds: list[int]) -> None:
    kinds = (word for kind in HELD_OUT for word in ("--corruption", kind))
    models = SEQUENCE_MODELS[:3]
    folds(scratch / "five", five(scratch / "five", common), models, VIDEOS[:1], seeds, *kinds)


def phantom(scratch: Path, common: dict[str, Any], seeds: list[int]) -> None:
    """Every corruption at every severity, on a phantom that has no prompts."""
    create_study(root := scratch / "phantom")
    *train, test = (f"phantom{seed}" for seed in (1, 2, 3, 4))
    configure(root, common | {"split.train": train, "split.test": [test], "training.seed": seeds[0]})
    if not (root / "models" / "prompter").exists():
        for name in (*train, test):
            write_operation(root, name, Phantom(Operation(int(name[-1]))))
        (root / "prompts" / f"{test}.csv").unlink()
        surgtwin("train", root, "prompter")
    models = ["surgformer", "tecno", "asformer", "dt-former", "twin-tcn"]
    accuracy, drift = train_and_try(root, models, "--corruption", "all")
    table = accuracy.pivot_table("value", "videos", "model", sort=False)
    print(table.round().join(drift.round(2)).to_string(), flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (sequences, control, clips, held_out, phantom)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, help="A folder to leave the studies in.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (options.keep or Path(temporary)).resolve()
        common = {"depth.model": depth_model(scratch)}
        for name in options.parts:
            print(f"\n{name}", flush=True)
            parts[name](scratch, common, options.seeds)


if __name__ == "__main__":
    main()
