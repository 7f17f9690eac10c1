"""Tissue maps from a real head's MR scans, made once when the slice cache is prepared."""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from mrsynth.calibration.morphology import IN_PLANE, erode, main_parts, opened, solid, spread
from mrsynth.training.simulation.levels import LEVELS, level

FARTHEST_PIXELS = 99.0


def tissue_maps(scans: Mapping[str, np.ndarray], head: np.ndarray, spacing: tuple[float, ...]) -> dict[str, np.ndarray]:
    """`scans` has "t1", "t2" and perhaps "flair" as (slice, row, column), in medians of the head's interior. `head` is
    their mask, and `spacing` is in mm.

    inside: mm within the dura, negative outside it. depth: mm below the skin. fluid and grey: shares of the
    intracranial voxel. signal: outside the dura, 0 for bone and air and about 1 for muscle.
    clean_t2, clean_flair: the scan without its shading and noise floor, which no CT could predict.
    """
    t1, t2, pixel_mm = scans["t1"], scans["t2"], spacing[1]

    def smooth(values: np.ndarray, name: str) -> np.ndarray:
        return ndimage.gaussian_filter(values, level(name) / pixel_mm, axes=(1, 2))

    cavity = _cranial_cavity(smooth(t1, "maps.smoothing"), smooth(t2, "maps.smoothing"), head, pixel_mm)
    brain = erode(cavity, 2) & _within(t2, "maps.brain_t2")
    flat = {contrast: _without_shading(scan, brain, spacing) for contrast, scan in scans.items()}
    least_fluid, fluid = level("maps.least_fluid"), np.percentile(flat["t2"][cavity], level("maps.fluid_percentile"))
    darker, brighter = ((image - 1) / image[brain].std() for image in (2 - flat["t1"], flat["t2"]))
    grey = 0.5 + level("maps.grey_from_t1") * darker + level("maps.grey_from_t2") * brighter
    signal = smooth(np.maximum(t1, level("maps.signal_from_t2") * t2), "maps.smoothing")
    deep = erode(head, round(level("maps.scalp") / pixel_mm))
    floor = np.percentile(signal[deep], 1)
    return {
        "inside": smooth(depth_in_slices(cavity) - depth_in_slices(~cavity), "maps.depth_smoothing") * pixel_mm,
        "depth": smooth(depth_in_slices(head), "maps.depth_smoothing") * pixel_mm,
        "fluid": ((flat["t2"] - least_fluid) / (fluid - least_fluid)).clip(0, level("maps.most_fluid")),
        "grey": smooth(grey.clip(0, 1), "maps.grey_smoothing"),
        "signal": (signal - floor) / (level("maps.muscle") - floor),
    } | {
        f"clean_{contrast}": _without_floor(flat[contrast] * np.median(scan[brain]), np.percentile(scan[deep], 1))
        for contrast, scan in scans.items()
        if contrast != "t1"
    }


def depth_in_slices(mask: np.ndarray) -> np.ndarray:
    """Pixels from the mask's edge, within each slice."""
    depths = [one * FARTHEST_PIXELS if one.all() else ndimage.distance_transform_edt(one) for one in mask]
    return np.stack(depths, dtype=np.float32).clip(0, FARTHEST_PIXELS)


def _within(values: np.ndarray, name: str) -> np.ndarray:
    low, high = LEVELS[name]
    return (values > low) & (values < high)


def _cranial_cavity(t1: np.ndarray, t2: np.ndarray, head: np.ndarray, pixel_mm: float) -> np.ndarray:
    def pixels(name: str) -> int:
        return max(1, round(level(name) / pixel_mm))

    # Brain and fluid give signal on T2, unlike bone and muscle, and are not bright on T1, unlike fat.
    watery = (t2 > np.maximum(level("cavity.least_t2"), level("cavity.least_ratio") * t1)) & (t1 < level("cavity.fat"))
    watery &= erode(head, pixels("cavity.reach"))
    # Eyes and sinus linings touch the brain between thick slices, but are nearly all fluid. So is the vertex.
    parts, count = ndimage.label(main_parts(opened(watery, pixels("cavity.bridge"))), IN_PLANE)
    numbers = np.arange(count + 1)
    large = np.bincount(parts.ravel()) * pixel_mm**2 > level("cavity.largest_eye")
    solid_share = ndimage.mean(t2 < LEVELS["maps.brain_t2"][1], parts, numbers)
    is_brain = ((solid_share > level("cavity.least_brain")) | large) & (numbers > 0)
    cavity = solid(spread(is_brain[parts], watery, pixels("cavity.reach")), pixels("cavity.gap"))
    # The falx and the venous sinuses are dark on T2, but lie within the skull.
    return cavity | (solid(cavity, pixels("cavity.reach")) & _within(t1, "cavity.sinus_t1"))


def _without_shading(image: np.ndarray, brain: np.ndarray, spacing: tuple[float, ...]) -> np.ndarray:
    box, prior = np.ceil(level("maps.shading_scale") / np.array(spacing)), level("maps.shading_prior")
    total, weight = (ndimage.uniform_filter(values, box) for values in (image * brain, brain * 1.0))
    return image * (weight + prior) / (total + prior * image[brain].mean())


def _without_floor(image: np.ndarray, floor: float) -> np.ndarray:
    """Takes the noise floor from what is dark, and leaves the brain as it is."""
    highest, untouched = LEVELS["maps.noise_floor"]
    floor = min(floor, highest)
    return (image - floor * ((untouched - image) / (untouched - floor)).clip(0, 1)).clip(0)
