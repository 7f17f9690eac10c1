"""The phantom as users bring their scans. Each function takes and gives voxels: superior, posterior, left."""

from functools import cache

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from mrsynth.testing.phantom import NOISE, TISSUES, head_phantom

SHAPE, SPACING = (16, 96, 84), (10.0, 2.4, 2.4)


_phantom = cache(head_phantom)


def drawn(contrast):
    return _phantom(contrast, SHAPE, SPACING).astype(np.float32)


def image_of(voxels, spacing=SPACING):
    image = sitk.GetImageFromArray(np.ascontiguousarray(voxels, np.float32))
    image.SetSpacing(spacing[::-1])
    return image


def head_of():
    return drawn("ct") > -500


def brain_of():
    """All that lies inside the skull."""
    hu = drawn("ct")
    parts, _ = ndimage.label((hu > -100) & (hu < 100), np.pad(np.ones((1, 3, 3)), ((1, 1), (0, 0), (0, 0))))
    middles = parts[:, SHAPE[1] // 2, SHAPE[2] // 2]
    return np.isin(parts, middles[middles > 0]) & (drawn("t1") < 750)


def corners():
    _, rows, columns = np.indices(SHAPE)
    return np.abs(rows - SHAPE[1] / 2) + np.abs(columns - SHAPE[2] / 2) > 66


def with_trunk(voxels, contrast, *, neck=6, trunk=12, arms=False, muscle_hu=50):
    """So many slices of `neck` and `trunk` below, and room beside. Returns it, and where the first voxels lie in it."""
    side, above = 50, 6 * arms
    air, bone = TISSUES["air"][contrast], TISSUES["bone"][contrast]
    muscle = muscle_hu if contrast == "ct" else 0.7 * TISSUES["grey"][contrast]
    body = np.pad(voxels, ((neck + trunk, above), (0, 0), (side, side)), constant_values=air)
    y, x = (np.indices(body.shape[1:]) - np.array(body.shape[1:])[:, None, None] / 2) * SPACING[1]
    added = np.full(body.shape, np.nan, np.float32)
    added[:trunk, np.hypot(y / 100, x / 205) < 1] = added[: neck + trunk, np.hypot(y, x) < 55] = muscle
    added[: neck + trunk, np.hypot(y - 15, x) < 14] = bone
    if arms:
        added[:, np.hypot(y, np.abs(x) - 140) < 42] = muscle
        added[:, np.hypot(y, np.abs(x) - 140) < 11] = bone
    added += NOISE[contrast] * np.random.default_rng(0).standard_normal(body.shape)
    return np.where(np.isnan(added), body, added), np.s_[neck + trunk : neck + trunk + len(voxels), :, side:-side]


def as_mp2rage(t1):
    """With the mid-grey noise that a ratio of two images has wherever there is no signal."""
    noise = 2048 + 1000 * np.random.default_rng(0).standard_normal(t1.shape)
    return np.where(t1 < 130, noise, 4 * t1).clip(0, 4095)


def standardised(voxels, mask):
    return np.where(mask, (voxels - voxels[mask].mean()) / voxels[mask].std(), 0)


def with_face(hu):
    """With sinuses at the front of the skull base, which the phantom lacks."""
    hu = hu.copy()
    hu[2:7, 20:46, 28:56] = -1000
    return hu
