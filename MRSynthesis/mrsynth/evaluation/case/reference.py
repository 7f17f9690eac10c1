"""An acquired scan on another scan's grid, with the regions and the intensity window that every score uses."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from mrsynth.calibration import Calibration
from mrsynth.calibration.morphology import dilate, opened
from mrsynth.core.contrasts import CT
from mrsynth.core.errors import Hint, MRSynthError
from mrsynth.core.notices import Notice
from mrsynth.core.scales import CT_WINDOW_HU
from mrsynth.evaluation.case.alignment import Alignment, MaskSpace
from mrsynth.evaluation.metrics.scales import HOUNSFIELD, Scale, Window, matched_window, mr_window
from mrsynth.registration.resampling import movement_mm, resample, same_grid
from mrsynth.reporting.pictures import Where
from mrsynth.volumes.axial import AxialView

COVERED, HEAD, BRAIN, INTERIOR, BLANK = 1, 2, 4, 8, 16  # bits of Reference.flags
REGIONS = {"head": HEAD, "brain": BRAIN, "whole slices": COVERED}
LABEL_MARK = ": label "  # between the name of a mask and the number of one of its labels
MAX_LABELS = 255
MAX_SAMPLES = 2_000_000  # for medians and percentiles
RIM_MM = 4.0  # half the thickness by which two outlines of one head may differ
STILL_MM = 1.0  # a mask is as good in either space if the scans lie no further apart
BONE_WINDOW_HU = (-500.0, 1500.0)  # shows air, soft tissue and bone


@dataclass(frozen=True)
class Mask:
    """A user's mask on the grid."""

    labels: np.ndarray
    regions: dict[str, int | None]  # the label of each region; None stands for every label, and comes first

    def of(self, label: int | None, where: Where) -> np.ndarray:
        """Whether each voxel has that `label`, in the part `where` of the volume."""
        return self.labels[where] != 0 if label is None else self.labels[where] == label


class Reference:
    """The scan that synthetic images are compared against. Its arrays run superior, posterior, left.

    Args:
        scan: The acquired scan, on its own grid. The head and the brain are found in it alone.
        grid: The source, or a synthetic image. Where its head reaches well into blank parts of `scan`, those count as
            not scanned.
        alignment: From points of `grid` to those of `scan`.
        masks: Further regions by name.
        mask_space: The scan that they were drawn on. By default, a mask on the grid of `scan` moves with that.
        every_label: Give each label a region of its own even in a mask that has only one.
    """

    def __init__(
        self,
        scan: Calibration,
        grid: Calibration | sitk.Image,
        alignment: Alignment,
        masks: Mapping[str, sitk.Image] | None = None,
        mask_space: MaskSpace | None = None,
        every_label: bool = False,
    ) -> None:
        self.is_ct, self.windowed = scan.modality is CT, scan.windowed
        self.alignment, self.warnings, transform = alignment, alignment.warnings, alignment.transform
        view = grid.view if isinstance(grid, Calibration) else AxialView.of(grid)
        self.flags = _on_grid(_flags(scan), view, transform)
        self._leave_out_unscanned(view, grid if isinstance(grid, Calibration) else None)
        if not any((plane & INTERIOR).any() for plane in self.flags):
            raise MRSynthError("The two volumes do not overlap in the head. Register them, or check the transform.")
        self.image = resample(scan.image, view.original, transform)
        self.view = AxialView.of(self.image)
        self.masks: list[Mask] = []
        for name, mask in (masks or {}).items():
            regions = _regions_of(name, labels_of(name, mask), every_label)
            moves = (mask_space or self._unstated_space(name, mask, scan.image)) == "acquired"
            self.masks.append(Mask(_on_grid(mask, self.view, transform if moves else sitk.Transform()), regions))
        self.window = (0.0, CT_WINDOW_HU) if self.is_ct else mr_window(self.sample(self.view.voxels, HEAD))

    def sample(self, voxels: np.ndarray, region: int, enough: int = MAX_SAMPLES) -> np.ndarray:
        """The values of `voxels` in the `region`, which is a bit of `flags`; of a large volume, an even selection."""
        step = 1 + int(np.sqrt(voxels.size / (4 * enough)))
        values = voxels[:, ::step, ::step][self.flags[:, ::step, ::step] & region > 0]
        return values if values.size else voxels[self.flags & region > 0]

    def window_of(self, synthetic: np.ndarray) -> Window:
        """The values of a `synthetic` MR that correspond to `window`."""
        theirs, ours = (self.sample(voxels, INTERIOR) for voxels in (self.view.voxels, synthetic))
        window = matched_window(self.window, theirs, ours)
        if window is self.window and synthetic.any():
            raise MRSynthError("One volume has no signal inside the head. Check that both are MR, and aligned.")
        return window

    def shown_window(self, scale: Scale) -> Window:
        """The window in which pictures show this scan when it is scored on that `scale`."""
        return BONE_WINDOW_HU if scale == HOUNSFIELD else self.window

    def regions(self, where: Where) -> dict[str, np.ndarray]:
        """Each region's boolean mask, in the part `where` of the volume."""
        flags = np.ascontiguousarray(self.flags[where])
        regions = {name: flags & bit > 0 for name, bit in REGIONS.items()}
        for mask in self.masks:
            regions |= {name: (flags > 0) & mask.of(label, where) for name, label in mask.regions.items()}
        return regions

    def head_and_brain(self, where: Where) -> tuple[np.ndarray, np.ndarray]:
        return self.flags[where] & HEAD > 0, self.flags[where] & BRAIN > 0

    def heights(self) -> list[float]:
        """The superior coordinate of each slice's centre, in mm."""
        stored, axis = self.view.stored, 2 - self.view.order[0]
        indices = np.tile((np.array(stored.GetSize()) - 1) / 2, (len(self.flags), 1))
        indices[:, axis] = np.arange(len(indices))[self.view.steps[0]]
        return [stored.TransformContinuousIndexToPhysicalPoint(index.tolist())[2] for index in indices]

    def _unstated_space(self, name: str, mask: sitk.Image, acquired: sitk.Image) -> MaskSpace:
        """Warns where it matters, and the mask has the grid of both scans or of neither."""
        on_acquired = same_grid(mask, acquired)
        space: MaskSpace = "acquired" if on_acquired else "source"
        if on_acquired == same_grid(mask, self.image) and movement_mm(self.alignment.transform, self.image) > STILL_MM:
            text = f"The scans lay apart, and the mask '{name}' was taken as drawn on the {space} scan."
            self.warnings += (Notice("mask-space", text, hint=Hint("mask_space", "say which it was drawn on")),)
        return space

    def _leave_out_unscanned(self, grid: AxialView, scan: Calibration | None) -> None:
        """Blank voxels are air, whether a scanner or a resampling set them, except where the other image has head."""
        for index in _blank_slices(grid, scan):
            if (self.flags[index] & INTERIOR).any():
                self.flags[index] = 0
        if scan is None:
            return
        outline = scan.head
        coarse = self.flags[np.ix_(*map(outline.positions, range(3)))]
        rim = max(1, round(RIM_MM / outline.spacing[1]))
        missing = dilate(opened((coarse & BLANK > 0) & outline.mask, rim), rim)
        if missing.any():
            for flags, inside in zip(self.flags, outline.fine_mask(grid.voxels.shape, missing), strict=True):
                if inside.any():
                    flags[inside & (flags & BLANK > 0) if (flags & HEAD).any() else slice(None)] = 0


def _flags(scan: Calibration) -> sitk.Image:
    head = scan.head
    blank = opened(head.voxels <= scan.modality.air, 2) & ~head.mask
    flags = COVERED + HEAD * head.mask + BRAIN * scan.brain + INTERIOR * head.interior() + BLANK * blank
    fine = head.fine_mask(scan.view.voxels.shape, flags.astype(np.uint8))
    fine[_blank_slices(scan.view, scan)] = COVERED | BLANK
    return scan.view.restore(fine)


def _blank_slices(view: AxialView, scan: Calibration | None) -> list[int]:
    """With those that the calibration has filled in."""
    sparse = view.voxels[:, ::4, ::4]
    even = np.flatnonzero(sparse.min(axis=(1, 2)) == sparse.max(axis=(1, 2))).tolist()
    blank = [index for index in even if view.voxels[index].min() == view.voxels[index].max()]
    return [*blank, *(scan.empty_slices if scan else ())]


def _on_grid(labels: sitk.Image, view: AxialView, transform: sitk.Transform) -> np.ndarray:
    if transform.GetTransformEnum() != sitk.sitkIdentity or not same_grid(labels, view.stored):
        labels = sitk.Resample(labels, view.stored, transform, sitk.sitkNearestNeighbor)
    return sitk.GetArrayFromImage(labels).transpose(view.order)[view.steps]


def labels_of(name: str, mask: sitk.Image) -> list[int]:
    """The values in a `mask` other than 0. An image that is no mask is refused under this `name`."""
    voxels = sitk.GetArrayViewFromImage(mask)
    labels = np.unique(voxels[voxels != 0])
    if len(labels) > MAX_LABELS or (labels % 1).any():
        raise MRSynthError(f"'{name}' is not a mask: give whole numbers, with at most {MAX_LABELS} labels.")
    return list(map(int, labels.tolist()))


def _regions_of(name: str, labels: list[int], every_label: bool) -> dict[str, int | None]:
    regions: dict[str, int | None] = {f"{name} (given)" if name in REGIONS else name: None}
    if every_label or len(labels) > 1:
        regions |= {f"{name}{LABEL_MARK}{label}": label for label in labels}
    return regions
