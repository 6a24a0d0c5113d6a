"""The one optimisation loop.

Each chunk of each step has a seed of its own. So a training that was killed, or that is shared among more
processes, sees the same examples with the same augmentation and dropout.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from surgtwin.inputs.card_fields import Epoch, TrainingHistory
from surgtwin.models import ModelError
from surgtwin.models.phase.network import Batch
from surgtwin.models.runtime.device import Placement
from surgtwin.training.checkpoint import Checkpoint
from surgtwin.training.process_group import ProcessGroup
from surgtwin.training.schedule import TrainingSchedule, best_epoch
from surgtwin.training.shared_memory import readers_that_fit
from surgtwin.training.task import TrainingTask

_MOST_READERS = 8


def fit(
    task: TrainingTask,
    schedule: TrainingSchedule,
    processes: ProcessGroup,
    file: Path,
    report: Callable[[int, int], None],
) -> TrainingHistory:
    """Train `task`, leave it at its best epoch, and return the history of the training.

    It carries on from the checkpoint in `file`, if there is one.
    """
    trainer = Trainer(task, schedule, processes, Placement.choose(allow_apple=False))
    state = Checkpoint(file, task, trainer.optimiser, processes)
    per_epoch = math.ceil(min(task.examples, schedule.most_per_epoch or task.examples) / schedule.batch)
    steps = schedule.epochs * per_epoch
    report(state.step, steps)
    while not schedule.is_over(state.curve):
        task.train()
        for chunks in _Epoch(task, schedule, processes, len(state.curve), len(state.losses)).load(
            trainer.device
        ):
            loss = trainer.step(chunks, schedule.learning_rate_at((state.step + 1) / steps, state.curve))
            if not math.isfinite(loss):
                raise ModelError(f"Training diverged in epoch {len(state.curve) + 1}. No model was written.")
            state.add_step(loss)
            report(state.step, steps)
        state.add_epoch(Epoch(loss=float(np.mean(state.losses)), val_accuracy=_validate(task, processes)))
    state.finish()
    return TrainingHistory(
        recipe=asdict(schedule), curve=tuple(state.curve), kept_epoch=best_epoch(state.curve)
    )


@dataclass(frozen=True)
class MicroBatch:
    """Holds one chunk: those examples of a step that go through the network at once."""

    batch: Batch
    share: float
    """Its fraction of the step's examples."""
    seed: int


class Trainer:
    """Takes optimiser steps, with the gradients summed over all chunks and all processes."""

    def __init__(
        self, task: TrainingTask, schedule: TrainingSchedule, processes: ProcessGroup, placement: Placement
    ) -> None:
        self.device = placement.device
        self._task, self._processes = task.to(self.device), processes
        # A GPU without bfloat16 has float16, whose narrow range needs the loss scaled.
        half = (
            torch.float16
            if self.device.type == "cuda" and placement.dtype == torch.float32
            else placement.dtype
        )
        self._dtype = half if schedule.mixed_precision else torch.float32
        self._scaler = torch.GradScaler(self.device.type, enabled=self._dtype == torch.float16)
        self._max_norm = schedule.most_gradient_norm
        groups = parameter_groups(task, schedule)
        if schedule.optimiser == "sgd":
            self.optimiser: torch.optim.Optimizer = torch.optim.SGD(groups, momentum=0.9)
        else:
            self.optimiser = torch.optim.Adam(
                groups, fused=True, decoupled_weight_decay=schedule.optimiser == "adamw"
            )
        # A process with no chunk in a step still has zeros to add.
        for parameter in (parameter for group in groups for parameter in group["params"]):
            parameter.grad = torch.zeros_like(parameter)

    def step(self, chunks: Sequence[MicroBatch], learning_rate: float) -> float:
        """Take one optimiser step from this process's chunks, and return the loss of the whole batch."""
        self.optimiser.zero_grad(set_to_none=False)
        total = torch.zeros((), device=self.device)
        self._scaler.scale(
            total
        )  # It finds its device on first use, which must not depend on having a chunk.
        for chunk in chunks:
            torch.manual_seed(chunk.seed)
            batch = {name: value.to(self.device, non_blocking=True) for name, value in chunk.batch.items()}
            with torch.autocast(self.device.type, self._dtype, enabled=self._dtype != torch.float32):
                loss = self._task(batch) * chunk.share
            self._scaler.scale(loss).backward()
            total += loss.detach()
        self._processes.all_reduce([total, *(p.grad for p in self._task.parameters() if p.grad is not None)])
        if self._max_norm:
            self._scaler.unscale_(self.optimiser)
            torch.nn.utils.clip_grad_norm_(self._task.parameters(), self._max_norm)
        for group in self.optimiser.param_groups:
            group["lr"] = group["scale"] * learning_rate
        self._scaler.step(self.optimiser)
        self._scaler.update()
        return total.item()


def parameter_groups(task: TrainingTask, schedule: TrainingSchedule) -> list[dict[str, Any]]:
    """Return the optimiser's parameter groups, each with its learning-rate scale and weight decay.

    With layer decay, earlier layers learn more slowly. AdamW does not decay norms, biases, or learned tokens
    and positions.
    """
    groups: dict[tuple[int, bool], list[torch.Tensor]] = {}
    for name, parameter in task.named_parameters():
        if not parameter.requires_grad:  # Decay would shrink it all the same.
            continue
        decays = schedule.optimiser != "adamw" or (parameter.ndim > 1 and "weight" in name)
        groups.setdefault((task.layers_below_top(name), decays), []).append(parameter)
    return [
        {
            "params": params,
            "scale": schedule.layer_decay**below,
            "weight_decay": schedule.weight_decay * decays,
        }
        for (below, decays), params in groups.items()
    ]


class _Epoch(Dataset[list[MicroBatch]]):
    """Gives this process's chunks of each step of an epoch, after the first `done` steps."""

    def __init__(
        self, task: TrainingTask, schedule: TrainingSchedule, processes: ProcessGroup, epoch: int, done: int
    ) -> None:
        order = np.arange(task.examples)
        if schedule.shuffled:
            np.random.default_rng([schedule.seed, epoch]).shuffle(order)
        self._steps = _cut(order[: schedule.most_per_epoch].tolist(), schedule.batch)
        self._chunk = min(schedule.chunk, math.ceil(schedule.batch / processes.size))
        self._task, self._processes, self._key, self._done = task, processes, [schedule.seed, epoch], done

    def __getitem__(self, step: int) -> list[MicroBatch]:
        chunks = []
        for part, numbers in self._processes.share(list(enumerate(_cut(self._steps[step], self._chunk)))):
            augmentation, dropout = (
                np.random.SeedSequence([*self._key, step, part]).generate_state(2).tolist()
            )
            torch.manual_seed(augmentation)
            chunks.append(
                MicroBatch(self._task.batch(numbers), len(numbers) / len(self._steps[step]), dropout)
            )
        return chunks

    def load(self, device: torch.device) -> Iterator[list[MicroBatch]]:
        if readers := reader_processes(device, self._processes):
            step = (tensor for chunk in self[0] for tensor in chunk.batch.values())
            readers = readers_that_fit(readers, step, self._processes.size)
        return iter(
            DataLoader(
                self,
                batch_size=None,
                sampler=range(self._done, len(self._steps)),
                num_workers=readers,
                collate_fn=list,
                multiprocessing_context="fork" if readers else None,
            )
        )


def reader_processes(device: torch.device, processes: ProcessGroup) -> int:
    """Return how many DataLoader workers should prepare this process's batches.

    A GPU needs them. On a CPU they would only take the network's cores.
    """
    return min(_MOST_READERS, len(os.sched_getaffinity(0)) // processes.size) if device.type == "cuda" else 0


def _cut(numbers: list[int], length: int) -> list[list[int]]:
    return [numbers[start : start + length] for start in range(0, len(numbers), length)]


@torch.no_grad()
def _validate(task: TrainingTask, processes: ProcessGroup) -> float | None:
    """Return the accuracy over each validation video's frames, averaged over the videos; None without any."""
    processes.broadcast_from_leader(list(task.buffers()))  # Each process has its own batch statistics.
    task.eval()
    if not task.validation_videos:
        return None
    total = torch.tensor(
        sum(map(task.accuracy, processes.share(range(task.validation_videos)))), dtype=torch.float64
    )
    processes.all_reduce([total])
    return total.item() / task.validation_videos
