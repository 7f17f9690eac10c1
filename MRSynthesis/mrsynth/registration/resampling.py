"""One scan on another's grid. A transform maps points of the fixed scan to points of the moving one, in LPS mm."""

from collections.abc import Collection

import numpy as np
import SimpleITK as sitk

from mrsynth.calibration import modality_of
from mrsynth.core.notices import Notice, enforce
from mrsynth.core.progress import Progress, silent
from mrsynth.registration.align import find_registration
from mrsynth.volumes.provenance import mark_synthetic, provenance_of

CORTEX_MM = 60.0  # from the middle of a head
LEAST_MOVE_MM = 0.5  # a smaller correction is not worth the blur of resampling


def registered(
    moving: sitk.Image,
    fixed: sitk.Image,
    registration: str = "rigid",
    *,
    allow: Collection[str] = (),
    progress: Progress = silent,
) -> tuple[sitk.Image, tuple[Notice, ...]]:
    """A scan registered to another of the same head, on that one's grid and as sharp as can be; and the warnings.

    Args:
        moving: The scan to move. It is returned itself if it is already aligned on that grid.
        fixed: The scan that stays.
        registration: "rigid" or "affine"; either with "-brain", to go by the brain alone; or "none", to trust the
            positions that the two scans state.
        allow: The faults of the anatomy to go on with, instead of raising `FailedCheck`.
        progress: Hears how far the work is.
    """
    warnings: tuple[Notice, ...] = ()
    if registration != "none":
        kind = registration.removesuffix("-brain")
        found = find_registration(fixed, moving, kind, kind != registration, progress)
        warnings = enforce(found.notices, allow)
        if movement_mm(found.transform, fixed) >= LEAST_MOVE_MM:
            return resample(moving, fixed, found.transform, sharp=True), warnings
    return (moving if same_grid(moving, fixed) else resample(moving, fixed, sharp=True)), warnings


def resample(
    moving: sitk.Image,
    fixed: sitk.Image,
    transform: sitk.Transform | None = None,
    *,
    sharp: bool = False,
    zero: float = 0.0,
) -> sitk.Image:
    """`moving` on the grid of `fixed`, as float32, with air where it ends. A synthetic image keeps its mark.

    Args:
        moving: The scan whose values are taken.
        fixed: The scan whose grid is taken.
        transform: From fixed to moving points. Without one, the scans lie where their headers put them.
        sharp: Interpolate by cubic splines, which blur less than straight lines but take longer.
        zero: The stored value of 0 HU, or of no MR signal, if `moving` is not calibrated.
    """
    unmoved = transform is None or transform.GetTransformEnum() == sitk.sitkIdentity
    if unmoved and same_grid(moving, fixed):
        image = sitk.Cast(moving, sitk.sitkFloat32)
        image.CopyInformation(fixed)
    else:
        air = zero + modality_of(moving).air
        interpolator = sitk.sitkBSpline if sharp else sitk.sitkLinear
        image = sitk.Resample(moving, fixed, transform or sitk.Transform(), interpolator, air, sitk.sitkFloat32)
        if sharp:  # splines overshoot at edges
            image = sitk.Clamp(image, lowerBound=min(air, float(sitk.GetArrayViewFromImage(moving).min())))
    if provenance := provenance_of(moving):
        mark_synthetic(image, provenance)
    return image


def same_grid(first: sitk.Image, second: sitk.Image) -> bool:
    """Whether two images have their voxels in the same places, but for the rounding of a header."""
    return first.IsSameImageGeometryAs(second, 1e-3, 1e-4)


def movement_mm(transform: sitk.Transform, fixed: sitk.Image) -> float:
    """How far a transform moves the head: the mean over six points as far from the middle of `fixed` as the cortex."""
    middle = fixed.TransformContinuousIndexToPhysicalPoint([(size - 1) / 2 for size in fixed.GetSize()])
    points = middle + CORTEX_MM * np.r_[np.eye(3), -np.eye(3)]
    return float(np.mean([np.linalg.norm(transform.TransformPoint(point.tolist()) - point) for point in points]))
