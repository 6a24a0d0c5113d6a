"""How far an optimisation has come, in one file that is replaced whole."""

import json
import time
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

import safetensors
import torch
from torch import Tensor, nn

from surgtwin.inputs.card_fields import Epoch
from surgtwin.models.runtime.weight_files import serialised
from surgtwin.storage_schema.durable import replace_file
from surgtwin.training.process_group import ProcessGroup
from surgtwin.training.schedule import best_epoch

_EVERY_S = 10.0
_MOST_OF_THE_TIME = 0.03
"""A large model is saved less often, so that saving takes no more than this."""


class Checkpoint:
    """Records a training's progress and best weights, and saves them with the module and optimiser."""

    def __init__(
        self, file: Path, module: nn.Module, optimiser: torch.optim.Optimizer, processes: ProcessGroup
    ) -> None:
        """Put `module` and `optimiser` back as they were, if `file` exists."""
        self._file, self._module, self._optimiser, self._processes = file, module, optimiser, processes
        self.step = 0
        self.curve: list[Epoch] = []
        self.losses: list[float] = []
        """The losses of the steps of the unfinished epoch."""
        self._best: dict[str, Tensor] = {}
        self._due = time.monotonic() + _EVERY_S
        if processes.on_leader(file.exists):
            self._restore()

    def add_step(self, loss: float) -> None:
        """Record a step's loss, and save the checkpoint if that is due."""
        self.step += 1
        self.losses.append(loss)
        if time.monotonic() >= self._due:
            self._save()

    def add_epoch(self, epoch: Epoch) -> None:
        """Record a finished epoch, and keep its weights if its validation accuracy is the best so far."""
        self.curve.append(epoch)
        self.losses.clear()
        if epoch.val_accuracy is not None and best_epoch(self.curve) == len(self.curve):
            self._best = {
                name: value.to("cpu", copy=True) for name, value in self._module.state_dict().items()
            }

    def finish(self) -> None:
        """Save once more, and load the best epoch's weights if there was validation.

        The save means that a kill in whatever follows does not repeat this work.
        """
        self._save()
        if self._best:
            self._module.load_state_dict(self._best)

    def _save(self) -> None:
        began = time.monotonic()
        if self._processes.leads:
            parts = {"now": self._module.state_dict(), "best": self._best} | self._optimiser.state_dict()[
                "state"
            ]
            tensors = {
                f"{part}/{name}": value for part, each in parts.items() for name, value in each.items()
            }
            progress = {
                "step": self.step,
                "losses": self.losses,
                "curve": [asdict(each) for each in self.curve],
            }
            replace_file(self._file, serialised(tensors, {"progress": json.dumps(progress)}))
        self._due = began + max(_EVERY_S, (time.monotonic() - began) / _MOST_OF_THE_TIME)

    def _restore(self) -> None:
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        with safetensors.safe_open(self._file, "pt") as saved:
            progress = json.loads(saved.metadata()["progress"])
            for key in saved.keys():  # noqa: SIM118 - not a dict
                part, _, name = key.partition("/")
                parts[part][name] = saved.get_tensor(key).clone()
        self._module.load_state_dict(parts.pop("now"))
        self._best = parts.pop("best", {})
        optimiser_state = {int(number): state for number, state in parts.items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": optimiser_state})
        self.step, self.losses = progress["step"], progress["losses"]
        self.curve = [Epoch(**each) for each in progress["curve"]]
