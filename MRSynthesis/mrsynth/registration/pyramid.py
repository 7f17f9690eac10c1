"""A volume made ready for registration: small, on a scale of 0 to 1, with points to sample."""

import copy
from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
from scipy import interpolate, ndimage

from mrsynth.calibration import Calibration, calibrate
from mrsynth.calibration.ct import standard_hu
from mrsynth.calibration.morphology import main_parts
from mrsynth.calibration.thresholds import BONE_HU
from mrsynth.core.contrasts import CT
from mrsynth.core.errors import MRSynthError
from mrsynth.registration.failures import RegistrationFailed, TooThin
from mrsynth.registration.grids import Grid, Samples, shift

FINE_MM, MIDDLE_MM, COARSE_MM = 1.8, 3.5, 6.0
MAX_SIDE_MM = 2500
MAX_LITRES = 1200
MIN_SIDE_MM = 12
# Half of the scale goes to the few HU that tell fluid, white and grey matter apart.
CT_SCALE = ((-900, -100, 0, 50, 100, 900), (0, 0.2, 0.3, 0.7, 0.8, 1))
# Blurred, bone and air would average to soft tissue. So the coarser grids draw bone dark, as MR does.
CT_AS_MR = ((-900, -100, 0, 50, 100, 300), (0, 0.5, 0.5, 1, 1, 0.15))
STRIDES = np.sqrt([2, 3, 5, 7])  # their multiples, modulo 1, fill space evenly
SCALP_MM = 5.0
SOFT_HU = (-300, 90)
HEAD_MARGIN_MM = 30


class ImagePyramid:
    """One head at three resolutions, and the body in it: the largest solid thing, so neither holder nor table.

    Args:
        scan: The scan, as `calibrated` returns it.
        brain_only: The body is the brain, and the two coarser grids show nothing else.
    """

    def __init__(self, scan: Calibration, brain_only: bool = False) -> None:
        image = _without_padding(sitk.Cast(_around_head(scan), sitk.sitkFloat32))
        self.is_ct, self.brain_only = scan.modality is CT, brain_only
        self.axes = _nearest_axes(image)
        voxels, to_mm = sitk.GetArrayViewFromImage(image), _to_mm(image)
        if self.is_ct:
            detailed, plain = _scaled_ct(standard_hu(voxels, scan.level, scan.ceiling), image.GetSpacing()[::-1])
        else:
            detailed = plain = _scaled_mr(voxels)
        self._wanted: np.ndarray | bool = True  # on the fine grid
        if brain_only:
            mask = sitk.Resample(scan.brain_mask(), image, interpolator=sitk.sitkNearestNeighbor)
            brain = sitk.GetArrayFromImage(mask)
            self._wanted = _resampled(Grid(brain, to_mm), FINE_MM, blur_mm=0.8).values > 0.5
            plain = plain * brain
        self.fine = _resampled(Grid(detailed, to_mm), FINE_MM, blur_mm=0.8)
        self.middle = _resampled(Grid(plain, to_mm), MIDDLE_MM, blur_mm=2.0)
        self.coarse = _resampled(Grid(plain, to_mm), COARSE_MM, blur_mm=3.5)
        self.body = main_parts(ndimage.binary_opening(np.pad(self.coarse.values > 0.1, 1, "edge"))[1:-1, 1:-1, 1:-1])
        if not self.body.any():
            raise RegistrationFailed("One of the volumes shows no head. Check that it is the right series.")
        self.centre = self.positions.mean(axis=0)

    @property
    def positions(self) -> np.ndarray:
        """The body's coarse voxels, as rows of LPS mm."""
        return np.argwhere(self.body) @ self.coarse.to_mm[:3, :3].T + self.coarse.to_mm[:3, 3]

    def mirrored(self) -> "ImagePyramid":
        """The same head in the same place, with left and right exchanged."""
        reflection = np.eye(4)
        reflection[:3, :3] -= 2 * np.outer(self.axes[:, 0], self.axes[:, 0])
        return self.transformed(reflection)

    @property
    def breadth_mm(self) -> float:
        """The body's spread along its two longest axes, which a scan of a few slices shows too."""
        return float(np.prod(np.linalg.eigvalsh(np.cov(self.positions.T))[1:]) ** 0.25)

    def transformed(self, linear: np.ndarray) -> "ImagePyramid":
        """After a 4 x 4 `linear` map about the body's centre."""
        matrix = shift(self.centre) @ linear @ shift(-self.centre)
        twin = copy.copy(self)
        twin.fine, twin.middle, twin.coarse = (
            Grid(grid.values, matrix @ grid.to_mm) for grid in (self.fine, self.middle, self.coarse)
        )
        return twin

    def interior(self) -> Grid:
        """What lies well below the body's surface: in an MR, mostly brain."""
        solid = np.stack([ndimage.binary_fill_holes(plane) for plane in self.body])
        deep = ndimage.binary_erosion(solid, iterations=1 if self.brain_only else 3, border_value=1)
        return Grid(deep if deep.any() else solid, self.coarse.to_mm)

    def around_body(self, margin: int) -> Grid:
        """The body, and `margin` coarse voxels of what surrounds it."""
        return Grid(ndimage.binary_dilation(self.body, iterations=margin), self.coarse.to_mm)

    def soft_tissue(self, other: "ImagePyramid", to_other: np.ndarray) -> Grid:
        """Of a CT, what lies 4 mm clear of bone and air, and within the other scan: mostly brain."""
        low, high = np.interp(SOFT_HU, *CT_SCALE)
        soft = ndimage.minimum_filter((self.fine.values > low) & (self.fine.values < high), 5) & self._wanted
        voxels = np.r_[np.nonzero(soft), np.ones((1, np.count_nonzero(soft)))].astype(np.float32)
        soft[soft] = other.fine.holds((to_other @ self.fine.to_mm)[None], voxels)[0]
        return Grid(soft, self.fine.to_mm)

    def draw(self, grid: Grid, mask: Grid, count: int, parts: int) -> Samples:
        """Sample one of the grids within a mask, the same way every time, in `parts` regions along each axis.

        Points are in mm from the body's centre. They lie between voxels: on them, interpolation would favour poses
        that line the two grids up.
        """
        voxels = _scattered(mask.values, count)
        points = (mask.to_mm @ np.c_[voxels, np.ones(len(voxels))].T).astype(np.float32)
        values, slopes = grid.sample(np.eye(4), points)
        points[:3] -= self.centre[:, None]
        low, high = np.percentile(values, [0.5, 99.5])
        places = [np.digitize(along, np.quantile(along, np.arange(1, parts) / parts)) for along in voxels.T]
        return Samples(
            points,
            ((values - low) / max(high - low, 1e-6)).clip(0, 1),
            slopes,
            np.ravel_multi_index(places, (parts,) * 3),
        )


def _scattered(mask: np.ndarray, count: int) -> np.ndarray:
    """About `count` points within a mask, as rows of indices. Each follows from its voxel's number alone, so a small
    change of the mask leaves the other points, and with them the optimum, where they were."""
    inside = np.flatnonzero(mask)
    each = -(-count // len(inside))
    numbers = (inside[:, None] * each + np.arange(each)).ravel()
    numbers = numbers[numbers * STRIDES[0] % 1 < count / len(numbers)]
    voxels = np.transpose(np.unravel_index(numbers // each, mask.shape)) + np.outer(numbers, STRIDES[1:]) % 1 - 0.5
    return voxels[((voxels >= 0) & (voxels <= np.array(mask.shape) - 1)).all(axis=1)]


def calibrated(scan: sitk.Image | Calibration, role: str) -> Calibration:
    """The calibration of a scan, binned to about the finest grid. `role` names it in a refusal."""
    image = scan.image if isinstance(scan, Calibration) else scan
    size, spacing = np.array(image.GetSize()), np.array(image.GetSpacing())
    if size.min() < 3 or (size * spacing).min() < MIN_SIDE_MM:
        raise TooThin(f"The {role} volume is too thin to register: that needs 3 slices and {MIN_SIDE_MM} mm.")
    if (size * spacing).max() > MAX_SIDE_MM or np.prod(size * spacing) > MAX_LITRES * 1e6:
        raise RegistrationFailed(f"The {role} volume is larger than any scanner's field. Correct its voxel size.")
    factors = np.clip(np.rint(FINE_MM / spacing), 1, size // 3).astype(int)
    try:
        # Fill values and noisy air must go before binning blurs them.
        whole = scan if isinstance(scan, Calibration) else calibrate(image)
        if factors.max() == 1:
            return whole
        return calibrate(sitk.BinShrink(whole.image, factors.tolist()), whole.modality)
    except MRSynthError as error:
        raise RegistrationFailed(f"The {role} volume shows no head. Check that it is the right series.") from error


def _around_head(scan: Calibration) -> sitk.Image:
    """Crop what else was scanned, such as the trunk."""
    mask = sitk.GetArrayFromImage(scan.head_mask())
    margins = [round(HEAD_MARGIN_MM / mm) + 1 for mm in scan.image.GetSpacing()]
    box = zip(ndimage.find_objects(mask)[0][::-1], margins, strict=True)
    return scan.image[tuple(slice(max(side.start - margin, 0), side.stop + margin) for side, margin in box)]


def _nearest_axes(image: sitk.Image) -> np.ndarray:
    """The rotation from LPS to the grid's nearest axes. Slices are planned on the head, so it follows them."""
    letters = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(image.GetDirection())
    nearest = np.reshape(sitk.DICOMOrientImageFilter.GetDirectionCosinesFromOrientation(letters), (3, 3))
    left, _, right = np.linalg.svd(np.reshape(image.GetDirection(), (3, 3)) @ nearest.T)
    return left @ right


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


def _scaled_ct(hu: np.ndarray, spacing: Sequence[float]) -> list[np.ndarray]:
    """For the fine grid, and for the coarser ones."""
    detailed, plain = (np.interp(hu, *scale).astype(np.float32) for scale in (CT_SCALE, CT_AS_MR))
    # Bone is never bare, but in a CT that was saved with a window the scalp's fat reads as air.
    reach = 2 * np.rint(SCALP_MM / np.array(spacing)).astype(int) + 1
    near_bone = ndimage.maximum_filter(hu > BONE_HU, reach) & (hu < SOFT_HU[0])
    detailed[near_bone], plain[near_bone] = 0.2, 0.5
    return [detailed, plain]


def _scaled_mr(voxels: np.ndarray) -> np.ndarray:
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
