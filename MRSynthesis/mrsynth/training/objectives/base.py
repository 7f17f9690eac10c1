"""What the loop asks of a method."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn


class Objective(nn.Module, ABC):
    """Owns the networks and their optimisers. Built as `Objective(description, **recipe.options)`."""

    generator: nn.Module
    optimisers: list[torch.optim.Optimizer]
    pools: dict[str, tuple[str, ...]]
    """Each step gets one batch per entry, drawn from the cases that have all of the entry's channels."""

    @abstractmethod
    def rate(self, share_done: float) -> float:
        """The factor on the learning rates."""

    @abstractmethod
    def step(self, batches: dict[str, dict[str, Tensor]]) -> dict[str, Tensor]:
        """Update the weights once from {pool: {channel: (batch, slice, row, column)}}. Returns named losses."""
