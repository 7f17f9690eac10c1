"""The processes that train together under `torchrun`. Alone, there is one, and nothing is sent."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from mrsynth.core.errors import MRSynthError

PATIENCE = timedelta(hours=24)  # the others wait while the first prepares the dataset


@dataclass(frozen=True)
class Processes:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def first(self) -> bool:
        """The first process alone writes."""
        return self.rank == 0

    @property
    def can_capture(self) -> bool:
        """Of the ways to talk, only NCCL's can be part of a CUDA graph."""
        return self.device.type == "cuda" and (self.count == 1 or distributed.get_backend() == "nccl")

    @property
    def device_name(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        return f"{self.device.type}, {torch.get_num_threads()} threads"

    def from_first(self, value: Any) -> Any:
        """The first process's `value`, in each."""
        values = [value]
        if self.count > 1:
            distributed.broadcast_object_list(values)
        return values[0]

    def average(self, tensors: Sequence[Tensor]) -> None:
        """In place, and in one message."""
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        distributed.all_reduce(flat)
        parts = flat.div_(self.count).split([tensor.numel() for tensor in tensors])
        torch._foreach_copy_(list(tensors), [part.view(one.shape) for part, one in zip(parts, tensors, strict=True)])

    def check_equal(self, weights: Sequence[Tensor]) -> None:
        for weight in weights if self.count > 1 else ():
            firsts = weight.detach().contiguous().clone()
            distributed.broadcast(firsts, 0)
            if not torch.allclose(firsts, weight, rtol=0, atol=1e-3 if self.device.type == "cuda" else 0):
                raise MRSynthError("The processes' weights have drifted apart. Give them all the same kind of device.")


@contextmanager
def joined(device: torch.device) -> Iterator[Processes]:
    count = int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1
    if count == 1:
        yield Processes(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    backend = "nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo"
    distributed.init_process_group(backend, timeout=PATIENCE)
    yield Processes(device, distributed.get_rank(), count)
    # Not after an error: it would wait for the others, which torchrun ends as soon as this process exits.
    distributed.barrier()  # torch 2.6 can hang if the group ends while gloo still frees the last message
    distributed.destroy_process_group()
