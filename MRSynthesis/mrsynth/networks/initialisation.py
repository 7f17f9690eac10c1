"""The starting weights that both published methods use."""

from torch import nn

SPREAD = 0.02


def initialise(network: nn.Module, truncated: bool) -> None:
    """Draw normal weights and zero the biases. `truncated` keeps plain convolutions within two deviations."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and truncated:
            nn.init.trunc_normal_(layer.weight, std=SPREAD, a=-2 * SPREAD, b=2 * SPREAD)
        elif isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.normal_(layer.weight, std=SPREAD)
        elif isinstance(layer, nn.InstanceNorm2d) and layer.affine:
            nn.init.normal_(layer.weight, mean=1, std=SPREAD)
        if isinstance(bias := getattr(layer, "bias", None), nn.Parameter):
            nn.init.zeros_(bias)
