"""Structural similarity (SSIM), with the values of scikit-image's defaults.

Its `structural_similarity` takes three times as long on slices of 512 x 512, and five times as long in cubes. That
would be most of the time that scoring takes.
"""

from collections.abc import Sequence

import numpy as np

WINDOW = 7  # voxels on each side
MARGIN = WINDOW // 2
LUMINANCE_SHARE, CONTRAST_SHARE = 0.01, 0.03  # of the data range: the constants K1 and K2 of Wang et al. 2004
BAND_ROWS = 128  # that are worked on at once, so that they stay in the processor's cache


def slice_ssim(first: np.ndarray, second: np.ndarray, data_range: float) -> np.ndarray:
    """The SSIM at every pixel of two float32 slices, which are mirrored at their edges."""
    return inner_ssim(np.pad(first, MARGIN, "symmetric"), np.pad(second, MARGIN, "symmetric"), data_range, (0, 1))


def inner_ssim(first: np.ndarray, second: np.ndarray, data_range: float, axes: Sequence[int]) -> np.ndarray:
    """The SSIM of two float32 arrays in every window that fits, so each of the `axes` loses MARGIN at both ends.

    The last two axes, which are rows and columns, must be among them.
    """
    lost = [2 * MARGIN * (axis in axes) for axis in range(first.ndim)]
    similarity = np.empty(np.subtract(first.shape, lost), np.float32)
    for row in range(0, first.shape[-2] - 2 * MARGIN, BAND_ROWS):
        bands = [np.ascontiguousarray(image[..., row : row + BAND_ROWS + 2 * MARGIN, :]) for image in (first, second)]
        # As one line, the arrays are summed fastest. Windows that wrap round an edge are then cut off.
        steps = [int(np.prod(bands[0].shape[axis + 1 :])) for axis in axes]
        band = np.empty_like(bands[0])
        _line_ssim(bands[0].ravel(), bands[1].ravel(), data_range, steps, band.ravel())
        similarity[..., row : row + BAND_ROWS, :] = band[tuple(map(slice, np.subtract(band.shape, lost)))]
    return similarity


def _line_ssim(first: np.ndarray, second: np.ndarray, data_range: float, steps: list[int], out: np.ndarray) -> None:
    """Every term is kept at `count` squared times its mean. That factor cancels, so nothing is divided by it."""
    count = WINDOW ** len(steps)
    sum_first, sum_second = _window_sums(first, steps), _window_sums(second, steps)
    product = sum_first * sum_second
    product *= 2
    squares = np.square(sum_first, out=sum_first)
    squares += np.square(sum_second, out=sum_second)
    covariance = _window_sums(first * second, steps)
    covariance *= 2 * count
    covariance -= product
    variances = _window_sums(first * first + second * second, steps)
    variances *= count
    variances -= squares
    for term in (product, squares):
        term += (LUMINANCE_SHARE * data_range * count) ** 2
    for term in (covariance, variances):  # as sample variances, which divide by one less than the count
        term += (CONTRAST_SHARE * data_range) ** 2 * count * (count - 1)
    product *= covariance
    squares *= variances
    np.divide(product, squares, out=out[: len(product)])


def _window_sums(line: np.ndarray, steps: list[int]) -> np.ndarray:
    """Seven neighbours at each step are summed as two, and two, and two, and one."""
    for step in steps:
        pairs = line[:-step] + line[step:]
        sums = pairs[: -5 * step] + pairs[2 * step : -3 * step]
        sums += pairs[4 * step : -step]
        sums += line[6 * step :]
        line = sums
    return line
