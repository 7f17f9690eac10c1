"""The discriminators of both published methods. Each gives a map of raw scores, one per patch."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mrsynth.networks.initialisation import initialise

LEAK = 0.2


class Variant(NamedTuple):
    strided_head: bool  # the head halves the sides, in place of the trunk's first layer
    head_layers: int
    tail_layers: int  # before the scores


VARIANTS = {
    "D1": Variant(False, 1, 1),
    "D2": Variant(False, 2, 2),
    "D3": Variant(False, 2, 3),
    "D4": Variant(True, 1, 1),
    "D5": Variant(True, 1, 0),
}


class DualDiscriminator(nn.Module):
    """MR-GAN's: one trunk, with a head and a tail for lone images and another for pairs. Scores are 1/16 the size."""

    def __init__(self, variant: str = "D1", width: int = 64) -> None:
        super().__init__()
        if variant not in VARIANTS:
            raise ValueError(f"the discriminator is one of {', '.join(VARIANTS)}, not '{variant}'")
        shape = VARIANTS[variant]
        self.unpaired_head, self.paired_head = (_head(channels, width, shape) for channels in (1, 2))
        self.trunk = nn.Sequential(
            *([] if shape.strided_head else [_layer(width, width, 2, normalised=False)]),
            *(_layer(fine * width, 2 * fine * width, 2) for fine in (1, 2, 4)),
        )
        self.unpaired_tail, self.paired_tail = (_tail(8 * width, shape) for _ in range(2))
        initialise(self, truncated=True)

    def forward(self, image: Tensor, source: Tensor | None = None) -> Tensor:
        if source is None:
            return self.unpaired_tail(self.trunk(self.unpaired_head(image)))
        return self.paired_tail(self.trunk(self.paired_head(torch.cat([source, image], 1))))

    def weights(self, paired: bool) -> list[nn.Parameter]:
        """Those that take part in scoring a pair, or a lone image."""
        head, tail = (self.paired_head, self.paired_tail) if paired else (self.unpaired_head, self.unpaired_tail)
        return [*head.parameters(), *self.trunk.parameters(), *tail.parameters()]


class PatchDiscriminator(nn.Module):
    """That of pix2pix: each score sees 70 x 70 pixels of a source and an image."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(2, width, 4, 2, 1), nn.LeakyReLU(LEAK))
        for fine, stride in ((width, 2), (2 * width, 2), (4 * width, 1)):
            self.layers.extend(
                [nn.Conv2d(fine, 2 * fine, 4, stride, 1), nn.InstanceNorm2d(2 * fine), nn.LeakyReLU(LEAK)]
            )
        self.layers.append(nn.Conv2d(8 * width, 1, 4, 1, 1))
        initialise(self, truncated=False)

    def forward(self, image: Tensor, source: Tensor) -> Tensor:
        return self.layers(torch.cat([source, image], 1))


def _convolution(before: int, after: int, stride: int) -> list[nn.Module]:
    if stride == 1:  # an even kernel keeps the size only with uneven padding
        return [nn.ZeroPad2d((1, 2, 1, 2)), nn.Conv2d(before, after, 4)]
    return [nn.Conv2d(before, after, 4, stride, padding=1)]


def _layer(before: int, after: int, stride: int, normalised: bool = True) -> nn.Sequential:
    normalisation = [nn.InstanceNorm2d(after, affine=True)] if normalised else []
    return nn.Sequential(*_convolution(before, after, stride), *normalisation, nn.LeakyReLU(LEAK))


def _head(channels: int, width: int, shape: Variant) -> nn.Sequential:
    first = _layer(channels, width, 2 if shape.strided_head else 1, normalised=False)
    return nn.Sequential(first, *(_layer(width, width, 1) for _ in range(shape.head_layers - 1)))


def _tail(width: int, shape: Variant) -> nn.Sequential:
    return nn.Sequential(*(_layer(width, width, 1) for _ in range(shape.tail_layers)), *_convolution(width, 1, 1))
