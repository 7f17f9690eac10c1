"""Cupping: the broad glow that the skull leaves in a CT's brain, by beam hardening and scatter.

It can reach the density of blood. A network sees too little of the skull to tell the two apart, so it is measured here,
over the whole brain. What is taken out is as smooth as the blurred skull, and so cannot take a collection with it.
"""

import numpy as np

from mrsynth.calibration import Calibration
from mrsynth.calibration.morphology import dilate, erode
from mrsynth.core.scales import BRAIN_HU

REACH_MM = 10.0  # of the glow, as a Gaussian's width; 9 to 12 fit five scanners best
GLOWING_HU = (100.0, 1600.0)  # where a voxel starts to glow, and where it does so fully
MARGIN_MM = 5.0  # nearer to bone, its blur outweighs the glow
TISSUE_HU = (18.0, 70.0)  # with brain at BRAIN_HU: neither fluid nor a fresh clot
OUTLIER_HU = 12.0  # this far from the fit, a voxel is a finding and does not count
CORTEX_HU = 28.0  # for each unit of blurred skull: the slope that is no glow, since cortex is denser than white matter
LEAST_SPREADS = (0.005, 0.02)  # of the fit's two terms. With less, as over a few slices, a slope shrinks towards 0
SAMPLES = (200, 40_000)  # the least that a fit needs, and the most that it takes
ROUNDS = 6


def cupping_hu(scan: Calibration) -> np.ndarray:
    """What a CT's brain reads too high, in HU on the grid of its head's mask. Its median in the brain is 0."""
    hu, cranium, head = scan.standard_voxels, scan.cranium, scan.head
    if cranium is None or scan.stripped:
        return np.zeros_like(hu)
    margin = max(1, round(MARGIN_MM / head.pixel_mm))
    calm = head.smoothed_voxels - np.float32(scan.level - BRAIN_HU)
    tissue = erode(cranium & (hu < GLOWING_HU[0]), margin) & (calm > TISSUE_HU[0]) & (calm < TISSUE_HU[1])
    samples = np.flatnonzero(tissue)
    if len(samples) < SAMPLES[0]:
        return np.zeros_like(hu)
    samples = samples[:: -(-len(samples) // SAMPLES[1])]
    bone = ((hu - GLOWING_HU[0]) / (GLOWING_HU[1] - GLOWING_HU[0])).clip(0, 1) * head.mask
    near = _blur(hu.shape[1], head.spacing[1]) @ bone @ _blur(hu.shape[2], head.spacing[2])
    # Towards the vertex, rays pass ever more bone. Scanners correct that too little or too much.
    apex = np.broadcast_to(_narrowing(cranium)[:, None, None], near.shape)
    glow, drift = _robust_slopes(np.stack([near.flat[samples], apex.flat[samples]], axis=1), calm.flat[samples])
    # A rim that is darker than the middle is fluid, and must stay.
    excess = max(glow - CORTEX_HU, 0) * near + drift * apex
    return (excess - np.median(excess.flat[samples])) * dilate(cranium, margin)


def _narrowing(cranium: np.ndarray) -> np.ndarray:
    """For each slice: 0 up to the widest of the `cranium`, and from there rising to 1 as it closes."""
    widths = np.sqrt(np.maximum.accumulate(cranium.sum(axis=(1, 2))[::-1])[::-1], dtype=np.float32)
    return 1 - widths / widths[0]


def _blur(size: int, spacing_mm: float) -> np.ndarray:
    """The matrix of a Gaussian of REACH_MM, with air beyond the ends. The cap keeps denormal numbers out."""
    step = spacing_mm / REACH_MM
    line = np.arange(size, dtype=np.float32) * step
    return np.exp(-0.5 * np.square(line[:, None] - line).clip(max=50)) * float(step / np.sqrt(2 * np.pi))


def _robust_slopes(terms: np.ndarray, values: np.ndarray) -> list[float]:
    """The slopes of `values` against the (sample, term) `terms`, by Tukey's biweight."""
    weights = np.ones_like(values)
    for _ in range(ROUNDS):
        x, y = (one - np.average(one, axis=0, weights=weights) for one in (terms, values))
        weighted = x.T * weights / weights.sum()
        slopes = np.linalg.solve(weighted @ x + np.diag(np.square(LEAST_SPREADS)), weighted @ y)
        weights = np.square((1 - np.square((y - x @ slopes) / OUTLIER_HU)).clip(1e-3))
    return slopes.tolist()
