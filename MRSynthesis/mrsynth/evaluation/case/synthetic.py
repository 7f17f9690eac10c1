"""What an image that is to be scored shows. Our own says so in its mark, and another tool's is calibrated."""

from contextlib import suppress
from functools import cached_property

import SimpleITK as sitk

from mrsynth.calibration import Calibration, calibrate, modality_of, wrong_contrast
from mrsynth.core.contrasts import CT, Contrast, Modality
from mrsynth.core.errors import MRSynthError
from mrsynth.volumes.provenance import UNKNOWN, provenance_of

COMMON_CONTRASTS = tuple(map(Contrast, ("ct", "t1", "t2", "flair")))


class SyntheticImage:
    """An `image` to score. `expected` is its modality where its voxels cannot tell."""

    def __init__(self, image: sitk.Image, expected: Modality | None = None) -> None:
        mark = provenance_of(image) or UNKNOWN
        if mark.kind != "image":
            raise MRSynthError(f"The synthetic volume is a map of {mark.kind}. Give the synthetic image itself.")
        self._given, self._expected = image, expected
        self.mark = None if mark == UNKNOWN else mark  # another tool's says no more than that its image is synthetic
        self.warnings = mark.warnings

    @cached_property
    def calibration(self) -> Calibration | None:
        """None if it shows no head. It is scored all the same."""
        with suppress(MRSynthError):
            return calibrate(self._given, Contrast(self.mark.contrast) if self.mark else self._expected)
        return None

    @property
    def image(self) -> sitk.Image:
        """A CT in HU, and an MR from zero."""
        return self._given if self.mark or not self.calibration else self.calibration.image

    @property
    def contrasts(self) -> list[Contrast]:
        """Those that it may show. The voxels cannot tell T1 from FLAIR."""
        if self.mark:
            return [Contrast(self.mark.contrast)]
        scan = self.calibration
        possible = [contrast for contrast in COMMON_CONTRASTS if scan and not wrong_contrast(scan, contrast)]
        return possible or [contrast_of(self._given)]

    @property
    def in_hounsfield_units(self) -> bool:
        """Whether it is a CT with true Hounsfield units, and not just a window of them."""
        if self.mark:
            return self.mark.unit == CT.unit
        return self.calibration is not None and self.calibration.modality is CT and not self.calibration.windowed


def contrast_of(synthetic: sitk.Image) -> Contrast:
    """The contrast in the mark of a `synthetic` image. Without one it is "ct" or "mr", by the voxels."""
    mark = provenance_of(synthetic) or UNKNOWN
    return Contrast(modality_of(synthetic).name.lower() if mark == UNKNOWN else mark.contrast)
