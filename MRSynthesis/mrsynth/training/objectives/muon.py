"""Muon (Jordan et al. 2024): momentum whose update is made nearly orthogonal.

torch's own takes only two-dimensional weights and computes in bfloat16, which most CPUs emulate slowly.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    """For convolution weights. Updates are scaled to AdamW's size, so the same rates suit both."""

    def __init__(self, weights: Iterable[Tensor], lr: float | Tensor, weight_decay: float) -> None:
        super().__init__([{"params": list(weights)}], {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                update = _orthogonal(weight.grad.lerp(state["momentum"], MOMENTUM).flatten(1))
                update = update.reshape(weight.shape) * (0.2 * max(update.shape) ** 0.5)
                weight -= group["lr"] * update.add_(weight, alpha=group["weight_decay"])


def _orthogonal(matrix: Tensor) -> Tensor:
    first, second, third = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=second, alpha=third), matrix, beta=first)
    return matrix
