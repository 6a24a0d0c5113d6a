"""The commands that look after a study's weights and its store."""

from typing import Annotated

import typer
from rich.filesize import decimal

from surgtwin.care.fetching import fetch_all
from surgtwin.care.garbage import collect
from surgtwin.care.health import verify_study
from surgtwin.cli.arguments import StudyFolder
from surgtwin.flows.environment import keep_private
from surgtwin.inputs.study import Study
from surgtwin.inputs.text import composed
from surgtwin.storage_schema import StoreError

commands = typer.Typer()


@commands.command()
def fetch(
    study: StudyFolder,
    model: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="One more, such as a backbone; repeatable.")
    ] = None,
    update: Annotated[bool, typer.Option("--update", help="Move to the hub's latest revisions.")] = False,
) -> None:
    """Copy the hub models of the settings into STUDY/weights, so that the study runs with no network."""
    keep_private()
    failed = False
    for outcome in fetch_all(Study.load(study), model or (), update=update):
        failed |= isinstance(outcome, Exception)
        typer.echo(outcome, err=isinstance(outcome, Exception))
    raise typer.Exit(failed)


@commands.command()
def verify(study: StudyFolder) -> None:
    """Check every byte of every result, trained model and pretrained model."""
    results, models, faults = verify_study(Study.load(study))
    if faults:
        raise StoreError("\n".join(faults))
    typer.echo(f"All {results} results are whole.")
    if models:
        typer.echo(f"So are the models: {', '.join(models)}.")


@commands.command()
def gc(
    study: StudyFolder,
    grace_days: Annotated[float, typer.Option(min=0, help="Keep what fell out of use more recently.")] = 7,
    frames: Annotated[
        bool, typer.Option("--frames", help="Also evict frames. They are decoded again when needed.")
    ] = False,
    corrupted: Annotated[
        bool, typer.Option("--corrupted", help="Also let go of what `evaluate --robustness` computed.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be freed.")] = False,
) -> None:
    """Free the results that nothing refers to. A video that is absent keeps its own."""
    freed = collect(
        Study.load(study), grace_days, evicts_frames=frames, dry_run=dry_run, drops_corrupted=corrupted
    )
    of_frames = f", and {decimal(freed.frames_bytes)} of frames" * frames
    typer.echo(
        f"{'Would free' if dry_run else 'Freed'} {decimal(freed.unused_bytes)} that nothing uses{of_frames}."
    )
    if freed.in_grace:
        typer.echo(
            f"Unused results kept, because they were in use within {grace_days:g} days: {freed.in_grace}."
        )


@commands.command()
def forget(
    study: StudyFolder,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The video. It may have been deleted already.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Remove everything that was made from one video, and name the models that learnt from it."""
    from surgtwin.care.forgetting import Traces

    traces = Traces(Study.load(study), composed(name))
    names = " = ".join(traces.names)
    for folder in traces.out_of_reach():
        typer.echo(
            f"A report or an export went to {folder}, which is not there. It cannot be cleared.", err=True
        )
    if not yes:
        question = (
            f"Remove the results of {names}, its exports, and the study's reports and tables, for good?"
        )
        typer.confirm(question, abort=True)
    cleared, left = traces.erase()
    for folder in cleared:
        typer.echo(f"Removed from {folder} what held it.")
    for file in left:
        typer.echo(f"{file} may hold it. It has been changed since it was written, so it was left.", err=True)
    typer.echo(f"The store holds nothing of {names} now.")
    if models := traces.models():
        typer.echo(f"These models learnt from it, and name it. Retrain or delete them: {', '.join(models)}.")
    if originals := traces.originals():
        typer.echo(f"Your own files are untouched: {', '.join(originals)}. A run would read them again.")
