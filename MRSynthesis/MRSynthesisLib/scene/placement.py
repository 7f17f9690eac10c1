"""Where a volume's voxels lie in the world, parent transforms included. Matrices are 4 x 4, in RAS mm."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import slicer
import vtk
from slicer.i18n import tr as _
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from mrsynth.core.errors import MRSynthError

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # its own inverse
REGULAR_MM = 0.02  # a transform that departs less from an affine one counts as that one
FLAT_MM = 0.05  # a slice that a transform bends less has only been moved


@dataclass(frozen=True)
class Placement:
    voxels: np.ndarray  # K, J, I; a view of VTK's memory
    ijk_to_ras: np.ndarray
    to_world: vtk.vtkGeneralTransform

    @classmethod
    def of(cls, node: slicer.vtkMRMLVolumeNode, then: slicer.vtkMRMLTransformNode | None = None) -> "Placement":
        if not has_image(node):
            raise MRSynthError(_("Choose a volume of the scene that holds one grey image."))
        return cls(slicer.util.arrayFromVolume(node), matrix_of(node), to_world(node, then))

    def thinned(self, most: int) -> "Placement":
        """Every n-th voxel, so that no axis has more than `most`."""
        steps = [-(-length // most) for length in self.voxels.shape]
        voxels = self.voxels[:: steps[0], :: steps[1], :: steps[2]]
        return Placement(voxels, self.ijk_to_ras @ np.diag([*steps[::-1], 1]), self.to_world)

    def world(self, ijk: np.ndarray) -> np.ndarray:
        return transformed(self.to_world, apply(self.ijk_to_ras, ijk))

    def corners(self) -> np.ndarray:
        """The centres of the eight corner voxels."""
        return self.world(self.corner_indices())

    def corner_indices(self) -> np.ndarray:
        return np.array(list(product(*((0, length - 1) for length in self.voxels.shape[::-1]))))

    def parallel_slices(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Where each slice begins, and the steps along its rows and down its columns, both as rows.

        That describes a volume under a non-linear transform which only shifts whole slices. Slicer's DICOM loader puts
        a tilted or uneven series under one. None for any other volume.
        """
        slices, rows, columns = self.voxels.shape
        if min(self.voxels.shape) < 2 or slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(self.to_world):
            return None
        across, down = np.linspace(0, columns - 1, 4), np.linspace(0, rows - 1, 4)
        world = self.world(lattice(across, down, np.arange(slices))).reshape(slices, -1, 3)
        offsets, pixels = world - world[:, :1], lattice(across, down, [0])[:, :2]
        steps = np.linalg.lstsq(pixels, offsets.mean(axis=0))[0]
        slant_mm = abs(steps[0] @ steps[1]) / np.linalg.norm(steps[0]) * rows
        return (world[:, 0], steps) if max(np.abs(offsets - pixels @ steps).max(), slant_mm) < FLAT_MM else None

    def nearest_affine(self) -> tuple[np.ndarray, bool]:
        """The matrix from IJK to the world that fits best, and whether it is exact."""
        linear = vtk.vtkTransform()
        if slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(self.to_world, linear):
            return slicer.util.arrayFromVTKMatrix(linear.GetMatrix()) @ self.ijk_to_ras, True
        columns, rows, slices = (max(length - 1, 1) for length in self.voxels.shape[::-1])
        ijk = lattice(np.linspace(0, columns, 5), np.linspace(0, rows, 5), np.linspace(0, slices, min(slices + 1, 200)))
        world, matrix = self.world(ijk), np.eye(4)
        matrix[:3] = np.linalg.lstsq(np.column_stack([ijk, np.ones(len(ijk))]), world)[0].T
        return matrix, bool(np.abs(apply(matrix, ijk) - world).max() < REGULAR_MM)

    def regular_grid(self, affine: np.ndarray) -> tuple[np.ndarray, int]:
        """The matrix and slice count of a grid with the volume's rows and columns, and even steps from end to end."""
        slices, rows, columns = self.voxels.shape
        centres = self.world(lattice([(columns - 1) / 2], [(rows - 1) / 2], np.arange(slices)))
        heights = apply(np.linalg.inv(affine), centres)[:, 2]
        if slices == 1:
            return affine, 1
        # As fine as the finest step, but at most twice the slices.
        count = round(np.ptp(heights) / max(np.abs(np.diff(heights)).min(), 0.5)) + 1
        along = np.eye(4)
        along[2, 2:] = np.ptp(heights) / max(count - 1, 1), heights.min()
        return affine @ along, count

    def stored_index(self, world: np.ndarray) -> np.ndarray:
        return apply(np.linalg.inv(self.ijk_to_ras), transformed(self.to_world.GetInverse(), world))


def has_image(node: slicer.vtkMRMLVolumeNode | None) -> bool:
    image = node.GetImageData() if node and node.GetScene() else None
    scalars = image.GetPointData().GetScalars() if image else None
    return scalars is not None and scalars.GetNumberOfTuples() > 0 and scalars.GetNumberOfComponents() == 1


def matrix_of(node: slicer.vtkMRMLVolumeNode) -> np.ndarray:
    matrix = vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(matrix)
    return slicer.util.arrayFromVTKMatrix(matrix)


def to_world(
    node: slicer.vtkMRMLTransformableNode, then: slicer.vtkMRMLTransformNode | None
) -> vtk.vtkGeneralTransform:
    """`then` is one more transform to apply, unless the node is under it already."""
    parent, whole = node.GetParentTransformNode(), vtk.vtkGeneralTransform()
    applied = then and parent and (parent is then or parent.IsTransformNodeMyParent(then))
    whole.PostMultiply()
    for transform_node in (parent, None if applied else then):
        slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(transform_node, None, part := vtk.vtkGeneralTransform())
        whole.Concatenate(part)
    return whole


def lattice(i: np.typing.ArrayLike, j: np.typing.ArrayLike, k: np.typing.ArrayLike) -> np.ndarray:
    """All (I, J, K) as rows, with I running fastest."""
    return np.stack(np.meshgrid(k, j, i, indexing="ij")[::-1], axis=-1).reshape(-1, 3)


def apply(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def transformed(transform: vtk.vtkAbstractTransform, points: np.ndarray) -> np.ndarray:
    before, after = vtk.vtkPoints(), vtk.vtkPoints()
    before.SetData(numpy_to_vtk(np.ascontiguousarray(points, float), deep=True))
    after.SetDataTypeToDouble()
    transform.TransformPoints(before, after)
    return vtk_to_numpy(after.GetData())
