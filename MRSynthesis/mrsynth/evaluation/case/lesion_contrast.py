"""How much of a real lesion's contrast against the brain a synthetic image keeps."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from mrsynth.evaluation.case.reference import BRAIN, Mask, Reference
from mrsynth.evaluation.metrics.scales import CT_WINDOW_LEVELS, Scale

# A share of a fainter contrast would be mostly noise.
LEAST_MR_CONTRAST, LEAST_CT_CONTRAST_HU = 5.0, 3.0
LEAST_ML = 0.03  # a sphere of about 4 mm
LESION_FIELDS = ("Mask", "Volume (ml)", "Acquired contrast", "Synthetic contrast", "Kept (%)")  # as columns


@dataclass(frozen=True)
class Lesion:
    """One connected part of a mask. Its contrast is in per cent of the brain's intensity for MR, and in HU for CT."""

    mask: str
    millilitres: float
    acquired: float
    synthetic: float
    kept: float | None  # per cent; negative if the lesion is drawn the other way round, None if it is too faint


def lesion_contrast(
    synthetic: np.ndarray, acquired: Reference, scale: Scale
) -> tuple[dict[str, float | None], list[Lesion]]:
    """The per cent of contrast kept in each region of the user's masks, and each lesion in them, largest first.

    Contrast is the mean in the lesion against the median of the brain outside the mask. A mask that takes up most of
    the brain marks no lesion, and is passed over.

    Args:
        synthetic: The synthetic voxels, laid out like those of `acquired`.
        acquired: The acquired scan, with the masks.
        scale: If this is the CT window, the lesions are measured within that.
    """
    kept: dict[str, float | None] = {}
    lesions: list[Lesion] = []
    for mask in acquired.masks:
        healthy = acquired.sample(mask.labels, BRAIN) == 0
        inside = (mask.labels != 0) & (acquired.flags > 0)
        if 2 * np.count_nonzero(healthy) <= healthy.size or not inside.any():
            continue
        (box,) = ndimage.find_objects(inside.view(np.uint8))
        theirs, ours = (
            _against_brain(voxels[box][inside[box]], acquired.sample(voxels, BRAIN)[healthy], acquired, scale)
            for voxels in (acquired.view.voxels, synthetic)
        )
        for name, label in mask.regions.items():
            if (chosen := mask.of(label, box)[inside[box]]).any():
                kept[name] = _kept(float(ours[chosen].mean()), float(theirs[chosen].mean()), acquired)
        lesions += _each_lesion(mask, inside[box], ours, theirs, acquired)
    return kept, sorted(lesions, key=lambda lesion: -lesion.millilitres)


def _against_brain(lesion: np.ndarray, brain: np.ndarray, acquired: Reference, scale: Scale) -> np.ndarray:
    level, lesion = float(np.median(brain)), lesion.astype(np.float64)
    if not acquired.is_ct:
        return 100 * (lesion / level - 1) if level > 0 else np.zeros_like(lesion)
    return (lesion.clip(*acquired.window) if scale == CT_WINDOW_LEVELS else lesion) - level


def _each_lesion(
    mask: Mask, inside: np.ndarray, ours: np.ndarray, theirs: np.ndarray, acquired: Reference
) -> list[Lesion]:
    """`ours` and `theirs` hold the contrast of each voxel that is `inside`."""
    parts = ndimage.label(inside, np.ones((3, 3, 3)))[0][inside] - 1
    sizes = np.bincount(parts)
    millilitres = sizes * np.prod(acquired.view.spacing) / 1000
    rows = np.c_[millilitres, np.bincount(parts, theirs) / sizes, np.bincount(parts, ours) / sizes]
    return [
        Lesion(next(iter(mask.regions)), volume, real, drawn, _kept(drawn, real, acquired))
        for volume, real, drawn in rows[millilitres >= LEAST_ML].tolist()
    ]


def _kept(synthetic: float, real: float, acquired: Reference) -> float | None:
    least = LEAST_CT_CONTRAST_HU if acquired.is_ct else LEAST_MR_CONTRAST
    return 100 * synthetic / real if abs(real) >= least else None
