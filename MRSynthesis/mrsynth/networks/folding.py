"""Rewrite a trained network into a faster one that computes the same."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


def fold_for_inference(network: nn.Module) -> nn.Module:
    """Change `network`, which must be in evaluation mode, in place."""
    for block in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for index, (layer, following) in enumerate(pairwise(list(block))):
            if isinstance(layer, nn.Conv2d) and isinstance(following, nn.BatchNorm2d):
                block[index], block[index + 1] = fuse_conv_bn_eval(layer, following), nn.Identity()
    return network.requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
