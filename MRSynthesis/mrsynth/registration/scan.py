"""A volume made ready for registration: small, on a scale of 0 to 1, with points to sample."""

import numpy as np
import SimpleITK as sitk
from scipy import interpolate, ndimage

from mrsynth.errors import MRSynthError
from mrsynth.preprocessing.brain import brain_mask
from mrsynth.preprocessing.head import guess_contrast
from mrsynth.preprocessing.morphology import main_parts
from mrsynth.registration.information import Grid, Samples

FINE_MM, MIDDLE_MM, COARSE_MM = 1.8, 3.5, 6.0
MAX_SIDE_MM = 2500
MAX_LITRES = 1200
MIN_SIDE_MM = 12
# Half of the scale goes to the few HU that tell fluid, white and grey matter apart.
CT_SCALE = ((-900, -100, 0, 50, 100, 900), (0, 0.2, 0.3, 0.7, 0.8, 1))


class RegistrationFailed(MRSynthError):
    """No alignment was found that can be trusted."""


class Scan:
    """One volume at three resolutions, and the body in it: the largest solid thing, so neither holder nor table."""

    def __init__(self, image: sitk.Image, role: str, stripped: bool = False) -> None:
        """With `stripped`, the body is the brain, and the two coarser grids show nothing else."""
        self.image = _without_padding(_binned(image, role))
        contrast = guess_contrast(self.image)
        scaled = Grid(_scaled(sitk.GetArrayViewFromImage(self.image), contrast), _to_mm(self.image))
        self.fine = _resampled(scaled, FINE_MM, blur_mm=0.8)
        if stripped:
            scaled = Grid(scaled.values * sitk.GetArrayFromImage(brain_mask(self.image, contrast)), scaled.to_mm)
        self.middle = _resampled(scaled, MIDDLE_MM, blur_mm=2.0)
        self.coarse = _resampled(scaled, COARSE_MM, blur_mm=3.5)
        self.body = main_parts(ndimage.binary_opening(np.pad(self.coarse.values > 0.1, 1, "edge"))[1:-1, 1:-1, 1:-1])
        if not self.body.any():
            raise RegistrationFailed(f"The {role} volume shows no head. Check that it is the right series.")
        self.positions = np.argwhere(self.body) @ self.coarse.to_mm[:3, :3].T + self.coarse.to_mm[:3, 3]  # LPS mm
        self.centre = self.positions.mean(axis=0)

    @property
    def axes(self) -> np.ndarray:
        """The rotation from LPS to the grid's nearest axes. Slices are planned on the head, so it follows them."""
        directions = np.reshape(self.image.GetDirection(), (3, 3))
        letters = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(self.image.GetDirection())
        nearest = np.reshape(sitk.DICOMOrientImageFilter.GetDirectionCosinesFromOrientation(letters), (3, 3))
        left, _, right = np.linalg.svd(directions @ nearest.T)
        return left @ right

    def draw(self, grid: Grid, count: int, margin: int, regional: bool = True) -> Samples:
        """Sample one of the grids over the body and `margin` coarse voxels round it, the same way every time.

        Points are in mm from the body's centre. They lie between voxels: on them, interpolation would favour poses
        that line the two grids up.
        """
        inside = np.argwhere(ndimage.binary_dilation(self.body, iterations=margin) if margin else self.body)
        voxels = inside[np.arange(count) * len(inside) // count] + np.random.default_rng(0).random((count, 3)) - 0.5
        voxels = voxels[((voxels >= 0) & (voxels <= np.array(self.body.shape) - 1)).all(axis=1)]
        points = (self.coarse.to_mm @ np.c_[voxels, np.ones(len(voxels))].T).astype(np.float32)
        values, slopes = grid.interpolate(grid.indices(np.eye(4)[None], points))
        points[:3] -= self.centre[:, None]
        octants = (voxels > np.median(voxels, axis=0)) @ np.array([4, 2, 1])
        return Samples(points, values[0], np.linalg.inv(grid.to_mm)[:3, :3].T @ slopes[0], octants * regional)


def _binned(image: sitk.Image, role: str) -> sitk.Image:
    size, spacing = np.array(image.GetSize()), np.array(image.GetSpacing())
    if size.min() < 3 or (size * spacing).min() < MIN_SIDE_MM:
        raise RegistrationFailed(
            f"The {role} volume is too thin to register: that needs 3 slices and {MIN_SIDE_MM} mm."
        )
    if (size * spacing).max() > MAX_SIDE_MM or np.prod(size * spacing) > MAX_LITRES * 1e6:
        raise RegistrationFailed(f"The {role} volume is larger than any scanner's field. Correct its voxel size.")
    factors = np.clip(np.rint(FINE_MM / spacing), 1, size // 3).astype(int)
    return sitk.Cast(sitk.BinShrink(image, factors.tolist()), sitk.sitkFloat32)


def _without_padding(image: sitk.Image) -> sitk.Image:
    """Crop the blank planes that an earlier resampling left where the scan ended, or they would pass for air."""
    voxels = sitk.GetArrayViewFromImage(image)
    filled = voxels > voxels.min()
    crop = []
    for others in ((0, 1), (0, 2), (1, 2)):
        share = np.pad(filled.mean(axis=others), 1)
        full = np.flatnonzero(share >= 0.8 * share.max())
        noisy_air = np.median(share) > 0.97
        if len(full) < 3 or not share.any():
            return image
        start = int(full[0]) - 1 if noisy_air or not share[full[0] - 1] else None
        crop.append(slice(start, int(full[-1]) if noisy_air or not share[full[-1] + 1] else None))
    return image[tuple(crop)]


def _to_mm(image: sitk.Image) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3] = (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing())[:, ::-1]
    matrix[:3, 3] = image.GetOrigin()
    return matrix


def _scaled(voxels: np.ndarray, contrast: str) -> np.ndarray:
    if contrast == "ct":
        return np.interp(voxels, *CT_SCALE).astype(np.float32)
    some = voxels.ravel()[::7]
    low, high = np.percentile(some, 2), np.percentile(some[some >= some.mean(dtype=np.float64)], 98)
    return ((voxels - low) / max(high - low, 1e-30)).clip(0, 1).astype(np.float32)


def _resampled(grid: Grid, step_mm: float, blur_mm: float) -> Grid:
    """Blur, and resample by cubic splines to about `step_mm`, axis by axis. The end voxels stay where they are."""
    values, to_mm = grid.values, grid.to_mm.copy()
    for axis in (2, 1, 0):
        count, spacing = values.shape[2], np.linalg.norm(to_mm[:3, axis])
        weights = ndimage.gaussian_filter1d(np.eye(count), blur_mm / spacing, axis=0, mode="nearest")
        if not 0.7 < spacing / step_mm < 1.4:
            places = np.linspace(0, count - 1, max(3, round((count - 1) * spacing / step_mm) + 1))
            weights = interpolate.CubicSpline(np.arange(count), weights)(places)
            to_mm[:3, axis] *= places[1]
        weights[np.abs(weights) < 1e-6] = 0  # subnormal numbers are slow
        values = np.tensordot(weights.astype(np.float32), values, (1, 2))
    return Grid(values.clip(0, 1), to_mm)
