"""What the loop asks of a method."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from mrsynth.training.data.batches import Batches


class Objective(nn.Module, ABC):
    """Owns the networks and their optimisers. Built as `Objective(description, **recipe.options)`."""

    generator: nn.Module
    reverse: nn.Module | None
    optimisers: list[torch.optim.Optimizer]
    pools: dict[str, tuple[str, ...]]
    """Each step gets one batch per entry, drawn from the cases that have all of the entry's channels."""
    pool_shares: dict[str, float]
    """The share of the recipe's batch that a pool takes; by default, all of it."""
    draws_lesions = False
    """Whether it draws lesions into the training slices. The model's card says so."""

    def __init__(self) -> None:
        super().__init__()
        self.reverse = None
        self.pool_shares = {}
        self.mixed_precision = False

    @abstractmethod
    def rate(self, share_done: float) -> float:
        """The factor on the learning rates."""

    @abstractmethod
    def step(self, batches: Batches) -> dict[str, Tensor]:
        """Update the weights once, and return named losses.

        It may be recorded once and replayed. So it reads no value back from the device, and whatever it keeps for
        the next step is a buffer that it changes in place.
        """

    def examples(self, batches: Batches) -> tuple[Tensor, Tensor]:
        """For a method that simulates its sources: the network's input, and the middle slice of each target.

        Both are (batch, channel, row, column). `batches` may lack a pool that the split does not have.
        """
        raise NotImplementedError

    def run(self, network: nn.Module, *inputs: Tensor) -> Tensor:
        """Call a network, in mixed precision if that is on. Augmentation and losses stay in float32."""
        # Cached casts would outlive an update of the weights, and a graph cannot hold them.
        with torch.autocast(inputs[0].device.type, torch.bfloat16, self.mixed_precision, cache_enabled=False):
            return network(*inputs).float()
