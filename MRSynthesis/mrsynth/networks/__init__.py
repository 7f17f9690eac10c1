"""Network architectures. Imports only torch.

A generator takes `(in_channels, out_channels, **options)` and maps (batch, channel, row, column) in -1 to 1 to
the like. Sides must be multiples of its `multiple`; unless it is `local`, it needs the full training grid.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from torch import nn

GENERATORS = {
    "unet": "UNet",
    "resnet": "ResnetGenerator",
    "pix2pix": "Pix2PixGenerator",
    "anatomy": "AnatomyNet",
}
MAX_WIDTH = 4096  # filters in a layer
MAX_COUNT = 64  # of blocks, levels, or anything else


def build_network(name: str, in_channels: int, out_channels: int, options: Mapping[str, Any]) -> nn.Module:
    """An untrained generator. Raises ValueError or TypeError if it is not one of ours, or too large."""
    if name not in GENERATORS:
        raise ValueError(f"the architecture {name!r} is not one of {', '.join(GENERATORS)}")
    for option, value in options.items():
        _check_size(option, value)
    network = getattr(import_module(f"mrsynth.networks.{name}"), GENERATORS[name])
    return network(in_channels, out_channels, **options)


def _check_size(name: str, option: object) -> None:
    """Building even the empty layers of a giant network would take minutes and gigabytes."""
    values = option if isinstance(option, list | tuple) else [option]
    most = MAX_WIDTH if "width" in name else MAX_COUNT
    if len(values) > MAX_COUNT or any(isinstance(value, int | float) and value > most for value in values):
        raise ValueError(f"network.{name} is over the limit of {most}")
