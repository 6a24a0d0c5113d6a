"""`surgtwin train`: the prompter first, and then each phase model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from surgtwin.flows.progress import console
from surgtwin.inputs import SettingsError
from surgtwin.inputs.cards import PROMPTER, ModelCard
from surgtwin.inputs.labels.examples import names_in
from surgtwin.inputs.study import StudyFolder
from surgtwin.training.phase.label_files import can_teach, read_examples
from surgtwin.training.phase.recipes import check_tables, recipe_for, unused_sizes
from surgtwin.training.phase.train import train
from surgtwin.training.process_group import ProcessGroup


def train_models(
    study: StudyFolder,
    models: Sequence[str],
    recipe: str,
    name: str | None,
    examples: Sequence[Path],
    classes: Mapping[str, str],
    numbering_fps: float | None = None,
) -> dict[str, ModelCard]:
    """Train the models, and return their cards by folder. Under `torchrun`, only the leader gets any."""
    check_tables(study)
    recipes = {model: recipe_for(model, recipe, study) for model in models if model != PROMPTER}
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

            cards[PROMPTER] = processes.on_leader(lambda: train_prompter(study, datasets, classes))
        for model, chosen in recipes.items():
            if processes.leads and (sizes := unused_sizes(chosen, study.settings)):
                console.print(
                    f"[training] {', '.join(sizes)} is for Surgformer and DT Former. "
                    f"To size {model}, set it under [training.{model}]."
                )
            own = label_files if can_teach(chosen.architecture) else ()
            cards[name or model] = train(study, name or model, chosen, processes, own)
    return cards if processes.leads else {}
