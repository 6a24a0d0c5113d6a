"""How well are phases recognised, timed and calibrated? `python benchmarks/phases.py`

`labels` gives a model the true tool labels. The other parts are `surgtwin evaluate --folds loo` on five real
twins with no clicks. With `--keep`, a second call carries on from the first one's twins.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import surgtwin
from footage import data
from prompters import configure, left_out_study
from robustness import depth_model
from surgtwin.evaluation.scoring.protocol import Protocol
from surgtwin.evaluation.scoring.scores import Scores
from surgtwin.evaluation.scoring.timing import CoursePair, TimingScores
from surgtwin.inputs.cards import PhaseCard
from surgtwin.inputs.labels.examples import read_operations
from surgtwin.methods.model_inputs.twin import of_presence
from surgtwin.methods.phases.calibration import HeldOut, calibrate
from surgtwin.methods.phases.course import PredictedCourse
from surgtwin.models.phase.registry import architecture_of
from surgtwin.models.runtime.weight_files import restore
from surgtwin.stages.base.registry import load_study
from surgtwin.terminal.scores import print_evaluation

TOOLS = ["grasper", "bipolar", "hook", "scissors", "clipper", "irrigator", "specimen_bag"]


def label_files(scratch: Path, first: int, last: int) -> Path:
    (folder := scratch / f"labels-{first}-{last}").mkdir(exist_ok=True)
    for number in range(first, last + 1):
        for file in (data() / "cholec80-labels").glob(f"video{number:02}-*"):
            shutil.copyfile(file, folder / file.name)
    return folder


def on_true_tools(root: Path, model: str, learnt: Path, numbers: range) -> tuple[PhaseCard, list[HeldOut]]:
    """Train a model on some label files, and give it the true tools of others."""
    surgtwin.Study(root).train(model, examples=learnt)
    card, names = PhaseCard.read(folder := root / "models" / model), [f"video{n:02}" for n in numbers]
    network = restore(architecture_of(card.architecture).build(card.shape), folder / card.weights)
    return card, [
        HeldOut(
            np.arange(float(len(each.phase))),
            network.predict({"feature": of_presence(each.tools.in_view)}).logit,
            each.phase,
        )
        for each in read_operations(data() / "cholec80-labels", names, load_study(root).settings, None)
    ]


def labels(scratch: Path, seeds: int) -> None:
    """Videos 1 to 40 teach, and 41 to 60 test. A model of 1 to 32 on 33 to 40 gives the calibration."""
    root, rows = surgtwin.Study.init(scratch / "labels").root, []
    for model in ("twin-tcn-offline", "twin-tcn"):
        for seed in range(seeds):
            configure(root, {"procedure.instances": TOOLS, "training.seed": seed})
            if not seed:
                card, held_out = on_true_tools(root, model, label_files(scratch, 1, 32), range(33, 41))
                calibration = calibrate(held_out, card.transitions, "val")
            card, test = on_true_tools(root, model, label_files(scratch, 1, 40), range(41, 61))
            pairs = [
                CoursePair(
                    PredictedCourse.of_logits(
                        time_s, logit, card.transitions, calibration, offline=card.is_offline
                    ),
                    np.ones(len(truth), bool),
                    truth,
                )
                for time_s, logit, truth in test
            ]
            scores = Scores({str(n): each.frames for n, each in enumerate(pairs)}, card.phases, Protocol())
            rows.append({"model": model, "seed": seed, "accuracy": scores.summary["value"]["accuracy"]})
            rows[-1] |= TimingScores(pairs, card.phases).headline
    print(
        (table := pd.DataFrame(rows)).round(3).to_string(),
        table.groupby("model").mean().round(3).to_string(),
        sep="\n",
    )


def five_study(scratch: Path, settings: dict[str, object] | None = None) -> surgtwin.Study:
    fair = {"depth.model": depth_model(scratch), "features.restore_colours": True}
    return surgtwin.Study(left_out_study(scratch, fair | (settings or {})))


def cross_validate(scratch: Path, seeds: int, models: list[str], examples: list[Path]) -> None:
    print_evaluation(
        five_study(scratch).evaluation_tables(models, folds="loo", seeds=seeds, examples=examples)
    )


def five(scratch: Path, seeds: int) -> None:
    cross_validate(scratch, seeds, ["twin-tcn-offline", "twin-tcn"], [label_files(scratch, 6, 40)])


def details(scratch: Path, seeds: int) -> None:
    """What each part of the twin adds to presence alone."""
    models = [f"twin-tcn{part}-offline" for part in ("-presence", "-shapes", "-depth", "-tokens")]
    cross_validate(scratch, seeds, models, [label_files(scratch, 6, 40)])


def pixels(scratch: Path, seeds: int) -> None:
    """With no label files, which a model of pixels cannot learn from."""
    models = [model + mode for mode in ("-offline", "") for model in ("twin-tcn", "tecno")] + [
        "asformer-offline"
    ]
    cross_validate(scratch, seeds, models, [])


def main() -> None:
    parts = {part.__name__: part for part in (labels, five, details, pixels)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="A folder to leave the studies in.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.parts:
            print(f"\n{name}", flush=True)
            parts[name]((options.keep or Path(temporary)).resolve(), options.seeds)


if __name__ == "__main__":
    main()
