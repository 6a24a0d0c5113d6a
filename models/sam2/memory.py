"""What the tracker remembers of one instance. Its size is bounded, whatever the video and the prompts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

RECENT_POINTERS = 15


@dataclass
class TrackMemory:
    """Holds the memories and object pointers of one track.

    Each list holds the prompted frame first, then the recent frames from new to old. A new prompt says that
    the track went wrong, so it starts a new memory.
    """

    prompted_at: int
    memories: list[Tensor]
    """Each (tokens, 64) bfloat16."""
    pointers: list[Tensor]
    """Each (256,) float32."""

    def remember(self, memory: Tensor, pointer: Tensor, frames: int) -> None:
        """Add a frame's memory and pointer, and keep `frames` memories, the prompted one included."""
        self.memories.insert(1, memory)
        self.pointers.insert(1, pointer)
        del self.memories[frames:], self.pointers[1 + RECENT_POINTERS :]

    def save(self) -> dict[str, np.ndarray]:
        """Return the memory as NumPy arrays, for a checkpoint."""
        return {
            "prompted_at": np.array(self.prompted_at),
            "memories": torch.stack(self.memories).view(torch.int16).numpy(force=True),  # No bfloat16 there.
            "pointers": torch.stack(self.pointers).numpy(force=True),
        }

    @classmethod
    def restore(cls, saved: Mapping[str, np.ndarray], device: torch.device) -> Self:
        """Rebuild a memory on `device` from the arrays that `save` gave."""
        memories = torch.tensor(saved["memories"], device=device).view(torch.bfloat16)
        pointers = torch.tensor(saved["pointers"], device=device)
        return cls(int(saved["prompted_at"]), list(memories), list(pointers))
