"""Network architectures. Imports only torch.

A generator takes `(in_channels, out_channels, **options)` and maps (batch, channel, row, column) in -1 to 1 to
the like. Sides must be multiples of its `multiple`; unless it is `local`, it needs the full training grid.
"""

from importlib import import_module

from torch import nn

from mrsynth.models.description import Description

GENERATORS = {
    "unet": "UNet",
    "resnet": "ResnetGenerator",
    "pix2pix": "Pix2PixGenerator",
}


def build_generator(description: Description) -> nn.Module:
    """Raises ValueError or TypeError if the architecture is not one of ours."""
    architecture = description.architecture
    if architecture.name not in GENERATORS:
        raise ValueError(f"the architecture {architecture.name!r} is not one of {', '.join(GENERATORS)}")
    generator = getattr(import_module(f"mrsynth.networks.{architecture.name}"), GENERATORS[architecture.name])
    return generator(1 + 2 * description.preprocessing.neighbours, len(architecture.outputs), **architecture.options)
