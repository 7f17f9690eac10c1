"""A voxel as the mean over its cell, and how values run within a thick one. Needs only numpy.

Within a cell, values are a sum of Legendre polynomials of the height, which runs from -1 to 1. All but the first have
a mean of 0. So whatever detail they add, the cell still averages to its own value.
"""

import numpy as np
from numpy.polynomial import legendre

NEGLIGIBLE = 1e-6  # smaller weights would end as denormal numbers, which are slow


def cell_edges(centre: float, count: int, size: float) -> np.ndarray:
    """The `count` + 1 bounds of cells of this `size` that lie round `centre`."""
    return centre + (np.arange(count + 1) - count / 2) * size


def cell_centres(edges: np.ndarray) -> np.ndarray:
    return (edges[:-1] + edges[1:]) / 2


def polynomial_means(known: np.ndarray, wanted: np.ndarray, order: int) -> np.ndarray:
    """(polynomial, wanted cell, known cell): what each polynomial of each known cell adds to a wanted cell's mean.

    `known` and `wanted` are the cells' edges. Only the part of a wanted cell that is known counts.
    """
    wanted = wanted.clip(known[0], known[-1])
    heights = (2 * (wanted[:, None] - known[:-1]) / np.diff(known) - 1).clip(-1, 1)
    integrals = legendre.legval(heights, legendre.legint(np.eye(order + 1))) * np.diff(known) / 2
    return (np.diff(integrals, axis=1) / np.diff(wanted).clip(NEGLIGIBLE)[:, None]).astype(np.float32)


def resampling(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The matrix from the means of equal cells with the edges `known` to those of cells with the edges `wanted`.

    It goes through the quadratic spline that has the known means, so it is smooth and loses nothing.
    """
    count = len(known) - 1
    # The spline's slope is continuous at each edge, and 0 at the two ends. That decides its values at the edges.
    beside = np.eye(count + 1, count) + np.eye(count + 1, count, -1)
    at_edges = np.linalg.solve(beside @ beside.T + np.diag(beside.sum(axis=1)), 3 * beside)
    lower, upper = at_edges[:-1], at_edges[1:]
    level, slope, bend = polynomial_means(known, wanted, 2)
    weights = level + slope @ (upper - lower) / 2 + bend @ ((upper + lower) / 2 - np.eye(count))
    return np.where(np.abs(weights) < NEGLIGIBLE, 0, weights).astype(np.float32)


def along_slices(weights: np.ndarray, slices: np.ndarray) -> np.ndarray:
    """`weights @ slices` along the first axis."""
    return np.tensordot(weights, slices, 1)
