"""The networks against the figures of their articles. The meta device gives shapes without computing."""

import pytest
import torch
from torch import nn

from mrsynth.networks.discriminators import DualDiscriminator, PatchDiscriminator
from mrsynth.networks.pix2pix import Pix2PixGenerator
from mrsynth.networks.resnet import ResnetGenerator


@pytest.fixture
def shapes_only():
    with torch.device("meta"):
        yield


def size(network):
    return sum(weight.numel() for weight in network.parameters())


def layers(kind, *networks):
    return [layer for network in networks for layer in network.modules() if isinstance(layer, kind)]


def receptive_field(*networks):
    field = 1
    for layer in reversed(layers(nn.Conv2d, *networks)):
        field = (field - 1) * layer.stride[0] + layer.kernel_size[0]
    return field


def test_resnet_generator(shapes_only):
    network = ResnetGenerator(1, 1)
    features, shapes = torch.empty(1, 1, 256, 256), []
    for stage in network:
        features = stage(features)
        shapes.append(tuple(features.shape[1:3]))
    assert size(network) == 11_376_129
    assert shapes[1:15] == [(64, 256), (128, 128), *[(256, 64)] * 10, (128, 128), (64, 256)]
    assert features.shape == (1, 1, 256, 256)


@pytest.mark.parametrize(("variant", "field"), [("D1", 145), ("D2", 196), ("D3", 244), ("D4", 142), ("D5", 94)])
def test_dual_discriminator(shapes_only, variant, field):
    network, image = DualDiscriminator(variant), torch.empty(1, 1, 256, 256)
    assert network(image).shape == network(image, image).shape == (1, 1, 16, 16)
    assert receptive_field(network.unpaired_head, network.trunk, network.unpaired_tail) == field
    assert receptive_field(network.paired_head, network.trunk, network.paired_tail) == field


def test_size_of_the_articles_discriminator(shapes_only):
    assert size(DualDiscriminator("D1")) == 11_232_066


@pytest.mark.parametrize(("side", "levels", "millions", "dropouts"), [(256, 8, 54.4, 3), (512, 9, 67.0, 4)])
def test_pix2pix_generator(shapes_only, side, levels, millions, dropouts):
    network = Pix2PixGenerator(1, 1, levels)
    assert round(size(network) / 1e6, 1) == millions
    assert network.multiple == side
    assert network(torch.empty(1, 1, side, side)).shape == (1, 1, side, side)
    assert len(layers(nn.Dropout, network)) == dropouts
    assert len(layers(nn.InstanceNorm2d, network.down)) == levels - 2


def test_patch_discriminator(shapes_only):
    network, image = PatchDiscriminator(), torch.empty(1, 1, 256, 256)
    assert network(image, image).shape == (1, 1, 30, 30)
    assert receptive_field(network) == 70


def test_starting_weights():
    torch.manual_seed(0)
    network = ResnetGenerator(1, 1, width=16, blocks=1)
    plain, transposed, scales = (
        torch.cat([layer.weight.detach().flatten() for layer in layers(kind, network)])
        for kind in (nn.Conv2d, nn.ConvTranspose2d, nn.InstanceNorm2d)
    )
    assert plain.abs().max() <= 0.04 < transposed.abs().max()
    assert transposed.std() == pytest.approx(0.02, rel=0.05)
    assert (scales.mean(), scales.std()) == pytest.approx((1, 0.02), abs=0.005)
    assert not any(weight.any() for name, weight in network.named_parameters() if name.endswith("bias"))
