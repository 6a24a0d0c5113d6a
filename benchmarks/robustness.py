"""Does the twin make recognition robust? Through a user's commands: `python benchmarks/robustness.py`.

Three Cholec80 videos train the prompter and the phase models, and two test them with no clicks. No video
validates, so the last epoch is kept. With `--keep`, a second call carries on from the first one's twins.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

import surgtwin
from footage import VIDEOS
from prompters import TEST_PAIR, five_study, give_prompter
from surgtwin.demo.stand_in import NOTICE, fit_stand_in
from surgtwin.methods.imaging.corruptions import CHOLEC80_C, HELD_OUT, TRAINED_ON
from surgtwin.models import ModelError
from surgtwin.models.runtime import hub
from surgtwin.stages.depth import DepthSettings

MODELS = ["twin-tcn", "tecno"]


def depth_model(scratch: Path) -> str:
    if (folder := scratch / "depth-stand-in").exists():
        return str(folder)
    try:
        hub.cached(DepthSettings().model) or hub.download(DepthSettings().model)
    except ModelError:
        print(f"Depth is a stand-in: {NOTICE}")
        fit_stand_in(folder)
        return str(folder)
    return DepthSettings().model


def settings(scratch: Path) -> dict[str, object]:
    """The model of pixels gets the twin's restoring of colours, which makes it the fair control."""
    split = {"split.train": [video for video in VIDEOS if video not in TEST_PAIR], "split.test": TEST_PAIR}
    return split | {"depth.model": depth_model(scratch), "features.restore_colours": True}


def accuracies(scratch: Path, models: list[str], corruptions: list[str], seeds: list[int]) -> pd.DataFrame:
    common, rows = settings(scratch), []
    for seed in seeds:
        give_prompter(root := five_study(scratch / "pair", common | {"training.seed": seed}), scratch, "pair")
        surgtwin.Study(root).train(models)
        figures = surgtwin.Study(root).evaluate(models, corruptions=corruptions, severities=3)
        rows.append(figures.query("metric == 'accuracy'").assign(seed=seed))
    table = pd.concat(rows).pivot_table("value", ["model", "videos"], "seed", sort=False)
    return table.assign(mean=table.mean(axis=1), sd=table.std(axis=1)).round(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--corruptions", nargs="+", default=[CHOLEC80_C, *TRAINED_ON, *HELD_OUT])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, help="A folder to leave the studies in.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (options.keep or Path(temporary)).resolve()
        print(accuracies(scratch, options.models, options.corruptions, options.seeds).to_string())


if __name__ == "__main__":
    main()
