"""Trains the prompters that the benchmarks on real video use.

All learn from Endoscapes' training masks and CholecT50's boxes. Each also learns from the tool labels of
the Cholec80 videos that it is not scored on. `surgtwin train` would encode the same images for each,
so here they share one outliner and one set of views.
"""

import json
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import surgtwin
from footage import VIDEOS, data
from long_operations import Repeated
from surgtwin.flows.plan import make_plan
from surgtwin.flows.progress import ProgressDisplay
from surgtwin.flows.results import ResultSet
from surgtwin.inputs.cards import PrompterCard
from surgtwin.inputs.labels.rows import ToolLabels
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.registry import create_study, load_study
from surgtwin.stages.base.runner import compute
from surgtwin.training import registry
from surgtwin.training.prompter.categories import LearntCategories
from surgtwin.training.prompter.examples import from_dataset, from_video
from surgtwin.training.prompter.fitting import PrompterFitting

TEST_PAIR = ("video01", "video04")
FOLDS = {"all": (), "pair": TEST_PAIR} | {video: (video,) for video in VIDEOS}
"""Each prompter's name, with the videos whose labels it does not see."""


def configure(root: Path, settings: dict[str, Any]) -> None:
    (root / "surgtwin.toml").write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))


def five_study(root: Path, settings: Mapping[str, Any] = {}) -> Path:
    create_study(root)
    configure(root, {"frames.numbering_fps": 25, **settings})
    for path in (data().resolve() / "cholec80-five").glob("*/video*"):
        if not (link := root / path.parent.name / path.name).exists():
            link.symlink_to(path)
    return root


def give_prompter(root: Path, scratch: Path, fold: str) -> None:
    """Copy a fold's prompter into a study. The prompters are trained on first use."""
    if not (trained := scratch / "prompters" / fold).exists():
        _train(scratch)
    shutil.rmtree(root / "models/prompter", ignore_errors=True)
    shutil.copytree(trained, root / "models/prompter")


def left_out_study(scratch: Path, settings: Mapping[str, Any] = {}) -> Path:
    """Return one study of all five videos, in which each has the detections of its own fold's prompter.

    A study has one prompter, so those detections are stored in place of the ones that it would make.
    """
    study, own = load_study(root := five_study(scratch / "five", settings)), {}
    if (root / "twins-are-left-out").exists():
        return root
    for video in VIDEOS:
        give_prompter(root, scratch, video)
        surgtwin.Study(root).run("sightings", video)
        own[video] = ResultSet.compute(study, ["sightings"], [video]).open(video)["sightings"]
    give_prompter(root, scratch, "all")
    (plan := make_plan(study, ["sightings"])).link(study)
    for step in plan.pending:
        notice = "Each video's detections are those of a prompter that has not seen it."
        compute(study.store, replace(step.job, stage=Repeated(step.job.stage, own[step.id.video], notice)))
        step.publish(study.store)
    (root / "twins-are-left-out").touch()
    return root


def _train(scratch: Path) -> None:
    study = load_study(five_study(scratch / "training"))
    files = (data() / "endoscapes-masks/train.coco.json", data() / "cholect50-boxes/boxes.coco.json")
    examples = [example for file in files for example in from_dataset(study, file, {}).examples]
    frames, video_of = ResultSet.compute(study, ["frames"], VIDEOS), {}
    for video in VIDEOS:
        tools = ToolLabels.read(study.tools_file(video))
        examples += (own := list(from_video(frames.open(video), study.settings.procedure.instances, tools)))
        video_of |= dict.fromkeys(map(id, own), video)

    with ProgressDisplay(3 + len(FOLDS)) as display:
        learnt = LearntCategories.of(examples, study.settings.procedure)
        fitting = PrompterFitting(Context(study, download=True), learnt, scratch / "views", display)
        fitting.fit_outliner(examples)
        chosen, views = fitting.classifier_views(examples)
        for fold, unseen in FOLDS.items():
            kept = views[np.array([video_of.get(id(example)) not in unseen for example in chosen])]
            weights, history = fitting.fit_classifier(kept)
            card = PrompterCard(weights=registry.weights_name(weights), training=history, **fitting.record())
            registry.put_model(scratch / "prompters" / fold, card, weights, study.store.digests)
    shutil.rmtree(scratch / "views")
