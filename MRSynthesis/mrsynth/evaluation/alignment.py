"""How an acquired scan is laid over the scan that it is compared with."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from mrsynth.progress import Progress, silent
from mrsynth.registration.align import RegistrationFailed, align

AUTO, ALIGNED = "auto", "aligned"
TRUSTED_MM = 5.0  # a shared grid is believed unless registration moves the head further


@dataclass(frozen=True)
class Alignment:
    transform: sitk.Transform  # from the fixed scan's points to the acquired one's, in LPS
    text: str
    warnings: tuple[str, ...] = ()


def find_alignment(
    fixed: sitk.Image, acquired: sitk.Image, how: str | sitk.Transform, brain: bool = False, progress: Progress = silent
) -> Alignment:
    """`how` is "rigid", "affine", "aligned", a transform, or "auto": rigid, unless the two already share a grid."""
    if not isinstance(how, str):
        return Alignment(how, "by the given transform")
    if how == ALIGNED:
        return Alignment(sitk.Transform(), "taken as already aligned")
    if how != AUTO or not same_grid(fixed, acquired):
        kind = "rigid" if how == AUTO else how
        return Alignment(align(fixed, acquired, kind, brain, progress), f"by {kind} registration")
    try:
        transform = align(fixed, acquired, "rigid", brain, progress)
    except RegistrationFailed:
        doubt = "The volumes share a grid, but registration could not confirm that they are aligned."
        return Alignment(sitk.Transform(), "as stored, on one grid", (doubt,))
    moved = _movement_mm(transform, fixed)
    if moved > TRUSTED_MM:
        return Alignment(transform, f"by rigid registration, which moved it {moved:.1f} mm on the shared grid")
    return Alignment(sitk.Transform(), f"as stored, on one grid (registration would move it {moved:.1f} mm)")


def same_grid(first: sitk.Image, second: sitk.Image) -> bool:
    return first.IsSameImageGeometryAs(second, 1e-3, 1e-4)


def _movement_mm(transform: sitk.Transform, image: sitk.Image) -> float:
    """The mean movement of six points about as far from the volume's centre as the cortex is."""
    centre = image.TransformContinuousIndexToPhysicalPoint([(size - 1) / 2 for size in image.GetSize()])
    points = centre + 55.0 * np.r_[np.eye(3), -np.eye(3)]
    return float(np.mean([np.linalg.norm(transform.TransformPoint(point.tolist()) - point) for point in points]))
