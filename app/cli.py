"""The command line. Exit status: 0 done or waiting, 1 something failed, 2 bad usage or settings."""

import json
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from surgtwin.flows import launch
from surgtwin.flows.estimate import estimate
from surgtwin.flows.plan import State, make_plan
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.study import SETTINGS_FILE, Study, create_study
from surgtwin.models import ModelError
from surgtwin.stages.graph import STAGES
from surgtwin.storage_schema import StoreError
from surgtwin.terminal import print_estimate, print_status, print_summary, status_json

commands = typer.Typer(
    help="Digital twins, phases and explanations from a folder of operation videos.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

StudyFolder = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's folder.", file_okay=False)]


@commands.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.", file_okay=False)],
) -> None:
    """Make a study of phantom operations and take it through every stage."""
    from surgtwin.demo.tour import run_demo

    run_demo(folder)


@commands.command()
def init(study: StudyFolder) -> None:
    """Make a study's folders and a commented settings file. Nothing that exists is changed."""
    create_study(study)
    typer.echo(f"Put recordings in {study / 'videos'} and prompts in {study / 'prompts'}.")
    typer.echo(f"The settings are in {study / SETTINGS_FILE}. `surgtwin run` does the rest.")


@commands.command()
def run(
    study: StudyFolder,
    to: Annotated[
        list[str] | None,
        typer.Option(
            metavar="STAGE", help=f"Only what this stage needs; repeatable. One of {', '.join(STAGES)}."
        ),
    ] = None,
    video: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this video; repeatable.")
    ] = None,
) -> None:
    """Bring results up to date. A run that was killed carries on where it stopped."""
    outcome = launch.run(Study.load(study), to or (), video or ())
    print_summary(outcome)
    raise typer.Exit(1 if outcome.having(State.FAILED) else 0)


@commands.command()
def status(
    study: StudyFolder, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
) -> None:
    """Show the state of each stage of each video, and why. Estimate the time and disk still needed."""
    loaded = Study.load(study)
    plan = make_plan(loaded)
    if as_json:
        typer.echo(json.dumps(status_json(plan, loaded.videos), indent=1))
    else:
        print_status(plan, loaded.videos)
        print_estimate(estimate(loaded, plan))


@commands.command()
def train(
    study: StudyFolder,
    model: Annotated[Literal["dt-former"], typer.Argument(metavar="MODEL", help="dt-former")],
    recipe: Annotated[
        Literal["light", "paper"], typer.Option(help="light fits a laptop; paper is the published size.")
    ] = "light",
) -> None:
    """Train a phase model on the videos of [split] train, first computing what it reads."""
    loaded = Study.load(study)
    from surgtwin.experiments import training
    from surgtwin.experiments.recipes import RECIPES

    card = training.train(loaded, RECIPES[recipe])
    score = card.curve[card.kept_epoch - 1].val_accuracy
    why = "the last, since [split] val is empty" if score is None else f"validation accuracy {score:.1%}"
    typer.echo(f"Wrote {study / 'models' / model} from epoch {card.kept_epoch} ({why}).")
    if card.stand_in:
        typer.echo(f"It was trained on the output of a stand-in: {card.stand_in}")


@commands.command()
def serve(
    study: StudyFolder,
    port: Annotated[int, typer.Option(min=1, max=65535, help="Of the local Prefect server.")] = 4200,
) -> None:
    """Serve the Prefect deployments surgtwin/extract-dt and surgtwin/explain.

    Starts a local Prefect server, unless PREFECT_API_URL names one.
    """
    launch.serve(Study.load(study), port)


def main() -> None:
    try:
        commands(prog_name="surgtwin")
    except (InputError, ModelError, StoreError, PermissionError) as error:
        typer.echo(error, err=True)
        sys.exit(2 if isinstance(error, SettingsError) else 1)
