"""Whether the models that came in a bundle are what their cards say, and need nothing but surgtwin."""

from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from surgtwin.exchange.bundle import README, Bundle
from surgtwin.exchange.bundle_models import backbone_files
from surgtwin.inputs import InputError, neurons
from surgtwin.inputs.cards import PROMPTER, ModelCard, PhaseCard, PrompterCard
from surgtwin.inputs.neurons import KnownNeurons
from surgtwin.inputs.study import StudyFolder
from surgtwin.models.phase.network import PhaseNetwork
from surgtwin.models.phase.registry import architecture_of
from surgtwin.models.prompter.encoder import TAPS
from surgtwin.models.prompter.prompter import in_one_file, new_parts
from surgtwin.training.registry import folder_for

_MOST_LAYERS, _MOST_WIDTH = 64, 2**14


def check_models(study: StudyFolder, bundle: Bundle) -> None:
    """Raise unless each model that was unpacked into a study is whole, and would load."""
    folder = folder_for(study, bundle.manifest.model)
    cards: dict[str, ModelCard] = {folder.name: _checked_phase_model(study, folder)}
    if PROMPTER in bundle.models:
        cards[PROMPTER] = _checked_prompter(study, study.model_folder(PROMPTER))
    for name in bundle.files.keys() - {README}:
        _, model, part, *_ = name.split("/")
        if part not in (cards[model].file, neurons.FILE, *cards[model].parts):
            raise InputError(f"{name} is no part of its model.")


def _checked_phase_model(study: StudyFolder, folder: Path) -> PhaseCard:
    card = PhaseCard.read_whole(folder, study.store.digests, afresh=True)
    if card.user_module:
        raise InputError(f"models/{folder.name} needs code, which a bundle may not bring.")
    for size, value in card.architecture.items():
        if isinstance(value, int) and value > (_MOST_WIDTH if size in ("width", "side") else _MOST_LAYERS):
            raise InputError(f"models/{folder.name} has a {size!r} beyond that of any real network.")
    architecture = architecture_of(card.architecture)
    if card.reads != architecture.input_stages or card.shape.phases != len(card.phases):
        raise InputError(f"The card of models/{folder.name} does not describe its network.")
    if not card.knows(study.settings.procedure.phases):
        raise InputError(f"models/{folder.name} has other phases than its settings.")
    network = _checked_network(folder / card.weights, lambda _: architecture.build(card.shape))
    assert isinstance(network, PhaseNetwork)
    known = KnownNeurons.read(folder, card.weights)
    if known and len(known.neurons) != network.unit_weights.shape[1]:
        raise InputError(f"The {neurons.FILE} of models/{folder.name} is of another network.")
    for name, content in backbone_files(folder / card.backbone).items() if card.backbone else ():
        if (folder / str(card.backbone) / name).read_bytes() != content:
            raise InputError(f"The backbone's {name} says more than what network it is.")
    return card


def _checked_prompter(study: StudyFolder, folder: Path) -> PrompterCard:
    card = PrompterCard.read_whole(folder, study.store.digests, afresh=True)

    def build(weights: dict[str, Tensor]) -> nn.Module:
        width = len(weights["centre"]) * len(TAPS) // (len(TAPS) - 1)  # The classifier skips the last layer.
        return in_one_file(*new_parts(width, card.taught, card.outlined))

    _checked_network(folder / card.weights, build)
    return card


def _checked_network(file: Path, build: Callable[[dict[str, Tensor]], nn.Module]) -> nn.Module:
    """Return a network without weights, and raise unless the file holds just those that it has.

    It takes no memory, however large its card says that it is.
    """
    try:
        weights = safetensors.torch.load_file(file)
        with torch.device("meta"):
            network = build(weights)
        shapes = {name: each.shape for name, each in network.state_dict().items()}
        is_sound = shapes == {name: each.shape for name, each in weights.items() if each.isfinite().all()}
    except (safetensors.SafetensorError, ArithmeticError, KeyError, RuntimeError, TypeError, ValueError):
        is_sound = False
    if not is_sound:
        raise InputError(f"models/{file.parent.name} does not hold the weights that its card describes.")
    return network
