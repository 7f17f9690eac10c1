"""An acquired scan on another scan's grid, with the regions and the intensity scale that every score uses."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from mrsynth.errors import MRSynthError
from mrsynth.evaluation.alignment import same_grid
from mrsynth.evaluation.metrics import RANGE
from mrsynth.preprocessing.axial import AxialView
from mrsynth.preprocessing.brain import find_brain
from mrsynth.preprocessing.head import Head, find_head, guess_contrast
from mrsynth.preprocessing.intensity import CT_WINDOW_HU
from mrsynth.preprocessing.morphology import grow, opened
from mrsynth.registration.files import resample

COVERED, HEAD, BRAIN, INTERIOR = 1, 2, 4, 8  # bits of Reference.flags
REGIONS = {"head": HEAD, "brain": BRAIN, "whole slices": COVERED}
TOP_PERCENTILE = 99.5
MAX_LABELS = 255
MAX_SAMPLES = 2_000_000  # for medians and percentiles


class Reference:
    """Arrays are laid out like `view.voxels`: superior, posterior, left."""

    def __init__(
        self,
        acquired: sitk.Image,
        contrast: str,
        grid: sitk.Image,
        transform: sitk.Transform,
        masks: Mapping[str, sitk.Image] | None = None,
    ) -> None:
        """`transform` maps points of `grid` to those of `acquired`. The regions come from `acquired` alone."""
        self.contrast = contrast
        self.image = resample(acquired, grid, transform)
        self.view = AxialView.of(self.image)
        self.flags = self._on_grid(_flags(acquired, contrast), transform)
        self.flags[_blank_slices(AxialView.of(grid))] = 0
        if not (self.flags & INTERIOR).any():
            raise MRSynthError("The two volumes do not overlap in the head. Register them, or check the transform.")
        self.masks: dict[str, tuple[np.ndarray, int]] = {}
        for name, mask in (masks or {}).items():
            drawn_on_acquired = same_grid(mask, acquired) and not same_grid(mask, grid)
            self._add_mask(name, mask, transform if drawn_on_acquired else sitk.Transform())
        if contrast == "ct":
            self.window = (0.0, CT_WINDOW_HU)
        else:
            # Magnitude MR starts at zero. A standardised copy does not, and its background shows where zero went.
            zero = min(0.0, float(np.percentile(self.sample(self.view.voxels, COVERED), 1)))
            self.window = (zero, float(np.percentile(self.sample(self.view.voxels, HEAD), TOP_PERCENTILE)))

    @property
    def scale(self) -> str:
        """What the grey levels of every figure mean."""
        if self.contrast == "ct":
            return f"0 to {RANGE:g} for 0 to {CT_WINDOW_HU:g} HU"
        return f"0 to {RANGE:g} at the acquired head's {TOP_PERCENTILE:g}th percentile; interior medians matched"

    def sample(self, voxels: np.ndarray, region: int) -> np.ndarray:
        """The values in a region; of a large volume, those on an even subgrid."""
        step = 1 + int(np.sqrt(voxels.size / (4 * MAX_SAMPLES)))
        values = voxels[:, ::step, ::step][self.flags[:, ::step, ::step] & region > 0]
        return values if values.size else voxels[self.flags & region > 0]

    def window_of(self, synthetic: np.ndarray) -> tuple[float, float]:
        """The synthetic values that correspond to `window`: for MR, by the one gain that matches interior medians."""
        if self.contrast == "ct":
            return self.window
        zero, top = self.window
        ours, theirs = (float(np.median(self.sample(voxels, INTERIOR))) for voxels in (self.view.voxels, synthetic))
        if min(ours - zero, theirs) <= 0:
            raise MRSynthError("One volume has no signal inside the head. Check that both are MR, and aligned.")
        return 0.0, (top - zero) * theirs / (ours - zero)

    def slices(self, synthetic: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]]:
        """Each slice of `synthetic` and of the reference as grey levels, zero where not covered, and its masks."""
        window = self.window_of(synthetic)
        for index, flags in enumerate(self.flags):
            covered = flags > 0
            masks = {name: flags & bit > 0 for name, bit in REGIONS.items()}
            masks |= {name: covered & (labels[index] == label) for name, (labels, label) in self.masks.items()}
            yield (
                levels(synthetic[index], window) * covered,
                levels(self.view.voxels[index], self.window) * covered,
                masks,
            )

    def heights(self) -> list[float]:
        """The superior coordinate of each slice's centre, in mm."""
        stored, axis = self.view.stored, 2 - self.view.order[0]
        indices = np.tile((np.array(stored.GetSize()) - 1) / 2, (len(self.flags), 1))
        indices[:, axis] = np.arange(len(indices))[self.view.steps[0]]
        return [stored.TransformContinuousIndexToPhysicalPoint(index.tolist())[2] for index in indices]

    def _on_grid(self, labels: sitk.Image, transform: sitk.Transform) -> np.ndarray:
        moved = sitk.GetArrayFromImage(sitk.Resample(labels, self.view.stored, transform, sitk.sitkNearestNeighbor))
        return moved.transpose(self.view.order)[self.view.steps]

    def _add_mask(self, name: str, mask: sitk.Image, transform: sitk.Transform) -> None:
        voxels = sitk.GetArrayViewFromImage(mask)
        values = np.unique(voxels[voxels != 0])
        if len(values) > MAX_LABELS or (values % 1).any():
            raise MRSynthError(f"'{name}' is not a mask: give whole numbers, with at most {MAX_LABELS} labels.")
        labels = self._on_grid(mask, transform)
        for value in map(int, values.tolist() or [1]):
            region = f"{name}: label {value}" if len(values) > 1 else name
            self.masks[f"{region} (given)" if region in REGIONS else region] = (labels, value)


def levels(values: np.ndarray, window: tuple[float, float]) -> np.ndarray:
    """Grey levels from 0 to 255, as float32."""
    scaled = np.subtract(values, window[0], dtype=np.float32) * np.float32(RANGE / (window[1] - window[0]))
    return scaled.clip(0, RANGE, out=scaled)


def display_window(image: sitk.Image) -> tuple[float, float]:
    """A brain window for CT; for MR, nearly all of its range."""
    if guess_contrast(image) == "ct":
        return 0.0, CT_WINDOW_HU
    low, high = np.percentile(sitk.GetArrayViewFromImage(image)[:, ::4, ::4], [1, 99.8])
    return float(low), float(high)


def _flags(image: sitk.Image, contrast: str) -> sitk.Image:
    view = AxialView.of(image)
    head = find_head(view, contrast)
    flags = COVERED + HEAD * head.mask + BRAIN * find_brain(head, contrast) + INTERIOR * head.interior()
    fine = replace(head, mask=(flags * ~_padding(head)).astype(np.uint8)).fine_mask(view.voxels.shape)
    fine[_blank_slices(view)] = 0
    return view.restore(fine)


def _padding(head: Head) -> np.ndarray:
    """What an earlier resampling filled in beyond the scan. It can be told from air only if the air is noisy."""
    blank = head.voxels == head.voxels.min()
    air = grow(head.mask, 3) & ~head.mask
    return opened(blank, 2) & (2 * np.count_nonzero(blank & air) < np.count_nonzero(air))


def _blank_slices(view: AxialView) -> np.ndarray:
    return view.voxels.min(axis=(1, 2)) == view.voxels.max(axis=(1, 2))
