"""Whether two images can be compared at all."""

import SimpleITK as sitk

from mrsynth.calibration import Calibration, calibrate, modality_of, wrong_contrast
from mrsynth.core.contrasts import CT, Contrast
from mrsynth.core.errors import MRSynthError
from mrsynth.volumes.provenance import UNKNOWN, Provenance, provenance_of

COMMON_CONTRASTS = tuple(map(Contrast, ("ct", "t1", "t2", "flair")))


class Mismatch(MRSynthError):
    """The two scans do not seem to belong together. Forcing overrides this.

    Args:
        cause: What was found, as whole sentences. It is the message's first line.
        remedy: What to do instead, as the start of a sentence.
    """

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}\n{remedy}, or score them anyway with --force.")
        self.cause = cause

    def enforce(self, force: bool) -> str:
        """Raise this, unless told to `force`. Then return the warning that stays on the result."""
        if not force:
            raise self
        return f"Forced: {self.cause}"


def own_mark(synthetic: sitk.Image) -> Provenance | None:
    """The mark of an image that MRSynthesis made. Another tool's says no more than that its image is synthetic."""
    mark = provenance_of(synthetic)
    return None if mark == UNKNOWN else mark


def contrast_of(synthetic: sitk.Image) -> Contrast:
    """The contrast in the mark of a `synthetic` image. Without one it is "ct" or "mr", by the voxels."""
    mark = own_mark(synthetic)
    return Contrast(mark.contrast if mark else modality_of(synthetic).name.lower())


def contrast_mismatch(synthetic: sitk.Image, acquired: Calibration) -> str:
    """Why the voxels of `acquired` show another contrast than `synthetic` has, as a sentence; empty if they do not."""
    possible = [contrast_of(synthetic)]
    if not own_mark(synthetic):
        scan = calibrate(synthetic, acquired.modality)
        possible = [contrast for contrast in COMMON_CONTRASTS if not wrong_contrast(scan, contrast)] or possible
    faults = [wrong_contrast(acquired, contrast) for contrast in possible]
    return f"The acquired scan {faults[0]}." if all(faults) else ""


def in_hounsfield_units(synthetic: sitk.Image, scan: Calibration | None) -> bool:
    """Whether a `synthetic` CT has true Hounsfield units, and not just a window of them. `scan` is its calibration."""
    if mark := own_mark(synthetic):
        return mark.unit == CT.unit
    return scan is not None and scan.modality is CT and not scan.windowed
