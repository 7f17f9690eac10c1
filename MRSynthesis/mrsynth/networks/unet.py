"""The default network: a small U-Net that works at half resolution."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

MAX_LEVELS = 10


def convolution(before: int, after: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    """There is no normalisation: it would make a pixel's brightness depend on the rest of the batch or slice."""
    layer = nn.Conv2d(before, after, kernel, stride, padding=(kernel - 1) // 2)
    nn.init.normal_(layer.weight, std=(1.28 / (before * kernel**2)) ** 0.5)  # a little below He's, for the sums
    nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
    return nn.Sequential(layer, nn.ReLU(inplace=True))


class UNet(nn.Module):
    """A strided first layer and a pixel shuffle at the end quarter the cost, and lose no detail.

    Args:
        in_channels: The slices that it sees.
        out_channels: The images that it makes.
        widths: The filters at each level, from fine to coarse.
        magnify: A centre and a gain. If given, the input is also seen through that narrow window, as a
            radiologist views one CT in a brain window beside a wide one.
    """

    local = True  # the result at a pixel does not depend on how much background surrounds the head

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        widths: Sequence[int] = (32, 48, 80, 128),
        magnify: Sequence[float] = (),
    ) -> None:
        super().__init__()
        self.magnify = tuple(map(float, magnify))
        if len(self.magnify) not in (0, 2):
            raise ValueError("network.magnify is a centre and a gain, or empty")
        if len(widths) > MAX_LEVELS:
            raise ValueError(f"network.widths has {len(widths)} levels, and the limit is {MAX_LEVELS}")
        in_channels *= 2 if magnify else 1
        self.multiple = min(2 ** len(widths), 8)  # deeper levels may have odd sides, which spares padding
        self.stem = nn.Sequential(convolution(in_channels, widths[0], 6, 2), convolution(widths[0], widths[0]))
        self.down = nn.ModuleList(
            nn.Sequential(convolution(fine, coarse, stride=2), convolution(coarse, coarse))
            for fine, coarse in pairwise(widths)
        )
        self.bottom = nn.Sequential(convolution(widths[-1], widths[-1]), convolution(widths[-1], widths[-1]))
        # Skips are added, not concatenated: half the work in the widest layers.
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(
            nn.Sequential(convolution(width, width), convolution(width, width)) for width in widths[:-1]
        )
        self.head = nn.Conv2d(widths[0], 4 * out_channels, 3, padding=1)

    def forward(self, slices: Tensor) -> Tensor:
        if self.magnify:
            centre, gain = self.magnify
            slices = torch.cat([slices, ((slices - centre) * gain).clamp(-1, 2)], dim=1)
        # The shift makes air 0, like the convolutions' padding.
        features = self.stem(slices + 1)
        skips = []
        for down in self.down:
            skips.append(features)
            features = down(features)
        features = features + self.bottom(features)
        for narrow, up, skip in zip(self.narrow[::-1], self.up[::-1], skips[::-1], strict=True):
            enlarged = functional.interpolate(narrow(features), scale_factor=2.0)
            features = skip + enlarged[..., : skip.shape[-2], : skip.shape[-1]]
            features = features + up(features)
        # Outputs span a few tenths, so a plain head would start far too loud.
        return torch.pixel_shuffle(self.head(features), 2).float() * 0.1 - 0.6
