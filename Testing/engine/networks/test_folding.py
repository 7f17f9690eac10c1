from copy import deepcopy

import pytest
import torch

from mrsynth.networks.folding import fold_for_inference
from mrsynth.networks.pix2pix import Pix2PixGenerator
from mrsynth.networks.resnet import ResnetGenerator
from mrsynth.networks.unet import UNet


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: ResnetGenerator(1, 1, width=8, blocks=2), (2, 1, 36, 44)),
        (lambda: Pix2PixGenerator(1, 1, levels=5, width=8), (2, 1, 32, 64)),
        (lambda: UNet(3, 2), (2, 3, 32, 48)),
    ],
)
def test_a_folded_network_computes_the_same(build, shape):
    torch.manual_seed(0)
    network, slices = build().eval(), torch.rand(shape) * 2 - 1
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.01 * torch.randn_like(parameter)

        torch.testing.assert_close(fold_for_inference(deepcopy(network))(slices), network(slices), atol=1e-3, rtol=0)
