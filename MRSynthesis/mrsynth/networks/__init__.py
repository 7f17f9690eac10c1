"""Network architectures, written in torch; and their graphs, which run without it.

A generator takes `(in_channels, out_channels, **options)` and maps (batch, channel, row, column) in -1 to 1 to
the like. Sides must be multiples of its `multiple`; unless it is `local`, it needs the full training grid.
"""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import nn

GENERATORS = {
    "unet": "UNet",
    "resnet": "ResnetGenerator",
    "pix2pix": "Pix2PixGenerator",
    "anatomy": "AnatomyNet",
}
MAX_WIDTH = 4096  # filters in a layer
MAX_COUNT = 64  # of blocks, levels, or anything else


def build_network(name: str, in_channels: int, out_channels: int, options: Mapping[str, Any]) -> "nn.Module":
    """An untrained generator. Raises ValueError or TypeError if it is unknown, or too large."""
    if name in GENERATORS:
        for option, value in options.items():
            _check_size(option, value)
    return network_class(name)(in_channels=in_channels, out_channels=out_channels, **options)


def network_class(name: str) -> Any:
    """A `name` such as "package.module:Class" is imported, so it must come from a recipe and never from a model."""
    if name not in GENERATORS and ":" not in name:
        raise ValueError(f"the architecture {name!r} is not one of {', '.join(GENERATORS)}, or package.module:Class")
    try:
        return resolve_name(f"mrsynth.networks.{name}:{GENERATORS[name]}" if name in GENERATORS else name)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"the network {name} cannot be imported: {error}") from error


def multiple_of(network: object) -> int:
    return int(getattr(network, "multiple", 1))


def is_local(network: object) -> bool:
    return bool(getattr(network, "local", False))


def _check_size(name: str, option: object) -> None:
    """Building even the empty layers of a giant network would take minutes and gigabytes."""
    values = option if isinstance(option, list | tuple) else [option]
    most = MAX_WIDTH if "width" in name else MAX_COUNT
    if len(values) > MAX_COUNT or any(isinstance(value, int | float) and value > most for value in values):
        raise ValueError(f"network.{name} is over the limit of {most}")
