"""The commands that make a study and bring its results up to date."""

from pathlib import Path
from typing import Annotated

import typer

from surgtwin.cli.arguments import StudyArgument, Videos
from surgtwin.flows.plan import State
from surgtwin.inputs.text import SETTINGS_FILE
from surgtwin.stages.base.registry import STAGES
from surgtwin.study import Study
from surgtwin.terminal.plan import print_summary

commands = typer.Typer()


@commands.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.", file_okay=False)],
) -> None:
    """Make a study of phantom operations and take it through every stage."""
    Study.demo(folder)


@commands.command()
def init(
    study: StudyArgument,
    bundle: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="FILE.zip|OWNER/NAME",
            help="Start with the models of a bundle: a file from `surgtwin pack`, or a name on the hub.",
        ),
    ] = None,
) -> None:
    """Make a study's folders and a commented settings file. Nothing that exists is changed."""
    Study.init(study, bundle)
    typer.echo(f"Put recordings in {study / 'videos'}. The settings are in {study / SETTINGS_FILE}.")
    if bundle is None:
        typer.echo(
            "Then `surgtwin review` lets you click on the instruments, and `surgtwin run` tracks them."
        )
    else:
        typer.echo("Then `surgtwin run` gives their twins and phases, and `surgtwin report` shows them.")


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
def serve(
    study: StudyArgument,
    port: Annotated[int, typer.Option(min=1, max=65535, help="Of the local Prefect server.")] = 4200,
) -> None:
    """Serve the Prefect deployments surgtwin/extract-dt, explain and the scheduled process-new.

    Starts a local Prefect server, unless PREFECT_API_URL names one.
    """
    Study(study).serve(port)
