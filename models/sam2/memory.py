"""What the tracker remembers of one instance. Its size is bounded, whatever the video and the prompts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor

RECENT_MEMORIES = 6
RECENT_POINTERS = 15
PROMPTED_FRAMES = 2


@dataclass
class Track:
    """Memories are (tokens, 64) bfloat16 and pointers (256,) float32. Every list runs from old to new.

    A track is updated on every frame, so the last recent entry is always one frame old.
    """

    prompted_at: list[int] = field(default_factory=list)
    prompted_memories: list[Tensor] = field(default_factory=list)
    prompted_pointers: list[Tensor] = field(default_factory=list)
    recent_memories: list[Tensor] = field(default_factory=list)
    recent_pointers: list[Tensor] = field(default_factory=list)

    def follow(self, memory: Tensor, pointer: Tensor) -> None:
        self.recent_memories = [*self.recent_memories, memory][-RECENT_MEMORIES:]
        self.recent_pointers = [*self.recent_pointers, pointer][-RECENT_POINTERS:]

    def anchor(self, frame: int, memory: Tensor, pointer: Tensor) -> None:
        """A new prompt says that the recent frames went wrong, so they are forgotten."""
        self.prompted_at = [*self.prompted_at, frame][-PROMPTED_FRAMES:]
        self.prompted_memories = [*self.prompted_memories, memory][-PROMPTED_FRAMES:]
        self.prompted_pointers = [*self.prompted_pointers, pointer][-PROMPTED_FRAMES:]
        self.recent_memories, self.recent_pointers = [], []

    def save(self) -> dict[str, np.ndarray]:
        memories = torch.stack(self.prompted_memories + self.recent_memories)
        return {
            "prompted_at": np.array(self.prompted_at),
            "memories": memories.view(torch.int16).numpy(force=True),  # NumPy has no bfloat16.
            "pointers": torch.stack(self.prompted_pointers + self.recent_pointers).numpy(force=True),
        }

    @classmethod
    def restore(cls, saved: Mapping[str, np.ndarray], device: torch.device) -> Self:
        prompted_at = saved["prompted_at"].tolist()
        memories = list(torch.tensor(saved["memories"], device=device).view(torch.bfloat16))
        pointers = list(torch.tensor(saved["pointers"], device=device))
        n = len(prompted_at)
        return cls(prompted_at, memories[:n], pointers[:n], memories[n:], pointers[n:])
