"""The command that says what is done, what is not, and why."""

import json
from typing import Annotated

import typer

from surgtwin.cli.arguments import AsJson, StudyArgument
from surgtwin.evaluation.label_remarks import label_remarks
from surgtwin.flows.estimate import estimate
from surgtwin.inputs.video.passed_over import passed_over
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import model_states
from surgtwin.stages.base.registry import load_study
from surgtwin.study import Study
from surgtwin.terminal import console
from surgtwin.terminal.plan import print_estimate, print_passed_over, print_remarks, print_status, status_json

commands = typer.Typer()


@commands.command()
def status(
    study: StudyArgument,
    as_json: AsJson = False,
    ids: Annotated[
        bool, typer.Option("--ids", help="Add the IDs by which Prefect knows the videos.")
    ] = False,
) -> None:
    """Show the state of each stage of each video, and why. Estimate the time and disk still needed."""
    plan, loaded = Study(study).plan(), load_study(study)
    joined = loaded.joined_files()
    models = {name: {"state": state, "reason": why} for name, state, why in model_states(Context(loaded))}
    unread = passed_over(loaded.root / "videos", loaded.settings.frames)
    labels = label_remarks(loaded)
    if as_json:
        remarks: dict[str, object] = {"joined": joined, "models": models, "labels": labels._asdict()}
        remarks |= {"passed_over": [each._asdict() for each in unread]}
        typer.echo(json.dumps(status_json(plan, loaded.videos) | remarks, indent=1))
    else:
        print_status(plan, loaded.videos, with_ids=ids)
        print_remarks(joined, models)
        print_passed_over(unread)
        for sentence in labels.sentences():
            console.print(sentence, soft_wrap=True)
        print_estimate(estimate(loaded, plan))
