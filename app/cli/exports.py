"""The commands that hand results on."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from surgtwin.cli.arguments import StudyFolder, Videos
from surgtwin.inputs import InputError
from surgtwin.inputs.study import Study

commands = typer.Typer()


@commands.command()
def export(
    study: StudyFolder,
    form: Annotated[
        Literal["phases", "coco"],
        typer.Option("--format", help="phases: Cholec80's format, and durations as CSV. coco: the masks."),
    ] = "phases",
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Default: [phase] model.")] = None,
    video: Videos = None,
    out: Annotated[
        Path | None, typer.Option(file_okay=False, help="Default: STUDY/export/MODEL, or STUDY/export/coco.")
    ] = None,
) -> None:
    """Write results in other tools' formats, first computing them."""
    loaded = Study.load(study)
    from surgtwin.experiments.export import export_masks, export_phases

    model, videos = model or loaded.settings.phase.model, video or loaded.videos
    folder = out or study / "export" / (model if form == "phases" else form)
    if form == "phases":
        what, results = "phases", export_phases(loaded, model, videos, folder)
    else:
        what, results = "masks", export_masks(loaded, videos, folder)
    for reason in results.reasons:
        typer.echo(reason, err=True)
    if not results.addresses:
        raise InputError(f"There are no {what} to export.")
    typer.echo(f"Wrote the {what} of {len(results.addresses)} of {len(videos)} videos to {folder}.")
    if results.stand_in:
        typer.echo(f"They rest on a stand-in: {results.stand_in}")
    raise typer.Exit(1 if results.failed else 0)
