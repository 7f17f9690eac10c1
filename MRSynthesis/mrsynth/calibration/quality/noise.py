"""Bring a very noisy scan, such as a CT with a bone kernel, within the noise that models are trained on."""

import numpy as np
from scipy import ndimage

from mrsynth.calibration.morphology import local_mean

SAMPLED_SLICES = 6
MAX_BLUR_PIXELS = 2.5


def noise_of(slices: np.ndarray, inside: np.ndarray) -> float:
    """The spread of pixel noise in `inside`, from the median deviation, which edges hardly move."""
    chosen = np.argsort(inside.sum(axis=(1, 2)))[-SAMPLED_SLICES:]
    residual = slices[chosen] - ndimage.uniform_filter(slices[chosen], (1, 3, 3))
    return 1.57 * float(np.median(np.abs(residual[inside[chosen]]))) if inside.any() else 0.0


def denoised(slices: np.ndarray, inside: np.ndarray, limit: float) -> np.ndarray:
    """Blur each slice just enough. Slices whose noise is within `limit` are returned as they are."""
    excess = noise_of(slices, inside) / limit
    if excess <= 1:
        return slices
    # A Gaussian of s pixels divides white noise by 3.5 s. What remains is coarser and looks more like anatomy,
    # so aim well below the limit.
    blur = min(0.5 * (excess**2 - 1) ** 0.5, MAX_BLUR_PIXELS)
    return ndimage.gaussian_filter(slices, (0, blur, blur))


def noise_floor(slices: np.ndarray, inside: np.ndarray) -> float:
    """The spread of pixel noise where `inside` is smoothest. In an MR, the folds of the brain swamp `noise_of`."""
    chosen = np.argsort(inside.sum(axis=(1, 2)))[-SAMPLED_SLICES:]
    power = ndimage.uniform_filter((slices[chosen] - local_mean(slices[chosen])) ** 2, (1, 5, 5))
    return 1.3 * float(np.sqrt(np.percentile(power[inside[chosen]], 10).clip(0))) if inside.any() else 0.0
