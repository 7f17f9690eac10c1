"""Figures as people read them, in a terminal, a report or a paper."""

import math
from collections.abc import Sequence
from dataclasses import astuple

from mrsynth.evaluation.metrics.image import BONE_ABOVE_HU, METRICS, MI_BINS, RELATIVE_FLOOR
from mrsynth.evaluation.metrics.lesion_contrast import LESION_FIELDS, Lesion
from mrsynth.evaluation.metrics.scales import HOUNSFIELD, Scale
from mrsynth.evaluation.metrics.similarity import WINDOW
from mrsynth.reporting.tables import Table

DECIMALS = {"mae": 1, "psnr": 1, "contrast_kept": 0, "mse": 0, "rpsnr": 1}  # the others have three
MISSING = "-"
LESION_CONTRAST = (
    "A lesion's contrast is its mean against the median of the brain outside its mask, in per cent for MR and in HU "
    "for CT. A negative share kept means that the synthetic image draws it the other way round, and a dash means that "
    "it is too faint in the acquired scan to tell."
)


def figure_text(value: float | None, metric: str, more_decimals: int = 0) -> str:
    """The `value` of a `metric`, with the decimals that suit it."""
    if value is None:
        return MISSING
    return f"{value:z.{DECIMALS.get(metric, 3) + more_decimals}f}" if math.isfinite(value) else "infinite"


def probability_text(value: float | None) -> str:
    """A p-value as journals print it."""
    return MISSING if value is None else "< 0.001" if value < 0.001 else f"{value:.3f}"


def metric_heading(metric: str, scale: Scale) -> str:
    """The name of a `metric`, with its unit if that is HU."""
    return "MAE (HU)" if (metric, scale) == ("mae", HOUNSFIELD) else METRICS[metric]


def lesion_table(lesions: Sequence[Lesion]) -> Table:
    """One row for each of the `lesions`."""
    return list(LESION_FIELDS), [list(astuple(lesion)) for lesion in lesions]


def method_text(scale: Scale) -> str:
    """How the figures on that `scale` were taken."""
    text = f"The scale is {scale.text}. Only voxels that both scans cover count."
    if scale is HOUNSFIELD:
        return (
            f"{text} MAE, PSNR and SSIM are defined as in the SynthRAD2023 challenge, over the range from "
            f"{scale.low:g} to {scale.high:g} HU. Bone is what lies above {BONE_ABOVE_HU:g} HU."
        )
    return (
        f"{text} SSIM is taken in each axial slice, in windows of {WINDOW} x {WINDOW} pixels. The relative errors "
        f"(rMAE to rPSNR) leave out voxels darker than {RELATIVE_FLOOR:g} in the acquired image, and rPSNR is not a "
        f"PSNR. MI uses {MI_BINS} bins for each image."
    )
