"""Rewrite a trained network into one that torch runs faster, and that computes the same."""

import torch
from torch import nn


def fold_for_inference(network: nn.Module) -> nn.Module:
    """Change `network`, which must be in evaluation mode, in place."""
    network.requires_grad_(False)
    for block in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for index, layer in enumerate(list(block)):
            if isinstance(layer, nn.InstanceNorm2d):
                block[index] = _as_group_norm(layer)
            elif isinstance(layer, nn.ReLU) and index:
                layer.inplace = True
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _as_group_norm(norm: nn.InstanceNorm2d) -> nn.GroupNorm:
    """The same arithmetic, but with a kernel for channels-last tensors."""
    groups = nn.GroupNorm(norm.num_features, norm.num_features, norm.eps, norm.affine)
    groups.load_state_dict(norm.state_dict())
    return groups
