"""Roughly where the head is, from a sample of voxels. Good enough to aim a view and choose a window, and quick."""

from dataclasses import dataclass

import numpy as np
import slicer

from MRSynthesisLib.scene.placement import Placement, apply

SAMPLES = 48  # a side
CT_AIR_HU, CT_TISSUE_HU = -500, -300
MR_TISSUE = 0.12  # of the bright level
HEIGHT_MM = 170  # from the vertex to below the skull base, so that a neck and shoulders do not count
STRAY = 0.001  # the share of the voxels at each end that may be noise
INTERIOR = 0.6  # of the head's radii: brain, and no scalp


@dataclass(frozen=True)
class Head:
    points: np.ndarray  # a row for each sampled voxel, in RAS mm
    values: np.ndarray
    steps: np.ndarray  # from one sample to the next, as columns

    @classmethod
    def of(cls, node: slicer.vtkMRMLVolumeNode) -> "Head":
        """A volume in which nothing stands out counts whole."""
        sample = Placement.of(node).thinned(SAMPLES)
        voxels = np.nan_to_num(sample.voxels)
        is_ct = voxels.min() < CT_AIR_HU
        inside = voxels > (CT_TISSUE_HU if is_ct else MR_TISSUE * np.quantile(voxels, 0.995))
        if not inside.any():
            inside[:] = True
        matrix = sample.nearest_affine()[0]
        points = apply(matrix, np.argwhere(inside)[:, ::-1])
        upper = points[:, 2] >= np.quantile(points[:, 2], 1 - STRAY) - HEIGHT_MM
        return cls(points[upper], voxels[inside][upper], matrix[:3, :3])

    def box(self, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its middle and its size in mm, along the three columns of `axes`."""
        low, high = np.quantile(self.points @ axes, [STRAY, 1 - STRAY], axis=0)
        return (low + high) / 2, high - low + np.abs(axes.T @ self.steps).max(axis=1)

    def interior(self) -> np.ndarray:
        """The values in its middle."""
        middle, size = self.box(np.eye(3))
        radius = np.linalg.norm((self.points - middle) / (size / 2), axis=1)
        return self.values[radius <= max(INTERIOR, radius.min())]
