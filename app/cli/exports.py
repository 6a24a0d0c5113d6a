"""The commands that hand results on."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from surgtwin.cli.arguments import StudyFolder, Videos
from surgtwin.inputs import InputError
from surgtwin.inputs.study import Study

commands = typer.Typer()


@commands.command()
def report(
    study: StudyFolder,
    model: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Up to two. Default: [phase] model and one more.")
    ] = None,
    out: Annotated[Path | None, typer.Option(file_okay=False, help="Default: STUDY/report.")] = None,
) -> None:
    """Write static pages on the study, each video and each neuron, to hand to a colleague."""
    loaded, folder = Study.load(study), out or study / "report"
    from surgtwin.report.site import write_report

    for problem in dict.fromkeys(write_report(loaded, model or (), folder)):
        typer.echo(problem, err=True)
    _say_where_the_key_is(loaded)
    typer.echo(f"Open {(folder / 'index.html').resolve().as_uri()}")


@commands.command()
def export(
    study: StudyFolder,
    form: Annotated[
        Literal["phases", "coco", "mp4"],
        typer.Option(
            "--format",
            help="phases: Cholec80's format, and durations as CSV. coco: the masks. "
            "mp4: the frames with their masks and explanations.",
        ),
    ] = "phases",
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Default: [phase] model.")] = None,
    video: Videos = None,
    out: Annotated[
        Path | None,
        typer.Option(file_okay=False, help="Default: STUDY/export/MODEL, or STUDY/export/FORMAT."),
    ] = None,
) -> None:
    """Write results in other tools' formats, first computing them."""
    loaded = Study.load(study)
    from surgtwin.experiments.export import export_masks, export_phases
    from surgtwin.report.film import export_films

    chosen, videos = model or loaded.settings.phase.model, video or loaded.videos
    folder = out or study / "export" / (chosen if form == "phases" else form)
    if form == "phases":
        what, results = "phases", export_phases(loaded, chosen, videos, folder)
    elif form == "coco":
        what, results = "masks", export_masks(loaded, videos, folder)
    else:
        explains = model or loaded.model_folder(chosen).exists()
        what, results = "films", export_films(loaded, chosen if explains else None, videos, folder)
    for reason in results.reasons:
        typer.echo(reason, err=True)
    if not results.addresses:
        raise InputError(f"There are no {what} to export.")
    typer.echo(f"Wrote the {what} of {len(results.addresses)} of {len(videos)} videos to {folder}.")
    if form == "mp4":
        _say_where_the_key_is(loaded)
    if results.stand_in:
        typer.echo(f"They rest on a stand-in: {results.stand_in}")
    raise typer.Exit(1 if results.failed else 0)


def _say_where_the_key_is(study: Study) -> None:
    from surgtwin.experiments.outputs.pseudonyms import key_file

    if not study.settings.privacy.show_names:
        typer.echo(f"The videos have pseudonyms. Their key is {key_file(study.store)}; keep it to yourself.")
