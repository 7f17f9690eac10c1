"""How an acquired scan is laid over the scan that it is compared with."""

from dataclasses import dataclass

import SimpleITK as sitk

from mrsynth.calibration import Calibration
from mrsynth.core.errors import MRSynthError
from mrsynth.core.progress import Progress, silent
from mrsynth.evaluation.case.checks import Mismatch
from mrsynth.registration.align import KINDS, AnatomyMismatch, RegistrationFailed, TooThin, align
from mrsynth.registration.resampling import movement_mm, same_grid

AUTO, ALIGNED = "auto", "aligned"
ALIGNMENTS = (AUTO, *KINDS, ALIGNED)
TRUSTED_MM = 5.0  # a shared grid is believed unless registration moves the head further
AS_STORED = "as stored, on one grid"
UNCHECKED = "Scans that are too thin to register were taken as aligned, and as one person's, because they share a grid."


@dataclass(frozen=True)
class Alignment:
    transform: sitk.Transform  # from the fixed scan's points to the acquired one's, in LPS
    text: str
    warnings: tuple[str, ...] = ()


def check_alignment(how: object) -> None:
    """Refuse a value for `alignment` that `find_alignment` does not take."""
    if not isinstance(how, sitk.Transform) and how not in ALIGNMENTS:
        raise MRSynthError(f"The alignment is one of {', '.join(ALIGNMENTS)}, not {how!r}.")


def find_alignment(
    fixed: sitk.Image | Calibration,
    acquired: sitk.Image | Calibration,
    how: str | sitk.Transform = AUTO,
    brain: bool = False,
    progress: Progress = silent,
    *,
    force: bool = False,
) -> Alignment:
    """Lay `acquired` over `fixed`. Raises Mismatch if registration finds another person's head, or a mirror image.

    Args:
        fixed: The source, or the synthetic image. Giving its calibration saves time.
        acquired: The scan that moves, or its calibration.
        how: "rigid", "affine", "aligned", a transform, or "auto", which is rigid unless the two share a grid and
            registration would move the head no more than 5 mm.
        brain: Register by the brain alone.
        progress: Hears how far the work is.
        force: Go on after a Mismatch, with a warning.
    """
    check_alignment(how)
    if not isinstance(how, str):
        return Alignment(how, "by the given transform")
    if how == ALIGNED:
        return Alignment(sitk.Transform(), "taken as already aligned")
    grid, other_grid = (scan.image if isinstance(scan, Calibration) else scan for scan in (fixed, acquired))
    kind, shared = "rigid" if how == AUTO else how, how == AUTO and same_grid(grid, other_grid)
    warnings: tuple[str, ...] = ()
    try:
        transform = align(fixed, acquired, kind, brain, progress)
    except RegistrationFailed as failure:
        if not (shared or isinstance(failure, AnatomyMismatch)):
            raise
        if isinstance(failure, TooThin):
            return Alignment(sitk.Transform(), AS_STORED, (UNCHECKED,))
        warnings = (
            Mismatch(f"{str(failure).partition('. ')[0]}.", "Check that both show the same head").enforce(force),
        )
        if shared:
            return Alignment(sitk.Transform(), AS_STORED, warnings)
        transform = align(fixed, acquired, kind, brain, progress, force=True)
    if not shared:
        return Alignment(transform, f"by {kind} registration", warnings)
    if (moved := movement_mm(transform, grid)) > TRUSTED_MM:
        return Alignment(
            transform, f"by rigid registration, which moved it {moved:.1f} mm on the shared grid", warnings
        )
    return Alignment(sitk.Transform(), f"{AS_STORED} (registration would move it {moved:.1f} mm)", warnings)
