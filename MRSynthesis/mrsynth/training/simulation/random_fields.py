"""Random numbers and smooth random fields for batches of (batch, slice, row, column) stacks, and what shapes them.

All are tensor operations without branches on data, so they run on the training device and inside a CUDA graph.
"""

import math
from copy import copy
from functools import cache
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional


class RandomFields:
    """Random draws, one per sample, that broadcast over a batch like `slices`."""

    def __init__(self, slices: Tensor, pixel_mm: float) -> None:
        self.count, self.side, self.device = len(slices), slices.shape[-1], slices.device
        self.pixel_mm, self.stack_height = pixel_mm, slices.shape[1]
        self._draws = (self.count, 1)

    def by_slice(self) -> Self:
        """Draws that also differ between the slices of a sample."""
        each = copy(self)
        each._draws = (self.count, self.stack_height)
        return each

    def between(self, low: float, high: float) -> Tensor:
        return torch.empty(*self._draws, 1, 1, device=self.device).uniform_(low, high)

    def log_between(self, low: float, high: float) -> Tensor:
        return self.between(math.log(low), math.log(high)).exp()

    def sometimes(self, probability: float) -> Tensor:
        """1 with this probability, and otherwise 0."""
        return torch.empty(*self._draws, 1, 1, device=self.device).bernoulli_(probability)

    def noise(self) -> Tensor:
        return torch.randn(*self._draws, self.side, self.side, device=self.device)

    def field(self, scale_mm: float) -> Tensor:
        """Smooth noise with a spread of about 1 and features of about `scale_mm`."""
        knots = max(2, round(self.side * self.pixel_mm / scale_mm) + 1)
        stretch = _stretch(knots, self.side, self.device)
        return stretch @ (1.15 * torch.randn(*self._draws, knots, knots, device=self.device)) @ stretch.T

    def axes(self, spread: float = 0.0, turn: float = math.pi) -> tuple[Tensor, Tensor]:
        """Two perpendicular coordinates in mm, turned at random, from a point within `spread` sides of the centre."""
        extent = self.side * self.pixel_mm
        line = torch.linspace(-extent / 2, extent / 2, self.side, device=self.device)
        x = line + self.between(-spread * extent, spread * extent)
        y = line[:, None] + self.between(-spread * extent, spread * extent)
        angle = self.between(-turn, turn)
        cosine, sine = angle.cos(), angle.sin()
        return x * cosine - y * sine, x * sine + y * cosine

    def blur(self, slices: Tensor, sigma_mm: Tensor) -> Tensor:
        """Gaussian blur within the slices, with each sample's own width."""
        line = torch.arange(slices.shape[-1], device=slices.device) * self.pixel_mm
        # The cap keeps denormal numbers, which are very slow on a CPU, out of the product.
        weights = torch.exp(-0.5 * ((line[:, None] - line) / sigma_mm).square().clamp(max=50))
        weights = weights / weights.sum(-1, keepdim=True)
        return weights @ slices @ weights.mT


@cache
def _stretch(knots: int, side: int, device: torch.device) -> Tensor:
    """The matrix of cubic interpolation from `knots` to `side` points. A CUDA graph needs it to stay alive."""
    identity = torch.eye(knots, device=device)[None, None]
    return functional.interpolate(identity, (side, knots), mode="bicubic", align_corners=True)[0, 0]


def ramp(values: Tensor, start: Tensor | float, end: Tensor | float) -> Tensor:
    """0 at `start` and 1 at `end`, straight between them and flat beyond."""
    return (values - start).div(end - start).clamp_(0, 1)


def mix(start: Tensor | float, end: Tensor | float, share: Tensor) -> Tensor:
    """`start` where `share` is 0, and `end` where it is 1."""
    if isinstance(start, Tensor) and isinstance(end, Tensor):
        return torch.lerp(start, end, share)
    return start + (end - start) * share


def middle(stacks: Tensor) -> Tensor:
    return stacks[:, stacks.shape[1] // 2, None]


def beside(stacks: Tensor, above: Tensor) -> Tensor:
    """The next slice's values: from below where `above` is 0, and from above where it is 1. The ends repeat."""
    padded = torch.cat([stacks[:, :1], stacks, stacks[:, -1:]], dim=1)
    return mix(padded[:, :-2], padded[:, 2:], above)
