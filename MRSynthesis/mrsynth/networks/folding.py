"""Rewrite a trained network into a faster one that computes the same."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

# Winograd's F(4, 3) (Lavin and Gray 2016): the transforms of a 6-pixel tile, of a kernel, and back to 4 pixels.
TILE = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
KERNEL_24THS = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))
BACK = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))
WINOGRAD_LEAST_WIDTH = 192  # with fewer channels, the transforms cost what the products save


def fold_for_inference(network: nn.Module) -> nn.Module:
    """Change `network`, which must be in evaluation mode, in place."""
    network.requires_grad_(False)
    for block in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for index, layer in enumerate(list(block)):
            if isinstance(layer, nn.InstanceNorm2d):
                block[index] = _as_group_norm(layer)
            elif isinstance(layer, nn.Conv2d) and _Winograd.suits(layer):
                block[index] = _Winograd(layer)
            elif isinstance(layer, nn.ReLU) and index:
                layer.inplace = True
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _as_group_norm(norm: nn.InstanceNorm2d) -> nn.GroupNorm:
    """The same arithmetic, but with a kernel for channels-last tensors."""
    groups = nn.GroupNorm(norm.num_features, norm.num_features, norm.eps, norm.affine)
    groups.load_state_dict(norm.state_dict())
    return groups


class _Winograd(nn.Module):
    """A 3 x 3 convolution in a quarter of the multiplications. cuDNN does this by itself; torch on a CPU does not."""

    @staticmethod
    def suits(layer: nn.Conv2d) -> bool:
        plain = (layer.kernel_size, layer.stride, layer.padding) == ((3, 3), (1, 1), (1, 1))
        return plain and layer.in_channels >= WINOGRAD_LEAST_WIDTH and layer.bias is not None

    def __init__(self, direct: nn.Conv2d) -> None:
        super().__init__()
        self.direct = direct
        self.tile, kernel, self.back = (
            torch.kron(*[torch.tensor(rows).float()] * 2) for rows in (TILE, KERNEL_24THS, BACK)
        )
        self.kernels = torch.einsum("tk,oik->tio", kernel / 24**2, direct.weight.flatten(2)).contiguous()

    def forward(self, features: Tensor) -> Tensor:
        batch, channels, height, width = features.shape
        if not features.is_cpu or torch.is_autocast_enabled("cpu") or height % 4 or width % 4:
            return self.direct(features)
        tiles = functional.pad(features.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1)).unfold(1, 6, 4).unfold(2, 6, 4)
        result = features.new_empty(batch, height // 4, 4, width // 4, 4, self.direct.out_channels)
        # A few rows of tiles at a time: large temporaries would cost more in page faults than in arithmetic.
        for rows, destination in zip(tiles.split(4, 1), result.split(4, 1), strict=True):
            transformed = self.tile @ rows.permute(4, 5, 0, 1, 2, 3).reshape(36, -1)
            products = torch.bmm(transformed.view(36, -1, channels), self.kernels)
            blocks = (self.back @ products.view(36, -1)).view(4, 4, *rows.shape[:3], -1)
            torch.add(blocks.permute(2, 3, 0, 4, 1, 5), cast(Tensor, self.direct.bias), out=destination)
        return result.view(batch, height, width, -1).permute(0, 3, 1, 2)
