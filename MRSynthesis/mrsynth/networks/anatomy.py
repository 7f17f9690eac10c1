"""The second network: from thick slices of a CT and of its synthetic MR, to what lies within the middle one."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from mrsynth.networks.unet import MAX_LEVELS, convolution

CORNERS = 4  # the pixels that one place at half resolution stands for


class AnatomyNet(nn.Module):
    """A U-Net at half resolution, from `anatomy_layout.INPUTS` to its OUTPUTS.

    Args:
        in_channels: The number of INPUTS.
        out_channels: The number of OUTPUTS.
        widths: The filters at each level, from fine to coarse.
    """

    local = True
    multiple = 2

    def __init__(self, in_channels: int, out_channels: int, widths: Sequence[int] = (64, 64, 96, 128)) -> None:
        super().__init__()
        if len(widths) > MAX_LEVELS:
            raise ValueError(f"network.widths has {len(widths)} levels, and the limit is {MAX_LEVELS}")
        self.stem = convolution(in_channels, widths[0], 4, 2)
        self.first, self.last = (convolution(widths[0], widths[0]) for _ in range(2))
        self.down = nn.ModuleList(
            nn.Sequential(convolution(fine, coarse, stride=2), convolution(coarse, coarse))
            for fine, coarse in pairwise(widths)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(
            nn.Sequential(convolution(width, width), convolution(width, width)) for width in widths[1:]
        )
        self.mix = convolution(2 * widths[0], 2 * widths[0], 1)
        self.head = nn.Conv2d(2 * widths[0], CORNERS * out_channels, 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)  # so it starts as plain interpolation

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.pixel_shuffle(self.head(self._features(inputs)), 2)

    def scores(self, inputs: Tensor, weights: Tensor) -> Tensor:
        """Weighted sums of the outputs, for a third of their cost: (sample, corner, score, place at half resolution).

        `weights` is (sample, corner, output, score).
        """
        kernels = torch.einsum("bkos,okc->bksc", weights, self.head.weight.flatten(1).unflatten(0, (-1, CORNERS)))
        biases = torch.einsum("bkos,ok->bks", weights, cast(Tensor, self.head.bias).view(-1, CORNERS))
        places = self._features(inputs).flatten(2).mT  # as the left factor, its gradient stays channels-last
        sums = torch.baddbmm(biases.flatten(1)[:, None], places, kernels.flatten(1, 2).mT)
        return sums.mT.contiguous().unflatten(1, (CORNERS, -1))

    def _features(self, inputs: Tensor) -> Tensor:
        pixels = self.stem(inputs)
        features, skips = pixels + self.first(pixels), []
        for down in self.down:
            skips.append(features)
            features = down(features)
        for narrow, up, skip in zip(self.narrow[::-1], self.up[::-1], skips[::-1], strict=True):
            enlarged = functional.interpolate(narrow(features + up(features)), scale_factor=2.0)
            features = skip + enlarged[..., : skip.shape[-2], : skip.shape[-1]]
        return self.mix(torch.cat([features + self.last(features), pixels], dim=1))
