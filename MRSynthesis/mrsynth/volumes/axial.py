"""Any volume as a stack of axial slices, and the way back to its own grid."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

# Within these angles the stored planes serve as they are, so thick slices are never interpolated.
MAX_TILT_DEGREES = 32.0  # gantries tilt by up to 30
MAX_TURN_DEGREES = 20.0  # about the slice normal


@dataclass(frozen=True)
class AxialView:
    """`voxels` runs superior, posterior, left. It is a read-only view of `stored`, not a copy."""

    voxels: np.ndarray
    spacing: tuple[float, float, float]  # mm, in the order of `voxels`; the first is between planes
    original: sitk.Image
    stored: sitk.Image  # `original`, or its resampling if it is too oblique
    order: tuple[int, int, int]  # the array axis of `stored` behind each axis of `voxels`
    steps: tuple[slice, ...]  # reverses the axes that are stored backwards

    @classmethod
    def of(cls, image: sitk.Image) -> "AxialView":
        upright = _upright_axes(image)
        stored = image if upright is None else _resample_along(image, upright)
        (across, down, along), axes, normal = _nearest_axes(stored)
        order = (2 - across, 2 - down, 2 - along)
        forward = (axes[:, across] @ normal, axes[1, down], axes[0, along])
        steps = tuple(slice(None, None, 1 if sense > 0 else -1) for sense in forward)
        mm = stored.GetSpacing()
        spacing = (mm[across] * abs(float(forward[0])), mm[down], mm[along])
        return cls(sitk.GetArrayViewFromImage(stored).transpose(order)[steps], spacing, image, stored, order, steps)

    def restore(self, voxels: np.ndarray, air: float = 0.0) -> sitk.Image:
        """Put an array that is laid out like `self.voxels` on the original grid, with `air` where it does not reach."""
        return self._placed(sitk.GetImageFromArray(voxels[self.steps].transpose(np.argsort(self.order))), air)

    def drawn(self, draw: Callable[[np.ndarray], object], air: float = 0.0) -> sitk.Image:
        """Like `restore`, without a copy: `draw` fills the new image's own float32 voxels, which start as 0."""
        image = sitk.Image(self.stored.GetSize(), sitk.sitkFloat32)
        view = sitk.GetArrayViewFromImage(image)  # read-only, though nothing else shares a new image's memory
        voxels = np.ctypeslib.as_array(view.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), view.shape)
        draw(voxels.transpose(self.order)[self.steps])
        return self._placed(image, air)

    def _placed(self, image: sitk.Image, air: float) -> sitk.Image:
        image.CopyInformation(self.stored)
        if self.stored is self.original:
            return image
        interpolator = sitk.sitkLinear if "float" in image.GetPixelIDTypeAsString() else sitk.sitkNearestNeighbor
        return sitk.Resample(image, self.original, sitk.Transform(), interpolator, air)


def _nearest_axes(image: sitk.Image) -> tuple[tuple[int, int, int], np.ndarray, np.ndarray]:
    """The index axes nearest to superior, posterior and left; the direction matrix; the planes' upward normal."""
    axes = np.reshape(image.GetDirection(), (3, 3))
    # The rows of the inverse are the normals of the three families of planes, also in a sheared matrix.
    normals = np.linalg.inv(axes)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    across = int(np.abs(normals[:, 2]).argmax())
    down, along = sorted({0, 1, 2} - {across}, key=lambda axis: abs(axes[0, axis]))
    return (across, down, along), axes, normals[across] * np.sign(normals[across, 2])


def _upright_axes(image: sitk.Image) -> np.ndarray | None:
    """Columns left, posterior, superior to resample along, or None if the stored planes will do."""
    (_, _, along), axes, normal = _nearest_axes(image)
    too_tilted = normal[2] < np.cos(np.radians(MAX_TILT_DEGREES)) and min(image.GetSize()) > 1
    if too_tilted:
        return np.eye(3)
    left = np.array([1.0, 0, 0]) - normal[0] * normal
    left /= np.linalg.norm(left)
    if abs(left @ axes[:, along]) >= np.cos(np.radians(MAX_TURN_DEGREES)):
        return None
    return np.stack([left, np.cross(normal, left), normal], axis=1)


def _resample_along(image: sitk.Image, upright: np.ndarray) -> sitk.Image:
    # Each column is one index step of the image, in mm along the upright axes.
    index_steps = upright.T @ np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    pixel_mm = min(image.GetSpacing())
    spacing = np.array([pixel_mm, pixel_mm, np.abs(index_steps[2]).max()])
    spans = index_steps * (np.array(image.GetSize()) - 1)
    low, high = spans.clip(max=0).sum(axis=1), spans.clip(min=0).sum(axis=1)
    size = np.ceil((high - low) / spacing - 1e-3).astype(int) + 1
    return sitk.Resample(
        image,
        size.tolist(),
        sitk.Transform(),
        sitk.sitkLinear,
        (image.GetOrigin() + upright @ low).tolist(),
        spacing.tolist(),
        upright.ravel().tolist(),
        float(sitk.GetArrayViewFromImage(image).min()),
        sitk.sitkFloat32,
    )
