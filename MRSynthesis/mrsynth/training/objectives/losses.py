"""Losses on batches of (batch, channel, row, column) images in -1 to 1. Each gives a map, for the caller to weigh."""

import torch
from torch import Tensor
from torch.nn import functional

from mrsynth.training.simulation.random_fields import ramp

SSIM_RANGE = 1.4  # about the 99.5th percentile of a head, above air
LEAST_ERROR = 0.01


def local_mean(images: Tensor) -> Tensor:
    """Over 8 x 8 windows at every fourth pixel."""
    return functional.avg_pool2d(functional.avg_pool2d(images, 4), 2, 1)


def dissimilarity(image: Tensor, target: Tensor) -> Tensor:
    """1 less SSIM, in the windows of `local_mean`."""
    first, second = image + 1, target + 1
    moments = local_mean(torch.cat([first, second, first.square() + second.square(), first * second], dim=1))
    mean_first, mean_second, squares, product = moments.chunk(4, dim=1)
    means_product, means_squares = mean_first * mean_second, mean_first.square() + mean_second.square()
    brightness = (2 * means_product + (0.01 * SSIM_RANGE) ** 2) / (means_squares + (0.01 * SSIM_RANGE) ** 2)
    floor = (0.03 * SSIM_RANGE) ** 2
    similarity = brightness * (2 * (product - means_product) + floor) / (squares - means_squares + floor)
    # In air the measure is all rounding, and its steep gradient would drown the rest.
    return (1 - similarity) * ramp(mean_second, 0.02, 0.1)


def edge_strength(images: Tensor) -> Tensor:
    """The local mean gradient. Matching it keeps edges as steep as the target's, wherever exactly they lie."""
    return local_mean(gradient_size(images))


def gradient_size(images: Tensor) -> Tensor:
    """The change over two pixels."""
    padded = functional.pad(images, (1, 1, 1, 1), "replicate")
    down, along = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1], padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    return (down.square() + along.square() + 1e-5).sqrt()


def laplace_surprise(expected: Tensor, error: Tensor) -> Tensor:
    """The negative log likelihood of `error`. It is least where `expected` is the mean error, small or large alike."""
    return (error + LEAST_ERROR) / (expected + LEAST_ERROR) + (expected + LEAST_ERROR).log()
