"""The files of a trained model as they may leave a site: numbers, and none of the names that it knew.

Each field is copied by its name, so one that is added to a card later stays behind until it is listed here.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch

from surgtwin.inputs import licences, neurons
from surgtwin.inputs.card_fields import TrainingHistory
from surgtwin.inputs.cards import ModelCard, PhaseCard, PrompterCard, digest_of
from surgtwin.inputs.neurons import KnownNeurons
from surgtwin.models.runtime import hub
from surgtwin.models.runtime.weight_files import serialised
from surgtwin.storage_schema.keys import fingerprint
from surgtwin.training.leaks import without_names
from surgtwin.training.registry import weights_name
from surgtwin.training.sources import sources_of

_OF_PROMPTER = ("encoder", "segmenter", "taught", "outlined", "examples")
_OF_PHASE_MODEL = (
    "architecture",
    "reads",
    "shape",
    "phases",
    "stage_versions",
    "transitions",
    "calibration",
    "imported",
)
_BACKBONE = "[features] model"


def travelling_prompter(
    folder: Path, card: PrompterCard, licence: str | None
) -> tuple[PrompterCard, dict[str, bytes]]:
    """Return a prompter's card without names, and its other files by their paths in its folder."""
    weights = _bare(folder / card.weights)
    own = {field: getattr(card, field) for field in _OF_PROMPTER}
    clean = PrompterCard(**_of_any_model(card, weights, licence), **own)
    return clean, {clean.weights: weights}


def travelling_phase_model(
    folder: Path, card: PhaseCard, licence: str | None, concepts: Sequence[str]
) -> tuple[PhaseCard, dict[str, bytes]]:
    """Return the same of a phase model. Of what its neurons follow, only these `concepts` go with it.

    The others are named by a site's own label files.
    """
    weights, files, inputs, backbone = _bare(folder / card.weights), {}, dict(card.inputs), None
    if card.backbone:
        parts = backbone_files(folder / card.backbone)
        backbone = f"backbone-{digest_of(parts[name] for name in sorted(parts))}"
        inputs[_BACKBONE] = fingerprint(
            {name: hashlib.sha256(each).hexdigest() for name, each in parts.items()}
        )
        files = {f"{backbone}/{name}": content for name, content in parts.items()}
    if known := card.training_range:  # To the second, the extremes would be two patients' operating times.
        shortest, longest = (float(f"{each:.2g}") for each in known.length_s)
        known = replace(known, length_s=(shortest, longest))
    clean = PhaseCard(
        **_of_any_model(card, weights, licence),
        **{field: getattr(card, field) for field in _OF_PHASE_MODEL},
        backbone=backbone,
        inputs=inputs,
        stand_in=card.stand_in,
        prompter=card.prompter,
        fine_tuning=_history(card.fine_tuning),
        training_range=known,
        takes_new_labels=True,
    )
    if found := KnownNeurons.read(folder, card.weights):
        kept = tuple({name: each[name] for name in each if name in concepts} for each in found.neurons)
        followed = KnownNeurons(weights=clean.weights, source="bundle", neurons=kept)
        files[neurons.FILE] = followed.model_dump_json(indent=1).encode()
    return clean, files | {clean.weights: weights}


def backbone_files(folder: Path) -> dict[str, bytes]:
    """Return a fine-tuned backbone's files, with a configuration that names no file and no other model."""
    return {
        name: _bare(path)
        if path.suffix == ".safetensors"
        else json.dumps(_plain(hub.config(folder, name))).encode()
        for name, path in hub.files(folder).items()
    }


def _of_any_model(card: ModelCard, weights: bytes, licence: str | None) -> dict[str, Any]:
    sources = (
        replace(each, licence=each.licence or licence or licences.UNKNOWN) for each in sources_of(card)
    )
    return {
        "weights": weights_name(weights),
        "unnamed": without_names(card),
        "sources": tuple(dict.fromkeys(sources)),
        "training": _history(card.training),
    }


def _history(history: TrainingHistory | None) -> TrainingHistory | None:
    """Return a history with only the numbers of its recipe, and the recipe's own name."""
    if not history:
        return None
    recipe = {
        key: value
        for key, value in history.recipe.items()
        if isinstance(value, int | float) or (key == "name" and value in ("light", "paper"))
    }
    return replace(history, recipe=recipe)


def _plain(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the part of a network's configuration that is numbers and single words."""

    def is_plain(value: Any) -> bool:
        if isinstance(value, list):
            return all(map(is_plain, value))
        return (
            bool(re.fullmatch(r"[\w.-]*", value)) if isinstance(value, str) else not isinstance(value, dict)
        )

    return {
        key: _plain(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if (isinstance(value, dict) or is_plain(value))
        and not re.search(r"^_|path|label|^pretrained$|cache", key)
    }


def _bare(weights: Path) -> bytes:
    """Return a safetensors file without its metadata."""
    return serialised(safetensors.torch.load_file(weights))
