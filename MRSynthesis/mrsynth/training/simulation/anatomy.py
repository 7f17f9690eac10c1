"""Tissue maps from a T1 and a T2, made once when the slice cache is prepared."""

import numpy as np
from scipy import ndimage

from mrsynth.preprocessing.morphology import main_parts, opened, shrink, solid, spread

LARGEST_EYE_MM2 = 1200.0


def tissue_maps(t1: np.ndarray, t2: np.ndarray, head: np.ndarray, spacing: tuple[float, ...]) -> dict[str, np.ndarray]:
    """`t1` and `t2` are (slice, row, column), in medians of the head's interior; `spacing` is in mm.

    inside: mm within the dura, negative outside it. depth: mm below the skin. fluid and grey: shares of the
    intracranial voxel. signal: outside the dura, 0 for bone and air and about 1 for muscle.
    clean_t2: the T2 without its scanner's shading and noise floor, which no CT could predict.
    """
    cavity = _cranial_cavity(t1, t2, head, spacing[1])
    brain = shrink(cavity, 2) & (t2 < 1.4) & (t2 > 0.55)
    t1_flat, t2_flat = (_without_shading(image, brain, spacing) for image in (t1, t2))
    fluid_level = np.percentile(t2_flat[cavity], 98.5)
    fluid = ((t2_flat - 1.2) / (fluid_level - 1.2)).clip(0, 1.2)
    darker, brighter = ((image - 1) / image[brain].std() for image in (-t1_flat + 2, t2_flat))
    signal = ndimage.gaussian_filter(np.maximum(t1, 1.1 * t2), (0, 0.7, 0.7))
    floor = np.percentile(signal[shrink(head, 6)], 1)
    t2_floor = min(np.percentile(t2[shrink(head, 6)], 1), 0.4)
    clean = t2_flat * np.median(t2[brain])
    return {
        "inside": ndimage.gaussian_filter(_depth(cavity) - _depth(~cavity), (0, 1.5, 1.5)) * spacing[1],
        "depth": ndimage.gaussian_filter(_depth(head), (0, 2, 2)) * spacing[1],
        "fluid": fluid,
        "grey": ndimage.gaussian_filter((0.5 + 0.3 * darker + 0.2 * brighter).clip(0, 1), (0, 0.6, 0.6)),
        "signal": (signal - floor) / (0.8 - floor),
        "clean_t2": (clean - t2_floor * ((0.9 - clean) / (0.9 - t2_floor)).clip(0, 1)).clip(0),
    }


def _cranial_cavity(t1: np.ndarray, t2: np.ndarray, head: np.ndarray, pixel_mm: float) -> np.ndarray:
    def pixels(mm: float) -> int:
        return max(1, round(mm / pixel_mm))

    t1, t2 = (ndimage.gaussian_filter(image, (0, 0.8, 0.8)) for image in (t1, t2))
    # Brain and fluid give signal on T2, unlike bone and muscle, and are not bright on T1, unlike fat.
    watery = (t2 > 0.62) & (t2 > 0.55 * t1) & (t1 < 1.45) & shrink(head, pixels(7))
    core = main_parts(opened(watery, pixels(6)))
    # Eyes and sinus linings touch the brain between thick slices, but are nearly all fluid. So is the vertex.
    parts, count = ndimage.label(core, np.pad(np.ones((1, 3, 3)), ((1, 1), (0, 0), (0, 0))))
    numbers = np.arange(count + 1)
    large = np.bincount(parts.ravel()) * pixel_mm**2 > LARGEST_EYE_MM2
    is_brain = ((ndimage.mean(t2 < 1.4, parts, numbers) > 0.35) | large) & (numbers > 0)
    cavity = solid(spread(is_brain[parts], watery, pixels(7)), pixels(2.5))
    # The falx and the venous sinuses are dark on T2, but lie within the skull.
    return cavity | (solid(cavity, pixels(7)) & (t1 > 0.5) & (t1 < 1.3))


def _without_shading(image: np.ndarray, brain: np.ndarray, spacing: tuple[float, ...]) -> np.ndarray:
    sigma = 20 / np.array(spacing)
    total, weight = (ndimage.uniform_filter(values, np.ceil(3 * sigma)) for values in (image * brain, brain * 1.0))
    return image * (weight + 0.02) / (total + 0.02 * image[brain].mean())


def _depth(mask: np.ndarray) -> np.ndarray:
    """Pixels from the mask's edge, within each slice."""
    return np.stack([ndimage.distance_transform_edt(one) if not one.all() else one * 99.0 for one in mask]).clip(0, 99)
