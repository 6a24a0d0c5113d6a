"""The commands that make a study and bring its results up to date."""

import json
from pathlib import Path
from typing import Annotated

import typer

from surgtwin.cli.arguments import AsJson, StudyArgument, Videos
from surgtwin.flows.estimate import estimate
from surgtwin.flows.plan import State
from surgtwin.inputs.text import SETTINGS_FILE
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import model_states
from surgtwin.stages.base.registry import STAGES, load_study
from surgtwin.study import Study
from surgtwin.terminal.plan import print_estimate, print_remarks, print_status, print_summary, status_json

commands = typer.Typer()


@commands.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.", file_okay=False)],
) -> None:
    """Make a study of phantom operations and take it through every stage."""
    Study.demo(folder)


@commands.command()
def init(study: StudyArgument) -> None:
    """Make a study's folders and a commented settings file. Nothing that exists is changed."""
    Study.init(study)
    typer.echo(f"Put recordings in {study / 'videos'}. The settings are in {study / SETTINGS_FILE}.")
    typer.echo("Then `surgtwin review` lets you click on the instruments, and `surgtwin run` tracks them.")


@commands.command()
def run(
    study: StudyArgument,
    to: Annotated[
        list[str] | None,
        typer.Option(
            metavar="STAGE",
            help=f"Only what this stage needs; repeatable. One of {', '.join(STAGES)}, or of [stages].",
        ),
    ] = None,
    video: Videos = None,
) -> None:
    """Bring results up to date. A run that was killed carries on where it stopped."""
    outcome = Study(study).run_plan(to, video)
    print_summary(outcome)
    raise typer.Exit(1 if outcome.having(State.FAILED) else 0)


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
    if as_json:
        typer.echo(
            json.dumps(status_json(plan, loaded.videos) | {"joined": joined, "models": models}, indent=1)
        )
    else:
        print_status(plan, loaded.videos, with_ids=ids)
        print_remarks(joined, models)
        print_estimate(estimate(loaded, plan))


@commands.command()
def serve(
    study: StudyArgument,
    port: Annotated[int, typer.Option(min=1, max=65535, help="Of the local Prefect server.")] = 4200,
) -> None:
    """Serve the Prefect deployments surgtwin/extract-dt, explain and the scheduled process-new.

    Starts a local Prefect server, unless PREFECT_API_URL names one.
    """
    Study(study).serve(port)
