"""MR-GAN's generator (Jin et al. 2019)."""

from torch import Tensor, nn

from mrsynth.networks.initialisation import initialise


def _normalised(convolution: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(convolution, nn.InstanceNorm2d(convolution.out_channels, affine=True), nn.ReLU())


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.change = nn.Sequential(
            *_normalised(nn.Conv2d(width, width, 3, padding=1)),
            nn.Conv2d(width, width, 3, padding=1),
            nn.InstanceNorm2d(width, affine=True),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.change(features)


class ResnetGenerator(nn.Sequential):
    """The defaults are the article's. It takes 6 blocks for slices of at most 128 pixels a side."""

    multiple = 4
    local = False  # instance normalisation counts the background

    def __init__(self, in_channels: int, out_channels: int, width: int = 64, blocks: int = 9) -> None:
        super().__init__(
            nn.ReflectionPad2d(3),
            _normalised(nn.Conv2d(in_channels, width, 7)),
            *(_normalised(nn.Conv2d(fine, 2 * fine, 3, 2, padding=1)) for fine in (width, 2 * width)),
            *(_Residual(4 * width) for _ in range(blocks)),
            *(
                _normalised(nn.ConvTranspose2d(2 * fine, fine, 3, 2, padding=1, output_padding=1))
                for fine in (2 * width, width)
            ),
            nn.ReflectionPad2d(3),
            nn.Conv2d(width, out_channels, 7),
            nn.Tanh(),
        )
        initialise(self, truncated=True)
