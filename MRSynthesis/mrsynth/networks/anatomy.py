"""The second network: from thick slices of a CT and of its synthetic MR, to what lies within the middle one."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from mrsynth.networks.anatomy_layout import CONTRASTS, DETAIL, INPUTS, SHARP, SMOOTH
from mrsynth.networks.unet import MAX_LEVELS, convolution

DETAIL_GAIN = 0.15  # detail is a small part of the brain's level, where logits span several units


class AnatomyNet(nn.Module):
    """A U-Net at half resolution, from `anatomy_layout.INPUTS` to its OUTPUTS.

    Only the borders between tissues need full resolution. Which structure a tissue belongs to is a smooth map.

    Args:
        in_channels: The scans that it takes, which is one CT.
        out_channels: The contrasts that it gives detail to, which are all of CONTRASTS.
        widths: The filters at each level, from fine to coarse.
    """

    local = True
    multiple = 2

    def __init__(self, in_channels: int, out_channels: int, widths: Sequence[int] = (48, 64, 96, 128)) -> None:
        super().__init__()
        if (in_channels, out_channels) != (1, len(CONTRASTS)):
            raise ValueError(f"the anatomy network goes from ct to {'+'.join(CONTRASTS)}, without neighbours")
        if len(widths) > MAX_LEVELS:
            raise ValueError(f"network.widths has {len(widths)} levels, and the limit is {MAX_LEVELS}")
        self.stem = convolution(len(INPUTS), widths[0], 4, 2)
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
        self.sharp, self.smooth = nn.Conv2d(2 * widths[0], 4 * len(SHARP), 1), nn.Conv2d(widths[0], len(SMOOTH), 1)
        for parameter in (*self.sharp.parameters(), *self.smooth.parameters()):
            nn.init.zeros_(parameter)  # so it starts as plain interpolation

    def forward(self, inputs: Tensor) -> Tensor:
        pixels = self.stem(inputs)
        features, skips = pixels + self.first(pixels), []
        for down in self.down:
            skips.append(features)
            features = down(features)
        for narrow, up, skip in zip(self.narrow[::-1], self.up[::-1], skips[::-1], strict=True):
            enlarged = functional.interpolate(narrow(features + up(features)), scale_factor=2.0)
            features = skip + enlarged[..., : skip.shape[-2], : skip.shape[-1]]
        features = features + self.last(features)
        sharp = torch.pixel_shuffle(self.sharp(self.mix(torch.cat([features, pixels], dim=1))), 2)
        detail, tissues = sharp.split([len(DETAIL), len(SHARP) - len(DETAIL)], dim=1)
        smooth = functional.interpolate(self.smooth(features), scale_factor=2.0, mode="bilinear")
        return torch.cat([detail * DETAIL_GAIN, tissues, smooth], dim=1).float()
