"""The commands that hand results on."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from surgtwin.cli.arguments import StudyArgument, Videos
from surgtwin.study import Study

commands = typer.Typer()


@commands.command()
def report(
    study: StudyArgument,
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Up to two, to explain the operations. Default: [phase] model."),
    ] = None,
    out: Annotated[Path | None, typer.Option(file_okay=False, help="Default: STUDY/report.")] = None,
) -> None:
    """Write static pages: the cohort and each operation for a surgeon, and the models for a researcher."""
    typer.echo(f"Open {Study(study).report(model, out=out).as_uri()}")


@commands.command()
def export(
    study: StudyArgument,
    form: Annotated[
        Literal["phases", "tables", "coco", "mp4", "clips"],
        typer.Option(
            "--format",
            help="phases: Cholec80's format, and durations as CSV. tables: segments and cases, as CSV and "
            "XLSX. "
            "coco: the masks. mp4: the frames with their masks and explanations. "
            "clips: de-identified video at the recording's own rate.",
        ),
    ] = "phases",
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Default: [phase] model.")] = None,
    video: Videos = None,
    out: Annotated[
        Path | None,
        typer.Option(file_okay=False, help="Default: STUDY/export/MODEL, or STUDY/export/FORMAT."),
    ] = None,
    phase: Annotated[str | None, typer.Option(metavar="NAME", help="Clips: of this phase.")] = None,
    time: Annotated[
        str | None,
        typer.Option(metavar="12:30", help="Clips: around this time. With neither, the whole operation."),
    ] = None,
    margin: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Clips: on either side. Default: 5 for a phase, 30 for a time."),
    ] = None,
) -> None:
    """Write results in other tools' formats, first computing them."""
    videos = Study(study).export(
        form, model=model, videos=video, out=out, phase=phase, time_s=time, margin_s=margin
    )
    from surgtwin.exchange.export import FORMATS

    count, about = f"{videos['exported'].sum()} of {len(videos)}", videos.attrs
    typer.echo(f"Wrote the {FORMATS[form]} of {count} videos to {about['folder']}.")
    if about["stand_in"]:
        typer.echo(f"They rest on a stand-in: {about['stand_in']}")
    raise typer.Exit(about["failed"])


@commands.command()
def pack(
    study: StudyArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE.zip", dir_okay=False)],
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Default: [phase] model.")] = None,
    licence: Annotated[
        str | None,
        typer.Option(
            "--licence",
            "--license",
            metavar="TEXT",
            help="Of what the models learnt from, beside known public datasets. Default: unknown.",
        ),
    ] = None,
) -> None:
    """Write the prompter and a phase model to one file for another site, with no name, picture or code."""
    Study(study).pack(file, model=model, licence=licence)
    typer.echo(f"Wrote {file}. The other site starts with `surgtwin init STUDY --from {file.name}`.")
