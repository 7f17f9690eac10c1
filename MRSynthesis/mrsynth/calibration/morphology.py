"""Morphology within each slice of a (slice, row, column) array. Radii are in pixels."""

import numpy as np
from scipy import ndimage

IN_PLANE = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))


def within(values: np.ndarray | float, bounds: tuple[float, float]) -> np.ndarray:
    """Where the `values` lie between the two `bounds`."""
    return np.asarray((values > bounds[0]) & (values < bounds[1]))


def reached(mask: np.ndarray, axis: int) -> np.ndarray:
    """The indices along an `axis` at which the `mask` holds anything."""
    return np.flatnonzero(mask.any(axis=tuple(other for other in range(3) if other != axis)))


def dilate(mask: np.ndarray, radius: int) -> np.ndarray:
    """Dilate by an octagon. Shifted copies are several times faster here than scipy's general dilation."""
    if radius > 1 and len(mask) > 2:
        return _unpacked(_dilated(_packed(mask), radius), len(mask))
    return _dilated(mask, radius)


def erode(mask: np.ndarray, radius: int) -> np.ndarray:
    """Erode; the image's edge does not count as background."""
    return ~dilate(~mask, radius)


def opened(mask: np.ndarray, radius: int) -> np.ndarray:
    return dilate(erode(mask, radius), radius)


def spread(seeds: np.ndarray, inside: np.ndarray, steps: int) -> np.ndarray:
    """Grow `seeds` along paths that stay `inside`."""
    grown, allowed = _packed(seeds), _packed(inside)
    for _ in range(steps):
        grown = _dilated(grown, 1) & allowed
    return _unpacked(grown, len(seeds))


def solid(mask: np.ndarray, radius: int) -> np.ndarray:
    """Close gaps of up to twice `radius`, and fill what that encloses."""
    edge = radius + 1
    grown = dilate(np.pad(mask, ((0, 0), (edge, edge), (edge, edge))), radius)
    background, _ = ndimage.label(~grown, IN_PLANE)
    return erode(background != background[:, :1, :1], radius)[:, edge:-edge, edge:-edge]


def main_parts(mask: np.ndarray, least_share: float = 1.0) -> np.ndarray:
    """The 3D connected parts that have at least `least_share` of the largest one's size."""
    mask = np.asarray(mask, bool)
    labels, count = ndimage.label(mask)
    if count < 2:
        return mask
    found = labels[mask]
    sizes = np.bincount(found)
    kept = np.zeros(mask.shape, bool)
    kept[mask] = (sizes >= least_share * sizes.max())[found]
    return kept


def local_mean(voxels: np.ndarray) -> np.ndarray:
    """The mean of each 3 by 3 square, which has a third of the noise. Shifted copies are faster than scipy's filter."""
    padded = np.pad(voxels, ((0, 0), (1, 1), (1, 1)), "edge")
    rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return (rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:]) / 9


def erode_from_edges(mask: np.ndarray, radius: int) -> np.ndarray:
    """Erode; the image's edge counts as background."""
    return erode(np.pad(mask, ((0, 0), (1, 1), (1, 1))), radius)[:, 1:-1, 1:-1]


def _dilated(mask: np.ndarray, radius: int) -> np.ndarray:
    for step in range(radius):
        before, mask = mask, mask.copy()
        mask[:, 1:] |= before[:, :-1]
        mask[:, :-1] |= before[:, 1:]
        if step % 2:
            before = mask.copy()
        mask[:, :, 1:] |= before[:, :, :-1]
        mask[:, :, :-1] |= before[:, :, 1:]
    return mask


def _packed(mask: np.ndarray) -> np.ndarray:
    """Eight slices to a byte, so that each step of a dilation moves an eighth of the memory."""
    packed = np.zeros((-(-len(mask) // 8), *mask.shape[1:]), np.uint8)
    for bit in range(8):
        slices = mask[bit::8]
        packed[: len(slices)] |= slices * np.uint8(1 << bit)
    return packed


def _unpacked(packed: np.ndarray, count: int) -> np.ndarray:
    mask = np.empty((count, *packed.shape[1:]), bool)
    for bit in range(8):
        slices = mask[bit::8]
        np.not_equal(packed[: len(slices)] & np.uint8(1 << bit), 0, out=slices)
    return mask
