"""The commands that write a folder under `models/`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from surgtwin.cli.arguments import ClassNames, NumberingFps, RecipeOption, StudyArgument, class_names, rate
from surgtwin.inputs.card_fields import INHERITED, Calibration
from surgtwin.inputs.cards import PROMPTER, PhaseCard, PrompterCard
from surgtwin.stages.base.registry import load_study
from surgtwin.study import Study

commands = typer.Typer()

Name = Annotated[str | None, typer.Option(help="The folder under models/, if not the usual one.")]


@commands.command()
def train(
    study: StudyArgument,
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL...",
            help=f"Such as twin-tcn-offline, tecno or dt-former; a name from [models]; or {PROMPTER}.",
        ),
    ],
    recipe: RecipeOption = "light",
    name: Name = None,
    examples: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True,
            help="For the prompter: a COCO file, or a dataset's folder. For twin-tcn: a folder of phase and "
            "tool labels. Repeatable.",
        ),
    ] = None,
    mapping: ClassNames = None,
    numbering_fps: NumberingFps = None,
    adapt: Annotated[
        bool | None,
        typer.Option(
            "--adapt/--from-scratch",
            help="Whether to start from the model's present weights. By default, only if it came from a "
            "bundle or was adapted before.",
        ),
    ] = None,
) -> None:
    """Train phase models or the prompter, first computing what they read.

    They learn from [split] train. If that is empty, they learn from all labelled videos outside val and test.
    A phase model's training that was killed carries on where it stopped.
    """
    trained = Study(study).train(
        models,
        recipe=recipe,
        name=name,
        examples=examples or (),
        map=class_names(mapping),
        numbering_fps=numbering_fps,
        adapt=adapt,
    )
    for model, epoch, score, stand_in in trained.itertuples(index=False):
        if model == PROMPTER:
            counts = (card := PrompterCard.read(study / "models" / model)).examples.items()
            typer.echo(f"Wrote models/{model}. Pictures: {', '.join(f'{name} {n}' for name, n in counts)}.")
            typer.echo(
                "The next `surgtwin run` makes every twin again that it has a say in."
                if card.adapted_from
                else "From now on, `surgtwin run` finds the instances in each video by itself."
            )
            continue
        why = (
            "the last, since [split] val is empty"
            if math.isnan(score)
            else f"validation accuracy {score:.1%}"
        )
        typer.echo(f"Wrote {study / 'models' / model} from epoch {epoch} ({why}).")
        typer.echo(_calibration(model, PhaseCard.read(study / "models" / model).calibration))
        if isinstance(stand_in, str):
            typer.echo(f"It was trained on the output of a stand-in: {stand_in}")
    phase_models = set(trained["model"]) - {PROMPTER}
    if phase_models and (in_use := load_study(study).settings.phase.model) not in phase_models:
        typer.echo(f"`surgtwin run` uses [phase] model, which is still {in_use}.")


@commands.command()
def calibrate(study: StudyArgument, model: Annotated[str, typer.Argument(metavar="MODEL")]) -> None:
    """Calibrate a model's probabilities on [split] val. `train` does that itself where it can."""
    typer.echo(_calibration(model, Study(study).calibrate(model)))


def _calibration(model: str, fitted: Calibration | None) -> str:
    if not fitted:
        return (
            "It is not calibrated, so it gives no probabilities. List labelled videos under [split] val, "
            f"and run `surgtwin calibrate STUDY {model}`."
        )
    if fitted.method == INHERITED:
        return "Too few labelled videos are new to it, so its calibration rests on the unadapted model's."
    how = "[split] val" if fitted.method == "val" else f"{fitted.method} within its training videos"
    return f"It is calibrated on {fitted.videos} video{'s' * (fitted.videos > 1)}, by {how}."


@commands.command()
def import_model(
    study: StudyArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE", exists=True, dir_okay=False)],
    name: Name = None,
    fps: Annotated[float, typer.Option(callback=rate, help="The frame rate that it was trained at.")] = 1.0,
    frame_model: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="TeCNO: the checkpoint of its ResNet-50.")
    ] = None,
    relu: Annotated[
        bool, typer.Option("--relu", help="TeCNO: it has a ReLU before each classifier, as SurgX's copy has.")
    ] = False,
    first_output: Annotated[
        int | None, typer.Option(min=0, help="TeCNO: where the phases start, if it has more outputs.")
    ] = None,
) -> None:
    """Read a checkpoint of Surgformer, TeCNO or TimeSformer as its authors saved it. No code in it is run."""
    written = Study(study).import_model(
        file, name=name, fps=fps, frame_model=frame_model, relu=relu, first_output=first_output
    )
    typer.echo(f"Wrote {study / 'models' / written.name}.")
    if written.is_file():
        typer.echo("The paper recipes of Surgformer and DT Former now start from it.")
