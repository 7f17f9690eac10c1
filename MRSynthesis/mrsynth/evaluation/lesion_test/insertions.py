"""Plain findings and artefacts, to insert into an acquired scan. They owe nothing to the training simulator."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from mrsynth.calibration import Calibration
from mrsynth.calibration.morphology import dilate
from mrsynth.core.contrasts import CT
from mrsynth.core.errors import MRSynthError
from mrsynth.core.scales import BRAIN_HU

SITE_DEPTH_MM = 28.0  # below the skin, so that the largest lesion lies within the brain
SITES_APART_MM = 35.0
BONE_HU, BLOOD_HU, CALCIUM_HU, METAL_HU = 150.0, 65.0, 300.0, 3071.0
SUBDURAL_MM, SUBDURAL_LENGTH_MM = 4.0, 70.0
CLOTS_HU, CLOT_MM, OEDEMA_MM, OEDEMA_HU = (50, 55, 60), 26.0, 8.0, -10.0
INFARCT_HU, FLUID_BELOW_HU, MIDLINE_MM = -9.0, 12.0, 4.0
STREAK_HU, STREAK_WIDTH_MM = -14.0, 2.2


@dataclass(frozen=True)
class Inserted:
    """A changed scan, and where in it the change is measured. Both lie like the scan's axial view."""

    voxels: np.ndarray
    core: np.ndarray
    is_large: bool = False  # it could mislead the scan's calibration


def even_tissue(scan: Calibration) -> np.ndarray:
    """Deep tissue near the brain's level, away from fluid and bone: mostly white matter. On the head's coarse grid."""
    depth_mm = SITE_DEPTH_MM / 2 if scan.stripped else SITE_DEPTH_MM
    return (np.abs(scan.head.smoothed_voxels - scan.level) < 0.22 * abs(scan.level)) & scan.head.interior(depth_mm)


class Inserter:
    """Inserts at up to two sites of even tissue in the middle slice of `scan`, which `random` chooses."""

    def __init__(self, scan: Calibration, random: np.random.Generator) -> None:
        self.scan, self.voxels, self.spacing = scan, scan.view.voxels, scan.view.spacing
        self.even = self._fine(even_tissue(scan))
        self.interior = self._fine(scan.head.interior())
        sites = _sites(scan, random) * self.spacing
        grids = np.ogrid[tuple(map(slice, self.voxels.shape))]
        slices, self._rows, self._columns = (grid * mm for grid, mm in zip(grids, self.spacing, strict=True))
        self._site = sites[0]
        # From the nearest site, in mm: across the slices, and within them.
        self._across = slices - sites[0, 0]
        self._within = np.minimum.reduce(
            [np.hypot(self._rows - row, self._columns - column) for _, row, column in sites]
        )

    @cached_property
    def distance_mm(self) -> np.ndarray:
        """From the nearest site."""
        return np.hypot(self._across, self._within)

    def added(self, diameter_mm: float, step: float) -> Inserted:
        """Spheres that are brighter than their surroundings by `step`."""
        share = self._sphere(diameter_mm / 2)
        return Inserted(self.voxels + step * share, share >= share.max() / 2)

    def ct_findings(self) -> Iterator[tuple[str, Inserted]]:
        """What a head CT shows besides plain lesions, each with its name."""
        yield "faint infarct, 24 mm", self.added(24, -6)
        yield "mildly dense mass, 14 mm", self.added(14, 14)
        for name, diameter_mm, hu in (("calcium", 6, CALCIUM_HU), ("air", 12, CT.air)):
            share = self._sphere(diameter_mm / 2)
            yield (
                f"{name}, {diameter_mm} mm",
                Inserted(self.voxels + (hu - self.voxels) * share, share >= 0.9 * share.max()),
            )
        for hu in CLOTS_HU:
            yield f"clot of {hu} HU in oedema, {CLOT_MM:.0f} mm", self._clot(hu)
        yield "infarct of a hemisphere", self._infarct()
        bone = self.voxels >= min(BONE_HU, self.scan.ceiling)
        yield f"subdural blood, {SUBDURAL_MM:.0f} mm", self._subdural(bone)

    def metal_streak(self) -> Inserted:
        """A dark band through the first site, between two pins in the skull."""
        offset_mm = 0.8 * (self._rows - self._site[1]) - 0.6 * (self._columns - self._site[2])
        in_slice = np.abs(self._across) < max(self.spacing[0], 4) / 2
        band = in_slice * np.exp(-np.square(offset_mm / STREAK_WIDTH_MM))
        pins = (band > 0.5) & (self.voxels > BONE_HU)
        return Inserted(np.where(pins, METAL_HU, self.voxels + STREAK_HU * band), (band > 0.7) & self.even)

    @cached_property
    def _brain(self) -> np.ndarray:
        return self._fine(self.scan.brain)

    @cached_property
    def _centre(self) -> list[float]:
        """The row and column of the head's middle, in mm."""
        return [np.broadcast_to(axis, self.voxels.shape)[self.interior].mean() for axis in (self._rows, self._columns)]

    def _clot(self, hu: float) -> Inserted:
        """`hu` holds where the brain reads BRAIN_HU. The scan's own noise stays."""
        clot, swollen = (self._sphere(CLOT_MM / 2 + mm) * self._brain for mm in (0, OEDEMA_MM))
        smooth = ndimage.gaussian_filter(self.voxels.astype(np.float32), 1.5 / np.array(self.spacing[1:]), axes=(1, 2))
        step = (hu - BRAIN_HU + self.scan.level - smooth).clip(0) * clot + OEDEMA_HU * (swollen - clot)
        return Inserted(self.voxels + step, self._sphere(CLOT_MM / 3) * self._brain > 0.5)

    def _infarct(self) -> Inserted:
        """All the tissue of the patient's left side."""
        tissue = self._fine(self.scan.head.smoothed_voxels > self.scan.level - FLUID_BELOW_HU)
        where = self._brain & tissue & (self._columns > self._centre[1] + MIDLINE_MM)
        share = ndimage.gaussian_filter(where.astype(np.float32), 1.5 / np.array(self.spacing[1:]), axes=(1, 2))
        return Inserted(self.voxels + INFARCT_HU * share, share > 0.9, is_large=True)

    def _subdural(self, bone: np.ndarray) -> Inserted:
        """Under the skull of the patient's right side."""
        brain, centre = self._brain, self._centre
        side = (np.abs(self._rows - centre[0]) < SUBDURAL_LENGTH_MM / 2) & (self._columns < centre[1])
        cavity = dilate(brain, round(SUBDURAL_MM / self.spacing[1])) & ~bone & side
        depth_mm = np.full(bone.shape, np.inf)
        for index in np.flatnonzero(bone.any(axis=(1, 2))):
            depth_mm[index] = ndimage.distance_transform_edt(~bone[index], self.spacing[1:])
        core = cavity & (np.abs(depth_mm - 0.6 * SUBDURAL_MM) < 1) & (np.abs(self._across) < self.spacing[0] / 2)
        return Inserted(np.where(cavity & (depth_mm <= SUBDURAL_MM), BLOOD_HU, self.voxels), core)

    def _sphere(self, radius_mm: float) -> np.ndarray:
        """The share of each voxel's height that the spheres fill, as a thick slice would show it."""
        half_chord, half_slice = np.sqrt((radius_mm**2 - self._within**2).clip(0)), self.spacing[0] / 2
        top, bottom = (
            np.minimum(self._across + half_slice, half_chord),
            np.maximum(self._across - half_slice, -half_chord),
        )
        return ((top - bottom) / self.spacing[0]).clip(0)

    def _fine(self, mask: np.ndarray) -> np.ndarray:
        return replace(self.scan.head, mask=mask).fine_mask(self.voxels.shape)


def _sites(scan: Calibration, random: np.random.Generator) -> np.ndarray:
    """Their centres, as indices of the axial view."""
    head, even = scan.head, even_tissue(scan)
    middle = len(even) // 2
    purity = (
        ndimage.uniform_filter(even.astype(np.float32), np.ceil(14 / np.array(head.spacing)))[middle] * even[middle]
    )
    if not purity.any():
        raise MRSynthError("The scan has no even brain tissue to insert lesions into.")
    candidates = random.permutation(np.argwhere(purity >= 0.9 * purity.max()))
    apart = candidates[np.linalg.norm((candidates - candidates[0]) * head.spacing[1:], axis=1) > SITES_APART_MM]
    return np.array([(middle, *site) for site in (candidates[0], *apart[:1])]) * head.strides + head.starts
