"""Arguments that several commands take."""

import math
from pathlib import Path
from typing import Annotated

import typer

StudyFolder = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's folder.", file_okay=False)]
Videos = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this video; repeatable.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def rate(fps: float | None) -> float | None:
    if fps is not None and not 0 < fps < math.inf:
        raise typer.BadParameter("a frame rate must be above 0.")
    return fps
