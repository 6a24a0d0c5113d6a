"""The processes that `torchrun` started, or this one alone. The first of them leads: only it writes files."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, distributed

from surgtwin.models.runtime.gpus import choose_device

T = TypeVar("T")

# The others wait while the leader extracts twins, which may take days.
_TIMEOUT = timedelta(days=30)


@dataclass(frozen=True)
class ProcessGroup:
    """Shares work and results among the processes of one training. By default there is only one."""

    rank: int = 0
    size: int = 1

    @classmethod
    @contextmanager
    def joined(cls) -> Iterator[Self]:
        """Join the processes that `torchrun` started, and yield their group; or else a group of one."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            yield cls()
            return
        if os.environ.get("LOCAL_WORLD_SIZE") == os.environ["WORLD_SIZE"] and sys.platform == "linux":
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
            os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        if (device := choose_device(int(os.environ["LOCAL_RANK"]))).type == "cuda":
            torch.cuda.set_device(device)
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=_TIMEOUT)
        yield cls(distributed.get_rank(), distributed.get_world_size())
        distributed.destroy_process_group()

    @property
    def leads(self) -> bool:
        """Say whether this is the leader, rank 0, which alone writes files."""
        return self.rank == 0

    def on_leader(self, work: Callable[[], T]) -> T:
        """Run `work` on the leader only, and return its result on every process."""
        box: list[Any] = [work() if self.leads else None]
        if self.size > 1:
            distributed.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """Return this process's share of `items`: every `size`-th, from its rank on."""
        return items[self.rank :: self.size]

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Sum each tensor over all processes, in place."""
        if self.size > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            distributed.all_reduce(flat)
            for tensor, total in zip(tensors, flat.split([each.numel() for each in tensors]), strict=True):
                tensor.copy_(total.view_as(tensor))

    def broadcast_from_leader(self, tensors: Sequence[Tensor]) -> None:
        """Overwrite each tensor with the leader's, in place."""
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(tensor, 0)
