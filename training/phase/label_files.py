"""A model of the twin needs no pixels, so it can learn from label files that have no video."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from surgtwin.flows.progress import console
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.labels.examples import names_in, read_operations
from surgtwin.inputs.labels.rows import UNLABELLED
from surgtwin.inputs.settings import Settings
from surgtwin.inputs.text import shown
from surgtwin.methods.phases.familiarity import Traits
from surgtwin.methods.phases.simulation import simulated_presence
from surgtwin.methods.time_series import clock, segments
from surgtwin.methods.tracking.sides import categories_in_view
from surgtwin.models.phase.network import Architecture, Batch
from surgtwin.models.phase.twin_tcn import DETAILS, TwinArchitecture
from surgtwin.storage_schema.keys import fingerprint
from surgtwin.training.leaks import operation_of

_LOG_STRETCH = 0.3


@dataclass(frozen=True)
class LabelExample:
    """Holds the phase and the categories in view at each row of one operation's label files."""

    operation: str
    phase: np.ndarray
    in_view: dict[str, np.ndarray]
    instances: Sequence[str]
    step_s: float

    @property
    def truth(self) -> np.ndarray:
        """Return the phases of the rows that have one."""
        return self.phase[self.phase != UNLABELLED]

    @property
    def digest(self) -> str:
        """Return a fingerprint of what it teaches."""
        flags = {name: np.packbits(each).tolist() for name, each in self.in_view.items()}
        return fingerprint([self.phase.tolist(), flags, self.step_s])

    @property
    def traits(self) -> Traits:
        """Return its length, and how much each category is in view."""
        return Traits(
            len(self.phase) * self.step_s, {name: float(each.mean()) for name, each in self.in_view.items()}
        )

    def phase_every(self, step_s: float) -> np.ndarray:
        """Return its phases as a video with that step between its frames would have them."""
        return self.phase[np.arange(0, len(self.phase) - 0.5, step_s / self.step_s).astype(int)]

    def simulated(self, step_s: float) -> Batch:
        """Return a twin of it with typical errors and stretched phases, using torch's random numbers."""
        random, bounds = np.random.default_rng(int(torch.randint(2**62, ()))), segments(self.phase)
        stretch = self.step_s / step_s * random.lognormal(0, _LOG_STRETCH, len(bounds) - 1)
        ends = np.r_[0, np.cumsum(np.diff(bounds) * stretch)]
        frames = np.arange(min(1, ends[-1]) * random.random(), ends[-1])
        rows = np.interp(frames, ends, bounds).astype(int).clip(max=len(self.phase) - 1)
        in_view = {name: flags[rows] for name, flags in self.in_view.items()}
        present = simulated_presence(in_view, self.instances, step_s, random)
        return {"present": torch.tensor(present), "phase": torch.tensor(self.phase[rows])}


def can_teach(architecture: Architecture) -> bool:
    """Say whether label files alone can teach a network: it must read the twin, and no pixels."""
    return isinstance(architecture, TwinArchitecture) and not architecture.features


def taught_by_labels(architecture: Architecture, has_twins: bool) -> Architecture:
    """Return a network's form for learning from label files. Without real twins, it reads presence alone."""
    assert isinstance(architecture, TwinArchitecture)
    # The variants with one kind of detail show what that adds, which a second stage would blur.
    is_whole = architecture.details == DETAILS
    return replace(architecture, presence_branch=is_whole, details=architecture.details if has_twins else ())


def read_examples(
    folders: Sequence[Path],
    learners: Iterable[Architecture],
    settings: Settings,
    fps: float | None,
    left_out: Sequence[str] = (),
) -> list[LabelExample]:
    """Read the label files in some folders, but for those that are named like a video in `left_out`."""
    if folders and not any(map(can_teach, learners)):
        raise SettingsError("--examples go with the prompter, twin-tcn or twin-tcn-offline.")
    if empty := [folder for folder in folders if not names_in(folder)]:
        raise SettingsError(f"{empty[0]} is not a folder with pairs of NAME-phase and NAME-tool files.")
    examples, instances, unfair = (
        dict[str, LabelExample](),
        settings.procedure.instances,
        set(map(operation_of, left_out)),
    )
    for folder in folders:
        if skipped := [name for name in names_in(folder) if operation_of(name) in unfair]:
            console.print(
                f"Left out of {folder.name}, being named like a val or test video: {', '.join(skipped)}."
            )
        for each in read_operations(
            folder, [name for name in names_in(folder) if name not in skipped], settings, fps
        ):
            if not (in_view := categories_in_view(each.tools, instances, each.tools.source_frame)):
                raise InputError(f"{shown(each.tools.path)} names no tool that [procedure] instances has.")
            name = operation_of(each.name)
            examples[name] = LabelExample(name, each.phase, in_view, instances, each.step_s)
    if lengths_s := [round(each.traits.length_s) for each in examples.values()]:
        shortest, longest = clock(min(lengths_s)), clock(max(lengths_s))
        console.print(f"Operations with label files alone: {len(examples)}, of {shortest} to {longest}.")
    return list(examples.values())
