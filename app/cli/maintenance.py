"""The commands that look after a study's weights and its store."""

from typing import Annotated

import typer
from rich.filesize import decimal

from surgtwin.cli.arguments import StudyArgument
from surgtwin.study import Study

commands = typer.Typer()


@commands.command()
def fetch(
    study: StudyArgument,
    model: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="One more, such as a backbone; repeatable.")
    ] = None,
    update: Annotated[bool, typer.Option("--update", help="Move to the hub's latest revisions.")] = False,
) -> None:
    """Copy the hub models of the settings into STUDY/weights, so that the study runs with no network."""
    fetched = Study(study).fetch(model, update=update)
    for on_disk, message in zip(fetched["on_disk"], fetched["message"], strict=True):
        typer.echo(message, err=not on_disk)
    raise typer.Exit(not fetched["on_disk"].all())


@commands.command()
def verify(study: StudyArgument) -> None:
    """Check every byte of every result, trained model and pretrained model."""
    results, models, _ = Study(study).verify()
    typer.echo(f"All {results} results are whole.")
    if models:
        typer.echo(f"So are the models: {', '.join(models)}.")


@commands.command()
def gc(
    study: StudyArgument,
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
    freed = Study(study).gc(grace_days, frames=frames, corrupted=corrupted, dry_run=dry_run)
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
    study: StudyArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The video. It may have been deleted already.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Remove everything that was made from one video, and name the models that learnt from it."""

    def ask(names: list[str]) -> None:
        what = f"the results of {' = '.join(names)}, its exports, and the study's reports and tables"
        typer.confirm(f"Remove {what}, for good?", abort=True)

    names, cleared, changed, models, originals = Study(study).forget(name, None if yes else ask)
    for folder in cleared:
        typer.echo(f"Removed from {folder} what held it.")
    for file in changed:
        typer.echo(f"{file} may hold it. It has been changed since it was written, so it was left.", err=True)
    typer.echo(f"The store holds nothing of {' = '.join(names)} now.")
    if models:
        typer.echo(f"These models learnt from it, and name it. Retrain or delete them: {', '.join(models)}.")
        typer.echo("Retrain with --from-scratch, since an adapted model keeps what it has learnt.")
    if originals:
        typer.echo(f"Your own files are untouched: {', '.join(originals)}. A run would read them again.")
