"""`surgtwin train`: the prompter first, and then each phase model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from surgtwin.flows.progress import console
from surgtwin.inputs import SettingsError
from surgtwin.inputs.cards import PROMPTER, ModelCard, PhaseCard
from surgtwin.inputs.labels.examples import names_in
from surgtwin.inputs.study import StudyFolder
from surgtwin.training.phase.label_files import can_teach, read_examples
from surgtwin.training.phase.recipes import (
    RECIPES,
    check_tables,
    kind_of,
    recipe_for,
    recipe_to_adapt,
    unused_sizes,
)
from surgtwin.training.phase.train import train
from surgtwin.training.process_group import ProcessGroup
from surgtwin.training.unadapted import AFRESH, Unadapted


def train_models(
    study: StudyFolder,
    models: Sequence[str],
    recipe: str,
    name: str | None,
    examples: Sequence[Path],
    classes: Mapping[str, str],
    numbering_fps: float | None = None,
    adapt: bool | None = None,
) -> dict[str, ModelCard]:
    """Train the models, and return their cards by folder. Under `torchrun`, only the leader gets any.

    Unless `adapt` says which, a model is adapted if it came from a bundle or was adapted before.
    """
    check_tables(study)
    bases = {model: _base(study, model, name, adapt) for model in models if model != PROMPTER}
    recipes = {
        model: recipe_to_adapt(base.card, study) if base else recipe_for(model, recipe, study)
        for model, base in bases.items()
    }
    if name and len(recipes) != 1:
        raise SettingsError("--name goes with one phase model.")
    if classes and PROMPTER not in models:
        raise SettingsError(f"--map goes with the {PROMPTER}.")
    folders = [path for path in examples if PROMPTER not in models or (recipes and names_in(path))]
    split, datasets = study.settings.split, [path for path in examples if path not in folders]
    learners = [each.architecture for each in recipes.values()]
    label_files = read_examples(folders, learners, study.settings, numbering_fps, split.val + split.test)
    cards: dict[str, ModelCard] = {}
    with ProcessGroup.joined() as processes:
        if PROMPTER in models:  # First, so that the phase models learn from the twins that it prompts.
            from surgtwin.training.prompter.train import train_prompter

            cards[PROMPTER] = processes.on_leader(lambda: train_prompter(study, datasets, classes, adapt))
        for model, chosen in recipes.items():
            if processes.leads and (sizes := unused_sizes(chosen, study.settings)):
                console.print(
                    f"[training] {', '.join(sizes)} is for Surgformer and DT Former. "
                    f"To size {model}, set it under [training.{model}]."
                )
            own = label_files if can_teach(chosen.architecture) else ()
            cards[name or model] = train(study, name or model, chosen, processes, own, bases[model])
    return cards if processes.leads else {}


def _base(
    study: StudyFolder, model: str, name: str | None, adapt: bool | None
) -> Unadapted[PhaseCard] | None:
    """Return the model that a training starts from, if any. It must be of the kind that was asked for."""
    base = Unadapted.find(study, PhaseCard, [name or model, model], adapt)
    if base and name and model in RECIPES and (kind := kind_of(base.card)) != model:
        raise SettingsError(f"models/{base.folder.name} is a {kind}, and not a {model}. {AFRESH}")
    return base
