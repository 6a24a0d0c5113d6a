"""`surgtwin train`: the prompter first, and then each phase model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from surgtwin.flows.progress import console
from surgtwin.inputs import SettingsError
from surgtwin.inputs.cards import PROMPTER, ModelCard
from surgtwin.inputs.study import StudyFolder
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
) -> dict[str, ModelCard]:
    """Train the models, and return their cards by folder. Under `torchrun`, only the leader gets any."""
    check_tables(study)
    recipes = {model: recipe_for(model, recipe, study) for model in models if model != PROMPTER}
    if name and len(recipes) != 1:
        raise SettingsError("--name goes with one phase model.")
    if (examples or classes) and PROMPTER not in models:
        raise SettingsError(f"--examples and --map go with the {PROMPTER}.")
    cards: dict[str, ModelCard] = {}
    with ProcessGroup.joined() as processes:
        if PROMPTER in models:  # First, so that the phase models learn from the twins that it prompts.
            from surgtwin.training.prompter.train import train_prompter

            cards[PROMPTER] = processes.on_leader(lambda: train_prompter(study, examples, classes))
        for model, chosen in recipes.items():
            if processes.leads and (sizes := unused_sizes(chosen, study.settings)):
                console.print(
                    f"[training] {', '.join(sizes)} is for Surgformer and DT Former. "
                    f"To size {model}, set it under [training.{model}]."
                )
            cards[name or model] = train(study, name or model, chosen, processes)
    return cards if processes.leads else {}
