"""The commands that write a folder under `models/`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from surgtwin.cli.arguments import ClassNames, StudyFolder, class_names, rate
from surgtwin.experiments.training.recipes import RECIPES, check_tables, recipe_for, unused_sizes
from surgtwin.inputs import SettingsError
from surgtwin.inputs.study import Study
from surgtwin.models.sides import categories
from surgtwin.stages.model_card import PROMPTER, Card

commands = typer.Typer()

Name = Annotated[str | None, typer.Option(help="The folder under models/, if not the usual one.")]


@commands.command()
def train(
    study: StudyFolder,
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL...", help=f"{', '.join(RECIPES)}; a name from [models]; or {PROMPTER}."
        ),
    ],
    recipe: Annotated[
        Literal["light", "paper"],
        typer.Option(help="light fits a laptop; paper is the published size and schedule."),
    ] = "light",
    name: Name = None,
    examples: Annotated[
        list[Path] | None,
        typer.Option(exists=True, dir_okay=False, help="For the prompter: COCO boxes or masks; repeatable."),
    ] = None,
    mapping: ClassNames = None,
) -> None:
    """Train phase models or the prompter on the videos of [split] train, first computing what they read.

    A phase model's training that was killed carries on where it stopped.
    """
    loaded, renamed = Study.load(study), class_names(mapping)
    check_tables(loaded.settings)
    recipes = {model: recipe_for(model, recipe, loaded.settings) for model in models if model != PROMPTER}
    if name and len(recipes) != 1:
        raise SettingsError("--name goes with one phase model.")
    if (examples or renamed) and PROMPTER not in models:
        raise SettingsError(f"--examples and --map go with the {PROMPTER}.")
    from surgtwin.experiments.training import run
    from surgtwin.experiments.training.team import Team

    with Team.joined() as team:
        if PROMPTER in models:  # First, so that the phase models learn from the twins that it prompts.
            team.once(lambda: _train_prompter(loaded, examples or [], renamed))
        for model, chosen in recipes.items():
            if team.leads and (sizes := unused_sizes(chosen, loaded.settings)):
                typer.echo(
                    f"[training] {', '.join(sizes)} is for Surgformer and DT Former. "
                    f"To size {model}, set it under [training.{model}].",
                    err=True,
                )
            card = run.train(loaded, name or model, chosen, team)
            if team.leads:
                _say_trained(study / "models" / (name or model), card)
    if team.leads and recipes and loaded.settings.phase.model not in ([name] if name else recipes):
        typer.echo(f"`surgtwin run` uses [phase] model, which is still {loaded.settings.phase.model}.")


def _train_prompter(study: Study, examples: list[Path], mapping: dict[str, str]) -> None:
    from surgtwin.experiments.prompting.training import train_prompter

    known = train_prompter(study, examples, mapping).examples
    typer.echo(f"Wrote models/{PROMPTER}. Pictures: {', '.join(f'{name} {n}' for name, n in known.items())}.")
    if unknown := [name for name in categories(study.settings.procedure.instances) if name not in known]:
        typer.echo(f"There are no examples of {', '.join(unknown)}, so it will never propose them.")
    typer.echo("From now on, `surgtwin run` proposes prompts for the videos that have none.")


def _say_trained(folder: Path, card: Card) -> None:
    assert card.training
    epoch = card.training.kept_epoch
    score = card.training.curve[epoch - 1].val_accuracy
    why = "the last, since [split] val is empty" if score is None else f"validation accuracy {score:.1%}"
    typer.echo(f"Wrote {folder} from epoch {epoch} ({why}).")
    if card.stand_in:
        typer.echo(f"It was trained on the output of a stand-in: {card.stand_in}")


@commands.command()
def import_model(
    study: StudyFolder,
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
    loaded = Study.load(study)
    from surgtwin.experiments.training import importing

    tecno = importing.TeCNOOptions(frame_model, relu, first_output)
    written = importing.import_model(loaded, file, name, fps, tecno)
    typer.echo(f"Wrote {study / written.relative_to(loaded.root)}.")
    if written.is_file():
        typer.echo("The paper recipes of Surgformer and DT Former now start from it.")
