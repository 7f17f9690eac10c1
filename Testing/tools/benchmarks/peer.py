"""A network of the shape of SynthSR's (Iglesias et al. 2021), for timing only: its weights are random."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional


def peer_seconds(bench) -> float:
    """Only the network, on a 1 mm head, and twice since SynthSR averages with the mirror image."""
    network, head = SynthSRShape().eval(), torch.rand(1, 1, *((32, 32, 32) if bench.quick else (160, 224, 192)))
    with torch.no_grad():
        return 2 * bench.seconds(partial(network, head), repeats=1)


def _level(before, width):
    first, second = nn.Conv3d(before, width, 3, padding=1), nn.Conv3d(width, width, 3, padding=1)
    return nn.Sequential(first, nn.ELU(inplace=True), second, nn.ELU(inplace=True), nn.BatchNorm3d(width))


class SynthSRShape(nn.Module):
    """A 3D U-Net of 5 levels, with 24 filters that double at each."""

    def __init__(self):
        super().__init__()
        widths = [24 * 2**level for level in range(5)]
        self.down = nn.ModuleList(map(_level, [1, *widths[:-1]], widths))
        self.up = nn.ModuleList(_level(3 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv3d(widths[0], 1, 1)

    def forward(self, volume):
        skips = [self.down[0](volume)]
        for level in self.down[1:]:
            skips.append(level(functional.max_pool3d(skips[-1], 2)))
        features = skips.pop()
        for level in self.up:
            features = level(torch.cat([skips.pop(), functional.interpolate(features, scale_factor=2.0)], dim=1))
        return self.head(features)
