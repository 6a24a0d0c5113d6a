"""The demo from start to finish, and its scores against the phantom's truth."""

import json
from collections.abc import Mapping
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import xarray as xr

from surgtwin import results
from surgtwin.demo.files import write_operation
from surgtwin.demo.operation import INSTANCES, Operation
from surgtwin.demo.phantom import Phantom
from surgtwin.demo.stand_in import NOTICE, fit_stand_in
from surgtwin.flows.environment import keep_private
from surgtwin.flows.launch import ensure_server, run
from surgtwin.flows.plan import State
from surgtwin.flows.progress import ProgressDisplay
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.cards import PhaseCard
from surgtwin.inputs.concepts.phase_texts import phase_title
from surgtwin.inputs.text import SETTINGS_FILE
from surgtwin.models import ModelError
from surgtwin.models.runtime import hub
from surgtwin.report.site import write_report
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.registry import create_study, load_study, settings_template
from surgtwin.stages.depth import DepthSettings
from surgtwin.storage_schema.durable import replace_file
from surgtwin.terminal import console
from surgtwin.terminal.plan import print_summary
from surgtwin.training.phase.recipes import recipe_for
from surgtwin.training.phase.train import train
from surgtwin.training.prompter.train import train_prompter

OPERATIONS = {f"phantom{seed:02}": Operation(seed) for seed in (1, 2, 3, 4)}
"""The last is never trained on, and has no clicks."""

_MODEL = "dt-former"
_MARKER = "DEMO.txt"
_STAND_IN = "models/depth-stand-in"

say = partial(console.print, soft_wrap=True)


def run_demo(root: Path, operations: Mapping[str, Operation] = OPERATIONS) -> None:
    """Make a study of phantom operations, train the prompter and a small DT Former, and write the report.

    Run again on the same folder, it carries on where it stopped.
    """
    keep_private()
    make_study(root, operations)
    ensure_server()
    *trained_on, unseen = operations
    study = load_study(root)
    if not Context(study).has_prompts(unseen):
        say(f"Tracking the clicks on {', '.join(trained_on)}, and training the prompter on those tracks.")
        train_prompter(study)
    if not (study.model_folder(_MODEL) / PhaseCard.file).exists():
        say(f"Extracting the twins of {', '.join(trained_on)}, and training a small DT Former on them.")
        train(study, _MODEL, recipe_for(_MODEL, "light", study))
    say(f"Explaining every operation, also {unseen}, which the model has not seen.")
    outcome = run(study)
    if outcome.having(State.FAILED, State.WAITING):
        print_summary(outcome)
        raise InputError("The demo could not finish.")
    _report(root, unseen, Phantom(operations[unseen]))


def mask_iou(masks: xr.DataArray | xr.DataTree, phantom: Phantom) -> float:
    """Return the mean IoU over each frame and instance that is in the phantom's truth or in `masks`."""
    scores = []
    for time_s, found in zip(masks["time_s"].to_numpy(), masks.to_numpy(), strict=True):
        truth = phantom.view(time_s).label_map == np.arange(1, len(INSTANCES) + 1)[:, None, None]
        overlap, union = (found & truth).sum((1, 2)), (found | truth).sum((1, 2))
        scores += list(overlap[union > 0] / union[union > 0])
    return float(np.mean(scores))


def make_study(root: Path, operations: Mapping[str, Operation]) -> None:
    """Render the operations into a study, unless that is done. The last gets no prompts."""
    if not (root / _MARKER).exists() and any(root.glob("[!.]*")):
        raise SettingsError(f"{root} holds other files. Give the demo a new or empty folder.")
    replace_file(root / _MARKER, b"`surgtwin demo` made this study. Its videos are rendered phantoms.\n")
    if (root / SETTINGS_FILE).exists():
        return
    *trained_on, unseen = operations
    for folder in ("videos", "prompts", "labels"):
        (root / folder).mkdir(exist_ok=True)
    depth_model = DepthSettings().model
    try:
        hub.cached(depth_model) or hub.download(depth_model)
    except ModelError as error:
        say(f"{error}\nThe demo fits a stand-in instead: {NOTICE}")
        depth_model = _STAND_IN

    say(f"Rendering {len(operations)} phantom operations in {root}.")
    with ProgressDisplay(len(operations) + (depth_model == _STAND_IN)) as display:
        for name, operation in operations.items():
            display.start(name)
            write_operation(root, name, Phantom(operation))
            display.finish(name, "rendered")
        if depth_model == _STAND_IN:
            display.start("depth stand-in")
            fit_stand_in(root / _STAND_IN, report=partial(display.advance, "depth stand-in"))
            display.finish("depth stand-in", "fitted")

    (root / "prompts" / f"{unseen}.csv").unlink()

    # The settings come last: they mark the study as complete.
    settings = settings_template().replace(DepthSettings().model, depth_model)
    settings = settings.replace('"twin-tcn-offline"', json.dumps(_MODEL))
    settings = settings.replace("train = []", f"train = {json.dumps(trained_on)}")
    settings = settings.replace("test = []", f"test = {json.dumps([unseen])}")
    replace_file(root / SETTINGS_FILE, settings.encode())
    create_study(root)


def _report(root: Path, name: str, phantom: Phantom) -> None:
    tree = results.open(root, name)
    time_s, phases = tree["phase/time_s"].to_numpy(), tree["phase/phase"].to_numpy()
    predicted = tree["phase/predicted"].to_numpy()
    truth = np.array([phantom.operation.phase(moment) for moment in time_s])
    reasons = tree["explanation/reason"].to_numpy()

    say(f"\n{name}, which the model was not trained on:")
    for phase, group in groupby(range(len(time_s)), key=predicted.__getitem__):
        rows = list(group)
        middle = rows[len(rows) // 2]
        say(f"  {time_s[middle]:3.0f} s  {reasons[middle] or phase_title(phases[phase])}")
    say(f"  {tree['explanation'].attrs['check']}")
    clicks = "" if (tree["masks/prompted_by"] == "user").any() else ", with no clicks"
    say(f"\nMask IoU against the truth{clicks}: {mask_iou(tree['masks/mask'], phantom):.3f}")
    say(f"Phase accuracy against the truth: {(predicted == truth).mean():.1%} of {len(truth)} frames")
    if stand_in := tree["depth"].attrs.get("stand_in"):
        say(f"Depth, and so the phases, came from a stand-in: {stand_in}")

    for problem in write_report(load_study(root), [_MODEL], root / "report"):
        say(problem)
    say(f"\nIn Python: surgtwin.open({str(root)!r}, {name!r})")
    say(f"The report is at {(root / 'report' / 'index.html').resolve().as_uri()}")
