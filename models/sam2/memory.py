"""What the tracker remembers of one instance. Its size is bounded, whatever the video and the prompts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

RECENT_POINTERS = 15


@dataclass
class Track:
    """Each list holds the prompted frame first, then the recent frames from new to old.

    A new prompt says that the track went wrong, so it starts a new one.
    """

    prompted_at: int
    seen_s: float
    sought_s: float
    memories: list[Tensor]
    """Each (tokens, 64) bfloat16."""
    pointers: list[Tensor]
    """Each (256,) float32."""
    proposed: bool = False
    """Whether the prompter started it, and not the user."""

    def remember(self, memory: Tensor, pointer: Tensor, frames: int) -> None:
        """Keep the memories of so many `frames`, the prompted one included."""
        self.memories.insert(1, memory)
        self.pointers.insert(1, pointer)
        del self.memories[frames:], self.pointers[1 + RECENT_POINTERS :]

    def save(self) -> dict[str, np.ndarray]:
        return {
            "prompted_at": np.array(self.prompted_at),
            "proposed": np.array(self.proposed),
            "times": np.array([self.seen_s, self.sought_s], float),
            "memories": torch.stack(self.memories).view(torch.int16).numpy(force=True),  # No bfloat16 there.
            "pointers": torch.stack(self.pointers).numpy(force=True),
        }

    @classmethod
    def restore(cls, saved: Mapping[str, np.ndarray], device: torch.device) -> Self:
        memories = torch.tensor(saved["memories"], device=device).view(torch.bfloat16)
        pointers = torch.tensor(saved["pointers"], device=device)
        seen_s, sought_s = saved["times"].tolist()
        prompted_at, proposed = int(saved["prompted_at"]), bool(saved["proposed"])
        return cls(prompted_at, seen_s, sought_s, list(memories), list(pointers), proposed)
