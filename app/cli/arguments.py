"""Arguments that several commands take."""

import math
from pathlib import Path
from typing import Annotated, Literal

import typer

StudyArgument = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's folder.", file_okay=False)]
Videos = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this video; repeatable.")]
RecipeOption = Annotated[
    Literal["light", "paper"],
    typer.Option(help="light fits a laptop; paper is the published size and schedule."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def rate(fps: float | None) -> float | None:
    """Return a frame rate as it was given, and raise unless it is finite and above 0."""
    if fps is not None and not 0 < fps < math.inf:
        raise typer.BadParameter("a frame rate must be above 0.")
    return fps


NumberingFps = Annotated[
    float | None,
    typer.Option(
        callback=rate,
        help="What the numbers in pictures' names, or in label files without a video, count in.",
    ),
]
ClassNames = Annotated[
    list[str] | None,
    typer.Option("--map", metavar="CLASS=NAME", help="Rename a class; CLASS= leaves it out. Repeatable."),
]


def class_names(pairs: list[str] | None) -> dict[str, str]:
    """Return the new name of each class from the `--map CLASS=NAME` options. An empty one leaves it out."""
    if wrong := [pair for pair in pairs or () if "=" not in pair]:
        raise typer.BadParameter(f"write --map {wrong[0]}=NAME, or --map {wrong[0]}= to leave the class out.")
    return {old.strip(): new.strip() for old, _, new in (pair.rpartition("=") for pair in pairs or ())}
