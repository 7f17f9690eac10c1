"""The level of normal brain in a coarse scan, however much of the cranium is fluid, infarct or blood."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from mrsynth.calibration import thresholds as limit
from mrsynth.calibration.background import Fills
from mrsynth.calibration.head import Head
from mrsynth.calibration.morphology import erode, within
from mrsynth.core.scales import BRAIN_HU

SAMPLES, PATCH_SAMPLES = 50_000, 10_000
BINS_HU = np.arange(-400.0, 250.0)  # wide enough for the brain of a cone-beam CT


@dataclass(frozen=True)
class Levels:
    head: Head  # with the stored values
    zero: float  # the stored value of 0 HU, or of no MR signal
    level: float  # above that zero
    false_air: Fills  # stored values that stand for air, and where they do
    cranium: np.ndarray | None = None  # of a CT
    zero_is_guessed: bool = False


def thinned(values: np.ndarray) -> np.ndarray:
    """An even sample of the flat `values`, large enough for any percentile."""
    return values[:: 1 + 2 * (values.size // (2 * SAMPLES))]  # an odd step does not fall in with the rows


def brain_hu(hu: np.ndarray, brain: np.ndarray, pixel_mm: float) -> float:
    """The centre of the peak that normal grey and white matter make together, among the `hu` in the mask `brain`.

    An infarct is too near that peak to be told by its values, so each sector is measured alone, and odd ones left out.
    """
    where = thinned(np.flatnonzero(brain))
    values, sectors = hu.ravel()[where], _sectors(where, brain.shape)
    deep = erode(brain, round(limit.GLOW_MM / pixel_mm)).ravel()[where]
    peak, own = _brain_peak(_histograms(values)[0], limit.LEAST_PEAK_OF_BRAIN)
    levels, sizes = _mean_shift(own * _histograms(values, sectors), peak)
    deep_levels, _ = _mean_shift(own * _histograms(values[deep], sectors[deep]), peak)
    normal = np.quantile(deep_levels, limit.NORMAL_SECTOR_QUANTILE, method="nearest")
    weights = (sizes + 1e-9) * np.interp(np.abs(deep_levels - normal), limit.NORMAL_SECTOR_HU, (1, 0))
    return float(np.average(levels, weights=weights))


def _sectors(where: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """In which wedge round their common centre each voxel lies, given its flat index in a grid of this `shape`."""
    _, rows, columns = np.unravel_index(where, shape)
    angles = np.arctan2(rows - rows.mean(), columns - columns.mean(), dtype=np.float32)
    return np.floor(angles * limit.SECTORS / (2 * np.pi)).astype(int) % limit.SECTORS


def tissue_hu(hu: np.ndarray) -> float:
    """Where that peak of the values `hu` lies which is most like brain's."""
    return _brain_peak(_histograms(hu)[0], limit.LEAST_PEAK_OF_BODY)[0]


def _histograms(hu: np.ndarray, sectors: np.ndarray | int = 0) -> np.ndarray:
    """The counts of the values `hu` in `BINS_HU`, in one row for each sector. Two bins share a value between them."""
    bins, rest = np.divmod(hu - BINS_HU[0], 1)
    counted, size = (bins >= 0) & (bins < len(BINS_HU) - 1), limit.SECTORS * len(BINS_HU)
    cells, rest = (bins + len(BINS_HU) * sectors)[counted].astype(int), rest[counted]
    return (np.bincount(cells, 1 - rest, size) + np.bincount(cells + 1, rest, size)).reshape(limit.SECTORS, -1)


def _brain_peak(counts: np.ndarray, least: float) -> tuple[float, np.ndarray]:
    """The peak of a histogram that is most like brain's, and the share of each bin that belongs to no other peak.

    A peak counts if it has the `least` share of the highest one's height.
    """
    if not counts.any():
        return BRAIN_HU, np.zeros(len(counts))
    density = ndimage.gaussian_filter1d(counts.astype(float), limit.PEAK_BLUR_HU)
    peaks = np.flatnonzero(density >= ndimage.maximum_filter1d(density, 3).clip(least * density.max()))
    spreads = (BINS_HU[peaks] - BINS_HU[peaks].clip(*limit.LIKELY_BRAIN_HU)) / limit.LIKELY_BRAIN_SPREAD_HU
    peak = peaks[np.argmax(np.log(density[peaks]) - spreads**2 / 2)]
    # The others are cut to below the valley before them, or a mean shift would slide over to a larger one.
    alone = np.r_[np.minimum.accumulate(density[peak::-1])[:0:-1], np.minimum.accumulate(density[peak:])]
    return float(BINS_HU[peak]), (alone / density.clip(1e-9)) ** limit.OTHER_PEAK_POWER


def _mean_shift(counts: np.ndarray, start: float) -> tuple[np.ndarray, np.ndarray]:
    """For each row of `counts`, the centre of the band of values that is reached from `start`, and its weight."""
    near = np.abs(BINS_HU - start) < 2 * limit.BRAIN_BAND_HU
    values, counts, levels = BINS_HU[near], counts[:, near], np.full(len(counts), start)
    for _ in range(8):
        offsets = values - levels[:, None]
        weights = counts * (1 - (offsets / limit.BRAIN_BAND_HU) ** 2).clip(0) ** 2
        levels += (weights * offsets).sum(axis=1) / weights.sum(axis=1).clip(1e-9)
    return levels, weights.sum(axis=1)


def mr_unit(head: Head, interior: np.ndarray, usual: float, zero: float, bright_fluid: bool | None) -> float:
    """The `usual` unit of an MR, unless so much of the `interior` of its `head` is fluid or lesion that it has moved.

    The unit counts from `zero`. `bright_fluid` says which way disease moves this contrast, if that is known.
    """
    step = slice(None, None, max(1, round(limit.MANTLE_MM / head.spacing[0])))
    voxels, interior = head.voxels[step] - np.float32(zero), interior[step]
    depths = head.depths[step, None, None]
    outer = erode(interior, 1) & (depths > limit.VERTEX_MM)
    mantle = outer & ~erode(outer, round(limit.MANTLE_MM / head.pixel_mm))
    if head.is_short or not mantle.any():  # a few slices may hold more of the skull base than of brain
        return usual
    # However wide the ventricles are, the mantle is brain, and most of its patches are normal.
    quantile, over_unit = limit.NORMAL_PATCH[bright_fluid]
    patches = _patch_medians(voxels, mantle, (head.spacing[0] * step.step, *head.spacing[1:]))
    normal = float(np.quantile(patches, quantile, method="nearest"))
    if normal <= 0:
        return usual
    normal = float(np.median(patches[within(patches / normal, limit.NORMAL_TISSUE)]))
    where = np.flatnonzero(interior)[:: 1 + np.count_nonzero(interior) // PATCH_SAMPLES]
    values, sectors = voxels.ravel()[where], _sectors(where, interior.shape)
    for _ in range(4):
        near = within(values / normal, limit.NORMAL_TISSUE)
        if not near.any():
            return usual
        normal = float(np.quantile(_group_medians(values[near], sectors[near]), quantile))
    unit = normal / over_unit
    if not within(usual / unit, limit.NORMAL_TISSUE):
        core = voxels[erode(interior, round(limit.CORE_MM / head.pixel_mm)) & (depths < limit.SKULL_BASE_MM)] / unit
        shares_mantle = np.count_nonzero(within(core, limit.NORMAL_TISSUE)) > limit.LEAST_NORMAL_CORE * core.size
        if not shares_mantle and not _is_fluid(core, is_brighter=usual > unit):
            return usual  # the mantle was a thick skull, and what it holds is brain
    return float(np.interp(abs(np.log(usual / unit)), limit.UNIT_TOLERANCE, (usual, unit)))


def _is_fluid(core: np.ndarray, is_brighter: bool) -> bool:
    """Whether what differs from the mantle in its `core` is the extreme of the scan. Brain has fluid beyond it."""
    odd = core[core > limit.NORMAL_TISSUE[1]] if is_brighter else core[core < limit.NORMAL_TISSUE[0]]
    if not odd.size:
        return False
    level = np.median(odd)
    beyond = odd > level * limit.NORMAL_TISSUE[1] if is_brighter else odd < level - limit.BELOW_DARK_FLUID
    return bool(beyond.mean() < limit.MOST_BEYOND_FLUID)


def _patch_medians(voxels: np.ndarray, mask: np.ndarray, spacing: tuple[float, ...]) -> np.ndarray:
    """For a sample of the `voxels` in the `mask`, the median of the patch that each lies in."""
    where = np.flatnonzero(mask)[:: 1 + np.count_nonzero(mask) // PATCH_SAMPLES]
    cells = (np.array(np.unravel_index(where, mask.shape)).T * spacing // limit.PATCH_MM).astype(int)
    return _group_medians(voxels.ravel()[where], np.ravel_multi_index(tuple(cells.T), cells.max(axis=0) + 1))


def _group_medians(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each of the `values`, the median of those that have the same number in `groups`."""
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return values[np.lexsort((values, group))][sizes.cumsum() - (sizes + 1) // 2][group]
