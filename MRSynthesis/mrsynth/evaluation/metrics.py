"""The metrics of Jin et al. 2019 and of Kawahara and Nagata 2021, summed slice by slice so that memory stays flat."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from scipy.special import entr
from skimage.metrics import structural_similarity

RANGE = 255.0
RELATIVE_FLOOR = 10.0  # relative errors divide by the acquired value, so darker voxels are left out of them
SSIM_WINDOW = 7
MI_BINS = 64
THREADS = min(8, os.cpu_count() or 1)

# The column heading of each field of Figures.
METRICS = {
    "mae": "MAE",
    "mse": "MSE",
    "psnr": "PSNR (dB)",
    "ssim": "SSIM",
    "rmae": "rMAE",
    "rmse": "rMSE",
    "rrmse": "rRMSE",
    "rpsnr": "rPSNR (dB)",
    "mi": "MI (nats)",
}
METHOD = (
    f"SSIM is taken per axial slice, in {SSIM_WINDOW} x {SSIM_WINDOW} windows. The relative errors (r...) leave out "
    f"voxels darker than {RELATIVE_FLOOR:g} in the acquired image; rPSNR is not a PSNR. MI uses {MI_BINS} bins a side."
)


@dataclass(frozen=True)
class Figures:
    """The metrics over one region, on a range of 0 to 255. None stands where there are no voxels to measure."""

    voxels: int = 0
    below_floor: int = 0  # of those, left out of the relative errors
    mae: float | None = None
    mse: float | None = None
    psnr: float | None = None  # infinite for equal images
    ssim: float | None = None
    rmae: float | None = None
    rmse: float | None = None  # the relative mean squared error, not a root
    rrmse: float | None = None
    rpsnr: float | None = None
    mi: float | None = None
    slice_mae: dict[int, float] = field(default_factory=dict)  # by index, for the slices that the region reaches

    def metrics(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in METRICS}


def difference(synthetic: np.ndarray, acquired: np.ndarray) -> np.ndarray:
    """Synthetic minus acquired, in floating point whatever they are stored as."""
    return np.subtract(synthetic, acquired, dtype=np.float32)


def measure(slices: Iterable[tuple[np.ndarray, np.ndarray, Mapping[str, np.ndarray]]]) -> dict[str, Figures]:
    """Figures by region, from each slice's synthetic values, acquired values and boolean masks by name."""
    tallies: dict[str, _Tally] = defaultdict(_Tally)
    numbered = enumerate(slices)
    with ThreadPoolExecutor(THREADS) as pool:
        while batch := list(islice(numbered, 2 * THREADS)):
            pending = [pool.submit(_terms, synthetic, acquired) for _, (synthetic, acquired, _) in batch]
            for (index, (synthetic, acquired, masks)), terms in zip(batch, pending, strict=True):
                cells = _bin(synthetic) * MI_BINS + _bin(acquired)
                for name, mask in masks.items():
                    tallies[name].add(index, terms.result(), cells, mask)
    return {name: tally.figures() for name, tally in tallies.items()}


def _terms(synthetic: np.ndarray, acquired: np.ndarray) -> list[np.ndarray]:
    """What is summed at each pixel, in the order that `_Tally.figures` unpacks."""
    synthetic, acquired = synthetic.astype(np.float32, copy=False), acquired.astype(np.float32, copy=False)
    error = np.abs(difference(synthetic, acquired))
    bright = acquired >= RELATIVE_FLOOR
    relative = error * bright / np.maximum(acquired, RELATIVE_FLOOR)
    if min(error.shape) < SSIM_WINDOW:
        similarity = np.full_like(error, np.nan)
    else:
        _, similarity = structural_similarity(synthetic, acquired, win_size=SSIM_WINDOW, data_range=RANGE, full=True)
    return [error, error**2, similarity, bright, relative, relative**2]


def _bin(values: np.ndarray) -> np.ndarray:
    return (values * np.float32(MI_BINS / (RANGE + 1))).clip(0, MI_BINS - 1).astype(np.int16)


class _Tally:
    def __init__(self) -> None:
        self.sums = np.zeros(6)
        self.joint = np.zeros(MI_BINS**2, np.int64)
        self.slice_mae: dict[int, float] = {}

    def add(self, index: int, terms: list[np.ndarray], cells: np.ndarray, mask: np.ndarray) -> None:
        if count := np.count_nonzero(mask):
            sums = [term[mask].sum(dtype=np.float64) for term in terms]
            self.sums += sums
            self.joint += np.bincount(cells[mask], minlength=MI_BINS**2)
            self.slice_mae[index] = float(sums[0] / count)

    def figures(self) -> Figures:
        if not (count := int(self.joint.sum())):
            return Figures()
        absolute, squared, similarity, bright, relative, relative_squared = self.sums.tolist()
        joint = self.joint.reshape(MI_BINS, MI_BINS) / count
        rmse = relative_squared / bright if bright else None
        return Figures(
            voxels=count,
            below_floor=count - round(bright),
            mae=absolute / count,
            mse=squared / count,
            psnr=_decibels(squared / count),
            ssim=None if math.isnan(similarity) else similarity / count,
            rmae=relative / bright if bright else None,
            rmse=rmse,
            rrmse=None if rmse is None else math.sqrt(rmse),
            rpsnr=None if rmse is None else _decibels(rmse),
            mi=float(entr(joint.sum(axis=0)).sum() + entr(joint.sum(axis=1)).sum() - entr(joint).sum()),
            slice_mae=self.slice_mae,
        )


def _decibels(mean_square: float) -> float:
    return 10 * math.log10(RANGE**2 / mean_square) if mean_square else math.inf
