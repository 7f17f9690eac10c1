"""The U-Net of pix2pix, as Kawahara and Nagata (2021) use it between T1 and T2."""

import torch
from torch import Tensor, nn

from mrsynth.networks.initialisation import initialise

WIDEST_LEVEL = 3  # the filters double down to here, then stay


class Pix2PixGenerator(nn.Module):
    """Each level halves the sides: 8 take a 256 slice to one pixel, 9 a 512 slice."""

    local = False  # instance normalisation counts the background

    def __init__(
        self, in_channels: int, out_channels: int, levels: int = 8, width: int = 64, dropout: float = 0.5
    ) -> None:
        super().__init__()
        if levels < 2:
            raise ValueError("levels must be at least 2")
        self.multiple = 2**levels
        widths = [width * 2 ** min(level, WIDEST_LEVEL) for level in range(levels)]
        self.down = nn.ModuleList([nn.Conv2d(in_channels, width, 4, 2, 1)])
        self.up = nn.ModuleList([nn.Sequential(nn.ReLU(), nn.ConvTranspose2d(2 * width, out_channels, 4, 2, 1))])
        for level in range(1, levels):
            fine, coarse, innermost = widths[level - 1], widths[level], level == levels - 1
            down = nn.Sequential(nn.LeakyReLU(0.2), nn.Conv2d(fine, coarse, 4, 2, 1))
            up = nn.Sequential(
                nn.ReLU(),
                nn.ConvTranspose2d(coarse if innermost else 2 * coarse, fine, 4, 2, 1),
                nn.InstanceNorm2d(fine),
            )
            if not innermost:
                down.append(nn.InstanceNorm2d(coarse))
                if level > WIDEST_LEVEL:
                    up.append(nn.Dropout(dropout))
            self.down.append(down)
            self.up.insert(0, up)
        initialise(self, truncated=False)

    def forward(self, slices: Tensor) -> Tensor:
        features, skips = slices, []
        for down in self.down:
            features = down(features)
            skips.append(features)
        features = self.up[0](skips.pop())
        for up in self.up[1:]:
            features = up(torch.cat([skips.pop(), features], 1))
        return features.tanh()
