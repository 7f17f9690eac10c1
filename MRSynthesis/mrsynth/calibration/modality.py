"""Tell a CT from an MR by its values, whatever was added to them, clipped from them or masked."""

from dataclasses import dataclass

import numpy as np

from mrsynth.calibration.background import Fills, union
from mrsynth.calibration.morphology import local_mean
from mrsynth.core.companding import BRAIN_HU
from mrsynth.core.contrasts import CT, MR, Modality

PEAK_HU = 20  # soft tissue lies this close to its most common value
BELOW_FAT_HU = 200  # under soft tissue
SOFT_TISSUE_HU = (0.0, 75.0)  # where that value may lie in a CT that is in HU
USUAL_OFFSETS = (1024.0, 1000.0)
MISCALIBRATION_HU = 25.0
SAMPLES = 60_000
LEAST_SLICES = 8


@dataclass(frozen=True)
class CTValues:
    """How a CT's values were stored."""

    zero: float  # the stored value of 0 HU
    soft_tissue: float  # its most common value, in HU
    ceiling: float = np.inf  # in HU: the top of the window, if bone was clipped


def recognise_ct(voxels: np.ndarray, fills: Fills, expected: Modality | None) -> CTValues | None:
    """None for an MR. `voxels` is a coarse axial view, `fills` its constant regions, and `expected` settles a tie."""
    step = slice(None, None, 1 + min(voxels.size // SAMPLES, len(voxels) // LEAST_SLICES))
    scanned = ~union(fills, voxels.shape)[step]
    values, calm = voxels[step][scanned], local_mean(voxels[step])[scanned]
    if not values.size:
        return None
    darkest = float(np.percentile(values[::7], 3))
    for air in (-1000.0, darkest, *fills):
        holds_air = any(abs(fill - air) < 60 for fill in fills) or np.mean(np.abs(values - air) < 60) > 0.01
        if holds_air and (found := _above_air(values, calm, air)):
            return found
    return _without_air(values, voxels[step][_middle_of(scanned)], bool(fills), expected)


def _above_air(values: np.ndarray, calm: np.ndarray, air: float) -> CTValues | None:
    """A CT has a sharp peak 1000 above its `air`, and only blurred edges in between. An MR has no such gap."""
    body = np.count_nonzero(values > air + 750)
    peak, count = _peak(calm, air + 930, air + 1160)
    between = np.count_nonzero((values > air + 300) & (values < peak - BELOW_FAT_HU))
    if count <= 0.12 * body or count < 1.2 * between or not body:
        return None
    bone = np.count_nonzero(values > peak + 300) / body
    # After contrast agent, the peak may be that of enhanced tissue.
    is_enhanced = air == CT.air and bone > 0.1 and count > 5 * between
    in_hu = abs(peak - BRAIN_HU) < 2 * MISCALIBRATION_HU or is_enhanced
    has_bone = 0.02 < bone < (1 if in_hu and count > 3 * between else 0.45)
    # An MR of little contrast can match by chance. The less else speaks for a CT, the plainer the peak must be.
    if in_hu and has_bone:
        plain = count > 0.2 * body or count > 2.5 * between
    else:
        # Above soft tissue, a CT has another gap, where an MR has its brighter tissues.
        above = np.count_nonzero((values > peak + 100) & (values < peak + 480))
        plain = count > 3 * between and count > 2.2 * above and count > (0.2 if has_bone else 0.7) * body
    if not plain:
        return None
    if in_hu:
        return CTValues(0.0, peak, _ceiling(values))
    usual = [zero for zero in USUAL_OFFSETS if abs(peak - zero - BRAIN_HU) < MISCALIBRATION_HU]
    zero = min(usual, key=lambda zero: abs(peak - zero - BRAIN_HU), default=round(peak - BRAIN_HU))
    return CTValues(zero, peak - zero, _ceiling(values) - zero)


def _without_air(values: np.ndarray, middle: np.ndarray, masked: bool, expected: Modality | None) -> CTValues | None:
    """A CT that was clipped to a window, cropped or masked still has brain in its `middle`, in HU."""
    peak, count = _peak(middle, *SOFT_TISSUE_HU)
    if count <= 0.3 * middle.size or not 5 < peak < 65:
        return None
    ceiling = _ceiling(values)
    # The air of an MR reads like brain here, but its noise is half its level, and nothing was clipped or is negative.
    if ceiling == np.inf and values.min() >= 0 and np.std(middle[np.abs(middle - peak) <= PEAK_HU]) > 0.35 * peak:
        return None
    if np.mean(values >= min(ceiling, 400)) > 0.05:
        return CTValues(0.0, peak, ceiling)
    # Without its skull, a CT looks like a T1 whose brain happens to read about 30.
    even = np.mean(np.abs(values - peak) < 15) > 0.7
    return CTValues(0.0, peak) if masked and even and 20 < peak < 50 and expected is not MR else None


def _peak(values: np.ndarray, low: float, high: float) -> tuple[float, int]:
    """The centre of the densest band of `values` between `low` and `high`, and how many lie in it."""
    near = values[(values > low - PEAK_HU) & (values < high + PEAK_HU)]
    if not near.size:
        return low, 0
    counts = np.convolve(np.bincount((near - (low - PEAK_HU)).astype(int)), np.ones(2 * PEAK_HU), "full")
    band = near[np.abs(near - (low - 2 * PEAK_HU + 1 + counts.argmax())) <= PEAK_HU]
    return float(np.median(band)), band.size


def _ceiling(values: np.ndarray) -> float:
    top = values.max()
    return float(top) if np.mean(values == top) > 0.005 else np.inf


def _middle_of(scanned: np.ndarray) -> np.ndarray:
    """The middle third of the rows and columns of what was `scanned`."""
    rows, columns = (np.array_split(np.flatnonzero(scanned.any(axis=others)), 3)[1] for others in ((0, 2), (0, 1)))
    middle = np.zeros(scanned.shape[1:], bool)
    middle[np.ix_(rows, columns)] = True
    return scanned & middle
