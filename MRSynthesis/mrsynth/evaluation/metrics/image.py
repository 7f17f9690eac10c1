"""The figures that compare two images, summed slice by slice so that memory stays flat.

In grey levels they are those of Jin et al. 2019 and of Kawahara and Nagata 2021. In Hounsfield units they are those of
the SynthRAD2023 challenge, and the overlap of bone.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy.special import entr

from mrsynth.core.devices import cpu_threads
from mrsynth.core.progress import Progress, silent
from mrsynth.core.threads import in_threads
from mrsynth.evaluation.metrics.scales import HOUNSFIELD, MR_LEVELS, TOP_LEVEL, Scale
from mrsynth.evaluation.metrics.similarity import MARGIN, WINDOW, inner_ssim, slice_ssim

RELATIVE_FLOOR = 10.0  # relative errors divide by the acquired value, so darker voxels are left out of them
MI_BINS = 64
BONE_ABOVE_HU = 200.0
SLAB_SLICES = 18  # that get their three-dimensional SSIM at once
MOST_THREADS = 8  # each holds a slab

# The column heading of each field of Metrics.
METRICS = {
    "mae": "MAE",
    "psnr": "PSNR (dB)",
    "ssim": "SSIM",
    "bone_dice": "Bone Dice",
    "contrast_kept": "Contrast kept (%)",
    "mse": "MSE",
    "relative_mae": "Relative MAE",
    "relative_mse": "Relative MSE",
    "relative_rmse": "Relative RMSE",
    "relative_psnr": "Relative PSNR (dB)",
    "mi": "MI (nats)",
}
MAIN_METRICS = ("mae", "psnr", "ssim")

Images = tuple[np.ndarray, np.ndarray, Mapping[str, np.ndarray]]
"""Synthetic values, acquired values, and each region's boolean mask by name: all of one shape."""


@dataclass(frozen=True)
class Metrics:
    """The metrics over one region. None stands for one that has no voxels to measure, or no meaning on the scale."""

    voxels: int = 0
    below_floor: int | None = None  # of those, left out of the relative errors
    mae: float | None = None
    psnr: float | None = None  # infinite for equal images
    ssim: float | None = None
    bone_dice: float | None = None
    contrast_kept: float | None = None  # of a lesion: in per cent of its acquired contrast against the brain
    mse: float | None = None
    relative_mae: float | None = None
    relative_mse: float | None = None
    relative_rmse: float | None = None
    relative_psnr: float | None = None
    mi: float | None = None
    slice_mae: dict[int, float] = field(default_factory=dict, repr=False)  # by index, for the region's slices

    def as_dict(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in METRICS}


def metrics_in(rows: Iterable[Mapping[str, float | None]]) -> list[str]:
    """The columns that a table of these `rows` needs: the main metrics, and any other that has a value."""
    present = {name for row in rows for name, value in row.items() if value is not None}
    return [name for name in METRICS if name in present or name in MAIN_METRICS]


def difference(synthetic: np.ndarray, acquired: np.ndarray) -> np.ndarray:
    """Synthetic minus acquired, in floating point whatever they are stored as."""
    return np.subtract(synthetic, acquired, dtype=np.float32)


def measure(
    read: Callable[[slice], Images], slices: int, scale: Scale = MR_LEVELS, progress: Progress = silent
) -> dict[str, Metrics]:
    """The figures of each region of a volume.

    Args:
        read: Gives the images of a range of axial slices, with their values on the `scale`. Several threads call it.
        slices: How many slices the volume has.
        scale: Decides which figures are taken.
        progress: Hears how far the work is.
    """
    tallies: dict[str, _Tally] = defaultdict(_Tally)
    for index, regions in enumerate(in_threads(partial(_slice_sums, read, scale), range(slices))):
        progress(index / slices, "Measuring")
        for name, (sums, joint) in regions.items():
            tallies[name].add(index, sums, joint)
    if scale == HOUNSFIELD:
        starts, threads = range(0, slices, SLAB_SLICES), min(MOST_THREADS, cpu_threads())
        for similarities in in_threads(partial(_challenge_ssim, read, slices), starts, threads):
            for name, sums in similarities.items():
                tallies[name].sums.update(sums)
    return {name: tally.metrics(scale) for name, tally in tallies.items()}


def _slice_sums(
    read: Callable[[slice], Images], scale: Scale, index: int
) -> dict[str, tuple[dict[str, float], np.ndarray | None]]:
    """By region: the sum of each term over one slice, and the joint histogram."""
    *slabs, masks = read(slice(index, index + 1))
    synthetic, acquired = (np.asarray(slab, np.float32)[0] for slab in slabs)
    in_hu = scale == HOUNSFIELD
    terms = _hounsfield_terms(synthetic, acquired) if in_hu else _grey_terms(synthetic, acquired)
    cells = None if in_hu else (_bin(synthetic) * MI_BINS + _bin(acquired)).ravel()
    # No region begins or ends within a run of pixels, so each term is summed once, however many regions there are.
    lines = {name: mask.ravel() for name, mask in masks.items()}
    starts = np.r_[0, 1 + np.flatnonzero(np.any([line[1:] != line[:-1] for line in lines.values()], axis=0))]
    runs = {name: np.add.reduceat(term.ravel(), starts, dtype=np.float64) for name, term in terms.items()}
    runs["voxels"] = np.diff(starts, append=synthetic.size)
    return {
        region: (
            {name: float(sums[line[starts]].sum()) for name, sums in runs.items()},
            None if cells is None else np.bincount(cells[line], minlength=MI_BINS**2),
        )
        for region, line in lines.items()
    }


def _grey_terms(synthetic: np.ndarray, acquired: np.ndarray) -> dict[str, np.ndarray]:
    error = np.abs(difference(synthetic, acquired))
    bright = (acquired >= RELATIVE_FLOOR).astype(np.float32)
    relative = error * bright / np.maximum(acquired, RELATIVE_FLOOR)
    terms = {"error": error, "square": error**2, "bright": bright, "relative": relative, "relative square": relative**2}
    if min(error.shape) >= WINDOW:
        terms["ssim"] = slice_ssim(synthetic, acquired, TOP_LEVEL)
    return terms


def _hounsfield_terms(synthetic: np.ndarray, acquired: np.ndarray) -> dict[str, np.ndarray]:
    """The challenge clips both images for the PSNR, but not for the MAE."""
    clipped = difference(*(image.clip(HOUNSFIELD.low, HOUNSFIELD.high) for image in (synthetic, acquired)))
    ours, theirs = synthetic > BONE_ABOVE_HU, acquired > BONE_ABOVE_HU
    error = np.abs(difference(synthetic, acquired))
    return {"error": error, "square": clipped**2, "our bone": ours, "their bone": theirs, "shared bone": ours & theirs}


def _challenge_ssim(read: Callable[[slice], Images], slices: int, start: int) -> dict[str, dict[str, float]]:
    """By region: the sum of the SSIM over a slab, and its number of voxels.

    As in the challenge, the windows are cubes, both images are air outside the region, and voxels whose window would
    leave the volume do not count. A stack that is thinner than a window is taken slice by slice.
    """
    axes, reach = ((0, 1, 2), 2 * MARGIN) if slices >= WINDOW else ((1, 2), 0)
    *images, masks = read(slice(start, start + SLAB_SLICES + reach))
    above_air = [np.clip(np.asarray(image, np.float32) - HOUNSFIELD.low, 0, HOUNSFIELD.span) for image in images]
    sums = {}
    for name, mask in masks.items():
        box = _box_around(mask)
        counted = mask[box][tuple(slice(MARGIN, -MARGIN) if axis in axes else slice(None) for axis in range(3))]
        if counted.any():
            first, second = (image[box] * mask[box] for image in above_air)
            similarity = inner_ssim(first, second, HOUNSFIELD.span, axes)[counted]
            sums[name] = {"ssim": float(similarity.sum(dtype=np.float64)), "ssim voxels": similarity.size}
    return sums


def _box_around(mask: np.ndarray) -> tuple[slice, ...]:
    """All slices, and the rows and columns that the windows of a region's voxels reach."""
    spans = (np.flatnonzero(mask.any(axis=others)) for others in ((0, 2), (0, 1)))
    return slice(None), *(slice(max(at[0] - MARGIN, 0), at[-1] + MARGIN + 1) if at.size else slice(0) for at in spans)


def _bin(values: np.ndarray) -> np.ndarray:
    return (values * np.float32(MI_BINS / (TOP_LEVEL + 1))).clip(0, MI_BINS - 1).astype(np.int16)


class _Tally:
    def __init__(self) -> None:
        self.sums: Counter[str] = Counter()
        self.joint = np.zeros(MI_BINS**2, np.int64)
        self.slice_mae: dict[int, float] = {}

    def add(self, index: int, sums: Mapping[str, float], joint: np.ndarray | None) -> None:
        if sums["voxels"]:
            self.sums.update(sums)
            self.slice_mae[index] = sums["error"] / sums["voxels"]
            if joint is not None:
                self.joint += joint

    def metrics(self, scale: Scale) -> Metrics:
        sums = self.sums
        if not (count := round(sums["voxels"])):
            return Metrics()
        mse, relative_mse = sums["square"] / count, _share(sums["relative square"], sums["bright"])
        joint = self.joint.reshape(MI_BINS, MI_BINS) / count
        information = float(entr(joint.sum(axis=0)).sum() + entr(joint.sum(axis=1)).sum() - entr(joint).sum())
        return Metrics(
            voxels=count,
            below_floor=count - round(sums["bright"]) if "bright" in sums else None,
            mae=sums["error"] / count,
            psnr=_decibels(mse, scale),
            ssim=sums["ssim"] / sums.get("ssim voxels", count) if "ssim" in sums else None,
            bone_dice=_share(2 * sums["shared bone"], sums["our bone"] + sums["their bone"]),
            mse=mse,
            relative_mae=_share(sums["relative"], sums["bright"]),
            relative_mse=relative_mse,
            relative_rmse=None if relative_mse is None else math.sqrt(relative_mse),
            relative_psnr=None if relative_mse is None else _decibels(relative_mse, scale),
            mi=information if joint.any() else None,
            slice_mae=self.slice_mae,
        )


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _decibels(mean_square: float, scale: Scale) -> float:
    return 10 * math.log10(scale.span**2 / mean_square) if mean_square else math.inf
