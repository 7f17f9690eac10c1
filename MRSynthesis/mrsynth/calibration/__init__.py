"""A scan's calibration: its modality, its head and brain, its zero and its brain's level.

Synthesis, registration, scoring and training all start from `calibrate`.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from mrsynth.calibration.background import find_fills, has_noisy_air, noisy_air
from mrsynth.calibration.brain import find_brain
from mrsynth.calibration.ct import ct_levels, shows_fat, standard_hu
from mrsynth.calibration.head import Head
from mrsynth.calibration.levels import Levels
from mrsynth.calibration.modality import recognise_ct
from mrsynth.calibration.mr import mr_levels
from mrsynth.calibration.quality.weighting import fluid_phrase, measure_fluid
from mrsynth.core.contrasts import CT, MR, Contrast, Modality
from mrsynth.core.errors import MRSynthError
from mrsynth.volumes.axial import AxialView

VERSION = 2
"""Model files store it. It rises when a scan can get another level, zero or mask than before."""

DENSEST_BONE_HU = 1500.0
HAS_BRIGHT_FLUID = {"t1": False, "flair": False, "t2": True}


@dataclass(frozen=True)
class Calibration:
    """A scan as a clean one would be: CT in HU, MR from zero, and air where a fill value or noise stood."""

    view: AxialView  # of `image`
    modality: Modality
    head: Head
    zero: float  # the stored value of 0 HU, or of no MR signal
    level: float  # in `image`: the brain's HU, or the MR unit, which is the median of the head's interior
    ceiling: float  # in HU: the top of the window that a CT was clipped to; otherwise infinite
    cranium: np.ndarray | None  # of a CT: the inside of its skull, on the grid of `head.mask`. It may be empty
    zero_is_guessed: bool  # a stripped MR was standardised, which leaves only its darkest voxels to go by

    @property
    def image(self) -> sitk.Image:
        """On the scan's own grid and with its metadata; the scan itself if that was clean."""
        return self.view.original

    @property
    def stripped(self) -> bool:
        """Whether the skull was removed, so that `head` is the brain."""
        return self.head.stripped

    @cached_property
    def windowed(self) -> bool:
        """Whether this is a CT whose values are HU only within a window: its bone was clipped."""
        return self.modality is CT and self.ceiling < DENSEST_BONE_HU

    @cached_property
    def shows_air(self) -> bool:
        """Whether this is a CT in which air can be told from fat."""
        return self.modality is CT and shows_fat(self.head.voxels)

    @cached_property
    def standard_voxels(self) -> np.ndarray:
        """Those of `head`, fit for fixed thresholds: MR in its unit; CT with brain at 33 HU and clipped bone dense."""
        if self.modality is CT:
            return standard_hu(self.head.voxels, self.level, self.ceiling)
        return self.head.voxels / np.float32(self.level)

    @cached_property
    def brain(self) -> np.ndarray:
        """The brain, with its ventricles and sulci, on the grid of `head.mask`."""
        if self.stripped:
            return self.head.mask
        return find_brain(replace(self.head, voxels=self.standard_voxels), self.modality)

    def head_mask(self) -> sitk.Image:
        """The head as uint8 on the scan's own grid."""
        return self.on_own_grid(self.head.mask.view(np.uint8))

    def brain_mask(self) -> sitk.Image:
        """The brain as uint8 on the scan's own grid."""
        if not self.brain.any():
            raise MRSynthError(
                "No brain was found in the volume. Check that it is a head scan with the right voxel size."
            )
        return self.on_own_grid(self.brain.view(np.uint8))

    def on_own_grid(self, labels: np.ndarray) -> sitk.Image:
        """Whole-numbered `labels` on the grid of `head.mask`, on the scan's own grid."""
        return self.view.restore(replace(self.head, mask=labels).fine_mask(self.view.voxels.shape))


def calibrate(image: sitk.Image, expected: Modality | None = None) -> Calibration:
    """Calibrate a CT or MR `image` of a head from its voxels. The image is not changed.

    `expected` decides only where the voxels cannot: a skull-stripped CT is like a T1 whose brain reads about 30.
    """
    view = AxialView.of(image)
    coarse = Head.unknown(view)
    fills = find_fills(coarse.voxels)
    stored = recognise_ct(coarse.voxels, fills, expected)
    if stored:
        return _calibrated(view, CT, ct_levels(coarse, fills, stored), stored.ceiling)
    if has_noisy_air(coarse.voxels, fills):
        view = AxialView.of(_without_noisy_air(view))
        coarse = Head.unknown(view)
        fills = find_fills(coarse.voxels)
    return _calibrated(view, MR, mr_levels(coarse, fills), np.inf)


def modality_of(image: sitk.Image, expected: Modality | None = None) -> Modality:
    """Whether `image` is a CT or an MR, as `calibrate` would find, but faster, and also if it shows no head."""
    voxels = Head.unknown(AxialView.of(image)).voxels
    return CT if recognise_ct(voxels, find_fills(voxels), expected) else MR


def _calibrated(view: AxialView, modality: Modality, found: Levels, ceiling: float) -> Calibration:
    head = found.head
    if found.zero or found.false_air:
        stored = sitk.GetArrayViewFromImage(view.original)
        voxels = np.subtract(stored, found.zero, dtype=np.float32)
        for value, region in found.false_air.items():
            where = view.restore(replace(head, mask=region.view(np.uint8)).fine_mask(view.voxels.shape))
            voxels[(stored == value) & (sitk.GetArrayViewFromImage(where) > 0)] = modality.air
        view = AxialView.of(_like(view.original, voxels))
        head = replace(head, voxels=Head.unknown(view).voxels)
    return Calibration(view, modality, head, found.zero, found.level, ceiling, found.cranium, found.zero_is_guessed)


def _without_noisy_air(view: AxialView) -> sitk.Image:
    air = view.restore(noisy_air(view.voxels).view(np.uint8))
    voxels = sitk.GetArrayFromImage(view.original)
    voxels[sitk.GetArrayViewFromImage(air) > 0] = voxels.min()
    return _like(view.original, voxels)


def _like(original: sitk.Image, voxels: np.ndarray) -> sitk.Image:
    image = sitk.GetImageFromArray(voxels)
    image.CopyInformation(original)
    for key in original.GetMetaDataKeys():
        image.SetMetaData(key, original.GetMetaData(key))
    return image


def wrong_contrast(scan: Calibration, contrast: Contrast) -> str | None:
    """Why `scan` is certainly not of this `contrast`, as a phrase that follows its name; None if it may be."""
    if scan.modality is not contrast.modality:
        seen = "a CT" if scan.modality is CT else "no CT in Hounsfield units"
        return f"is {seen}, so it is not a {contrast.label} image"
    bright = HAS_BRIGHT_FLUID.get(contrast)
    if bright is not None and measure_fluid(scan.head).contradicts(bright, plainly=True):
        return f"has fluid that looks {fluid_phrase(not bright)}, so it is not a {contrast.label} image"
    return None
