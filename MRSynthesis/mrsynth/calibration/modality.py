"""Tell a CT from an MR by its values, whatever was added to them, clipped from them or masked."""

from dataclasses import dataclass

import numpy as np

from mrsynth.calibration import thresholds as limit
from mrsynth.calibration.background import Fills, union
from mrsynth.calibration.levels import tissue_hu
from mrsynth.calibration.morphology import local_mean, reached, within
from mrsynth.core.contrasts import CT, MR, Modality
from mrsynth.core.scales import BRAIN_HU

SAMPLES = 60_000
LEAST_SLICES = 8


@dataclass(frozen=True)
class CTValues:
    """How a CT's values were stored."""

    zero: float  # the stored value of 0 HU
    soft_tissue: float  # its most common value, in HU
    ceiling: float = np.inf  # in HU: the top of the window, if bone was clipped


def recognise_ct(
    voxels: np.ndarray, fills: Fills, expected: Modality | None, declared: bool = False
) -> CTValues | None:
    """None for an MR, and for a CT whose values have lost all relation to HU.

    Args:
        voxels: A coarse axial view.
        fills: Its constant regions.
        expected: Settles what the values leave open.
        declared: The scan is known to be a CT, so its tissues may read anything.
    """
    step = slice(None, None, 1 + min(voxels.size // SAMPLES, len(voxels) // LEAST_SLICES))
    scanned = ~union(fills, voxels.shape)[step]
    values, calm = voxels[step][scanned], local_mean(voxels[step])[scanned]
    if not values.size:
        return None
    darkest = float(np.percentile(values[::7], 3))
    for air in (CT.air, darkest, *fills):
        is_fill = any(abs(fill - air) < limit.AIR_SPREAD_HU for fill in fills)
        holds_air = is_fill or np.mean(np.abs(values - air) < limit.AIR_SPREAD_HU) > 0.01
        if holds_air and (found := _above_air(values, calm, air)):
            return found
    masked = any(fill <= 0 for fill in fills)  # a CT is masked with water or air; a higher fill is an MR's offset
    if found := _without_air(voxels[step], scanned, masked, expected):
        return found
    # Fat, contrast agent, noise or a cone beam can flatten the peak.
    body = calm[calm > limit.HIGHEST_AIR_HU]
    if expected is not CT or not body.size or min([darkest, *fills]) > limit.HIGHEST_AIR_HU:
        return None
    is_ct = declared or within(body, limit.BODY_HU).mean() > limit.LEAST_SOFT_IN_BODY
    return CTValues(0.0, tissue_hu(body), _ceiling(values)) if is_ct else None


def _above_air(values: np.ndarray, calm: np.ndarray, air: float) -> CTValues | None:
    """A CT has a sharp peak 1000 above its `air`, and only blurred edges in between. An MR has no such gap."""
    body = np.count_nonzero(values > air + 750)
    peak, count = _peak(calm, *np.add(air, limit.TISSUE_ABOVE_AIR_HU))
    gap = np.count_nonzero(within(values, (air + 300, peak - limit.BELOW_FAT_HU)))
    if not body or count <= limit.LEAST_PEAK_IN_BODY * body or count < limit.LEAST_PEAK_OVER_GAP * gap:
        return None
    bone, (least_bone, most_bone) = np.count_nonzero(values > peak + 300) / body, limit.BONE_IN_BODY
    over_gap, fills_body = count > limit.PLAIN_PEAK_OVER_GAP * gap, count > limit.PLAIN_PEAK_IN_BODY * body
    # After contrast agent, the peak may be that of enhanced tissue.
    is_enhanced = air == CT.air and bone > 0.1 and count > limit.ENHANCED_PEAK_OVER_GAP * gap
    in_hu = abs(peak - BRAIN_HU) < 2 * limit.MISCALIBRATION_HU or is_enhanced
    has_bone = least_bone < bone and (bone < most_bone or (in_hu and over_gap))
    if in_hu and has_bone:
        plain = fills_body or over_gap
    else:
        # Above soft tissue, a CT has another gap, where an MR has its brighter tissues.
        upper_gap = np.count_nonzero(within(values - peak, limit.UPPER_GAP_HU))
        is_large = fills_body if has_bone else count > limit.PEAK_IN_BONELESS_BODY * body
        plain = over_gap and is_large and count > limit.PLAIN_PEAK_OVER_UPPER_GAP * upper_gap
    if not plain:
        return None
    if in_hu:
        return CTValues(0.0, peak, _ceiling(values))
    # The peak may be that of fluid, so the air has a say: it can be clipped or padded lower, but reads no higher.
    usual = [zero for zero in limit.USUAL_OFFSETS if 0 < peak - zero < BRAIN_HU + limit.MISCALIBRATION_HU]
    misfits = {zero: abs(peak - zero - BRAIN_HU) + 3 * max(0, air - zero - CT.air) for zero in usual}
    zero = min(usual, key=misfits.__getitem__, default=round(peak - BRAIN_HU))
    return CTValues(zero, peak - zero, _ceiling(values) - zero)


def _without_air(voxels: np.ndarray, scanned: np.ndarray, masked: bool, expected: Modality | None) -> CTValues | None:
    """A CT that was clipped to a window, cropped or masked still has brain in the middle of what was `scanned`."""
    values, middle = voxels[scanned], voxels[_middle_of(scanned)]
    peak, count = _peak(middle, *limit.WINDOWED_BRAIN_HU)
    if count <= limit.LEAST_PEAK_IN_MIDDLE * middle.size or not within(peak, limit.WINDOWED_BRAIN_HU):
        return None
    in_peak, ceiling = np.abs(values - peak) <= limit.PEAK_HU, _ceiling(values)
    if np.mean(values >= min(ceiling, 2 * limit.BONE_HU)) > limit.LEAST_WINDOWED_BONE:
        # An MR's air or fluid can read like brain too. But air lies round the head, and fluid fades into tissue.
        is_central = count / middle.size > in_peak.mean() - limit.LESS_PEAK_IN_MIDDLE
        between = within(values, (peak + limit.UPPER_GAP_HU[0], min(ceiling, peak + limit.UPPER_GAP_HU[1])))
        is_plain = np.isfinite(ceiling) or (expected is not MR and between.mean() < in_peak.mean() / 2)
        return CTValues(0.0, peak, ceiling) if is_central and is_plain else None
    # Without its skull, a CT looks like a T1 whose brain happens to read about 30.
    even = in_peak.mean() > limit.LEAST_PEAK_IF_STRIPPED and within(peak, limit.STRIPPED_BRAIN_HU)
    return CTValues(0.0, peak) if masked and even and expected is not MR else None


def _peak(values: np.ndarray, low: float, high: float) -> tuple[float, int]:
    """The centre of the densest band of `values` between `low` and `high`, and how many lie in it."""
    near = values[(values > low - limit.PEAK_HU) & (values < high + limit.PEAK_HU)]
    if not near.size:
        return low, 0
    counts = np.convolve(np.bincount((near - (low - limit.PEAK_HU)).astype(int)), np.ones(2 * limit.PEAK_HU), "full")
    band = near[np.abs(near - (low - 2 * limit.PEAK_HU + 1 + counts.argmax())) <= limit.PEAK_HU]
    return float(np.median(band)), band.size


def _ceiling(values: np.ndarray) -> float:
    top = values.max()
    return float(top) if np.mean(values == top) > limit.LEAST_CLIPPED else np.inf


def _middle_of(scanned: np.ndarray) -> np.ndarray:
    """The middle third of the rows and columns of what was `scanned`."""
    rows, columns = (np.array_split(reached(scanned, axis), 3)[1] for axis in (1, 2))
    middle = np.zeros(scanned.shape[1:], bool)
    middle[np.ix_(rows, columns)] = True
    return scanned & middle
