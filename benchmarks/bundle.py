"""Does a bundle work at a second site, and does adapting it help? `python benchmarks/bundle.py`

The bundle's phase model learns from the label files of Cholec80 videos 6 to 40. Three of the five real twins
calibrate it, and two test it. Each of those twins is from a prompter that has not seen its video; the one in
the bundle has seen all five.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

import surgtwin
from footage import VIDEOS, data, run_parts
from footage import surgtwin as command
from phases import label_files
from prompters import TEST_PAIR, configure, left_out_study
from surgtwin.inputs.cards import PhaseCard
from surgtwin.methods.phases.course import PredictedCourse
from surgtwin.models.runtime.weight_files import restore
from surgtwin.stages.base.registry import create_study, load_study
from surgtwin.training.phase.fitting import FittedModel, PhaseFitting
from surgtwin.training.phase.recipes import recipe_for, recipe_to_adapt
from surgtwin.training.process_group import ProcessGroup
from surgtwin.training.split import Fold, fold_without
from surgtwin.training.unadapted import Unadapted

MODEL = "twin-tcn-offline"
HABITS = {
    "Cholec80's": {},
    "other": {"ClippingCutting": "CalotTriangleDissection", "CleaningCoagulation": "GallbladderPackaging"},
}
"""How a second site labels. The other one counts two of the phases as parts of those before them."""


def clips(scratch: Path) -> None:
    """Pack a bundle, start a study of the seven clips from it, and print what a user then sees."""
    val = [video for video in VIDEOS if video not in TEST_PAIR]
    settings = {"phase.model": MODEL, "split.val": val, "split.test": TEST_PAIR, "training.epochs": 8}
    first, second, file = left_out_study(scratch, settings), scratch / "second-site", scratch / "cholec.zip"
    print(command("train", first, MODEL, "--examples", label_files(scratch, 6, 40)))
    print(command("pack", first, file))
    shutil.rmtree(second, ignore_errors=True)
    print(command("init", second, "--from", file))
    for clip in (data().resolve() / "clips/videos").iterdir():
        (second / "videos" / clip.name).symlink_to(clip)
    print(command("run", second))
    table, cases = surgtwin.table(second), surgtwin.cases(second).set_index("video")
    for video, rows in table.groupby("video"):
        middle = rows.iloc[len(rows) // 2]
        print(f"{video}: {rows['phase'].value_counts().to_dict()}, {middle['probability']:.0%} in the middle")
        print(f"  {middle['reason']}\n  {cases['unlike_training'][video]}")
    print(f"Frames with a reason: {(table['reason'].fillna('') != '').sum()} of {len(table)}")


def adaptation(scratch: Path) -> None:
    """Each real twin in turn teaches, alone or with the next. The others give the accuracy."""
    first, rows = left_out_study(scratch, {"training.epochs": 8}), []
    surgtwin.Study(first).train(MODEL, name=f"base-{MODEL}", examples=label_files(scratch, 6, 40))
    for habit, renamed in HABITS.items():
        study = load_study(_second_site(first, scratch / "adapting", renamed))
        base = Unadapted.find(study, PhaseCard, [f"base-{MODEL}"], True)
        adapting, afresh = (PhaseFitting(study, "bench", VIDEOS, (), ProcessGroup(), b) for b in (base, None))
        for count in (1, 2):
            for start in range(len(VIDEOS)):
                fold = fold_without(VIDEOS, (VIDEOS * 2)[start + count : start + len(VIDEOS)])
                model = adapting.fit(recipe_to_adapt(base.card, study), fold, "adapted")
                row = {"labels": habit, "videos": count, "adapted": _accuracy(adapting, model, fold)}
                restore(model.network, base.weights)
                row["unadapted"] = _accuracy(adapting, model, fold, base.card)
                model = afresh.fit(recipe_for("twin-tcn-presence-offline", "light", study), fold, "afresh")
                rows.append(row | {"from scratch": _accuracy(afresh, model, fold)})
        shutil.rmtree(adapting.scratch)
    figures = pd.DataFrame(rows).groupby(["labels", "videos"]).agg(["mean", "min", "max"])
    print(figures.round(1).to_string())


def _second_site(first: Path, root: Path, renamed: dict[str, str]) -> Path:
    """Return a study with the same twins and models, and with these phases renamed in its labels."""
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir()
    for shared in ("videos", "models", "store"):
        (root / shared).symlink_to(first / shared)
    create_study(root)
    configure(root, {"frames.numbering_fps": 25})
    for file in first.glob("labels/*-phase.txt"):
        labels = pd.read_csv(file, sep="\t").replace(renamed)
        labels.to_csv(root / "labels" / file.name, sep="\t", index=False)
    return root


def _accuracy(fitting: PhaseFitting, model: FittedModel, fold: Fold, card: PhaseCard | None = None) -> float:
    """Return the mean over the test videos of the percentage of frames that are decoded rightly."""
    shares = []
    for time_s, logit, truth in fitting.held_out(model, fold.test).values():
        course = PredictedCourse.of_logits(time_s, logit, (card or model).transitions, None, offline=True)
        shares.append(np.mean(course.predicted == truth))
    return 100 * float(np.mean(shares))


if __name__ == "__main__":
    run_parts(__doc__, clips, adaptation)
