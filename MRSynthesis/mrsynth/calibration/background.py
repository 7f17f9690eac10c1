"""What stands in for air around a head: fill values, and the noise of a ratio image such as MP2RAGE.

Arrays run superior, posterior, left.
"""

import numpy as np
from scipy import ndimage

from mrsynth.calibration import thresholds as limit
from mrsynth.calibration.morphology import dilate, erode, erode_from_edges, main_parts, opened, spread

MAX_FILLS = 3
SPARSE = 8  # a first look at a slice takes one of so many rows and columns

Fills = dict[float, np.ndarray]  # each stored value with the region that it fills


def find_fills(voxels: np.ndarray) -> Fills:
    """Each constant that padding, masking, clipping or resampling left in the `voxels`, with its region."""
    corners, *beside = (
        voxels[:, [down, down, -1 - down, -1 - down], [along, -1 - along, along, -1 - along]]
        for down in (0, min(1, voxels.shape[1] - 1))
        for along in (0, min(1, voxels.shape[2] - 1))
    )
    # A lone corner voxel may share its value with saturated tissue by chance.
    corners, counts = np.unique(corners[np.all(corners == np.array(beside), axis=0)], return_counts=True)
    fills = {}
    # A removed face need not reach a corner, but is filled with zero.
    for value in dict.fromkeys([*corners[np.argsort(-counts)][:MAX_FILLS].tolist(), 0.0]):
        equal = voxels == value
        if equal.mean() > limit.LEAST_FILL and (core := erode(equal, 2)).mean() > limit.LEAST_FILL:
            fills[value] = spread(core, equal, 6)
    return fills


def union(fills: Fills, shape: tuple[int, ...]) -> np.ndarray:
    """Where any of the `fills` lies, on a grid of this `shape`."""
    return np.logical_or.reduce([np.zeros(shape, bool), *fills.values()])


def has_noisy_air(voxels: np.ndarray, fills: Fills) -> bool:
    """Whether the air in the coarse `voxels` of an MR is noise as bright as tissue. The `fills` are left out."""
    step = slice(len(voxels) // 16, None, 1 + len(voxels) // 8)
    scanned, voxels = ~union(fills, voxels.shape)[step], voxels[step]
    rim = scanned & ~erode_from_edges(scanned, 3)
    if not rim.any() or min(voxels.shape[1:]) < 8:
        return False
    low, high = np.percentile(voxels[scanned][::7], [1, 99])
    if np.median(voxels[rim]) < low + 0.25 * (high - low):
        return False
    # The rim of a head that was cut out is rough too, but its values follow from their neighbours'.
    pairs = rim[:, 1:] & rim[:, :-1]
    step_size = np.abs(np.diff(voxels, axis=1))[pairs].mean() if pairs.any() else 0
    return bool(step_size > max(voxels[rim].std(), limit.NOISY_AIR * (high - low)))


def noisy_air(voxels: np.ndarray) -> np.ndarray:
    """Where the full-sized `voxels` of such an MR hold only noise: in the air, the sinuses and the bone."""
    rough = _roughness(voxels.astype(np.float32))
    sample = rough[:, ::3, ::3]
    # Air fills over a quarter of such an image.
    noisy = opened(rough > 0.6 * np.percentile(sample[sample > 0], 80), 1)
    # By chance, specks of the air are smooth.
    return noisy | ~dilate(main_parts(erode_from_edges(~noisy, 3), 0.01), 12)


def _roughness(voxels: np.ndarray) -> np.ndarray:
    """The local mean step between neighbours, along rows or columns, whichever is less: an edge has a smooth side."""
    steps = (np.abs(np.diff(voxels, axis=axis, prepend=voxels.take([1], axis))) for axis in (1, 2))
    down, along = (ndimage.uniform_filter(step, (1, 5, 5)) for step in steps)
    return np.minimum(down, along)


def empty_slices(voxels: np.ndarray, air: float) -> list[range]:
    """The runs of slices in the middle of a head that hold one value only, or nothing brighter than `air`."""

    def is_empty(planes: np.ndarray) -> np.ndarray:
        return planes.max(axis=(1, 2)) <= np.maximum(planes.min(axis=(1, 2)), air)

    sparse = np.array(voxels[:, ::SPARSE, ::SPARSE])
    runs = [run for (run,) in ndimage.find_objects(ndimage.label(is_empty(sparse))[0])]
    inner = [run for run in runs if run.start > 0 and run.stop < len(voxels) and is_empty(voxels[run]).all()]
    if not inner:
        return []
    spreads = sparse.std(axis=(1, 2))
    shows_head = spreads > limit.LEAST_BESIDE_EMPTY * spreads.max()
    return [range(run.start, run.stop) for run in inner if shows_head[run.start - 1] and shows_head[run.stop]]


def bridged(voxels: np.ndarray, runs: list[range]) -> np.ndarray:
    """A float32 copy of the `voxels` in which these `runs` of slices are interpolated from their neighbours."""
    voxels = voxels.astype(np.float32)
    for run in runs:
        voxels[run] = np.linspace(voxels[run.start - 1], voxels[run.stop], len(run) + 2)[1:-1]
    return voxels
