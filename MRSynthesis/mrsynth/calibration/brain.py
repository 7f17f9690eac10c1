"""Strip the skull from CT or MR. Good for choosing regions and driving registration, not for measuring volumes."""

import numpy as np

from mrsynth.calibration import thresholds as limit
from mrsynth.calibration.head import Head
from mrsynth.calibration.morphology import dilate, erode, erode_from_edges, main_parts, opened, solid, within
from mrsynth.calibration.quality.noise import noise_of
from mrsynth.core.contrasts import CT, Modality


def find_brain(head: Head, modality: Modality) -> np.ndarray:
    """The brain on the coarse grid of the `head`: found in its widest slice, and followed up and down from there.

    The voxels of `head` are `Calibration.standard_voxels` of a scan of this `modality`.
    """
    from skimage.segmentation import watershed  # slow to import, and synthesis needs no brain mask

    pixel_mm = max(head.spacing[1:])
    tissue, typical = _ct_brain_like(head) if modality is CT else _mr_brain_like(head)
    inside = erode(head.mask, round(limit.BRAIN_TO_SKIN_MM[0] / pixel_mm))
    reach = max(1, round(limit.BRIDGE_MM / pixel_mm))
    width = np.add.reduce([erode(tissue, radius) for radius in range(1, 2 * reach + 1)], dtype=np.int8)
    seeds = erode(typical, 1) & erode(tissue, reach) & head.interior()
    widest = int((seeds.sum(axis=(1, 2)) * (head.depths < limit.CRANIUM_HEIGHT_MM)).argmax())
    drift = round(0.6 * head.spacing[0] / pixel_mm) + 1

    def flood(index: int, core: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        # Brain and scalp each flood the tissue, and meet at the narrowest bridge between them.
        markers = np.where(inside[index], seeds[index] & core[0], 2)
        flooded = (watershed(-width[index], markers, mask=tissue[index]) == 1) & bounds
        body = main_parts(opened(solid(flooded, 1), reach), 0.05)
        return solid(dilate(body, 1) & flooded, round(limit.SULCUS_MM / pixel_mm))

    brain = np.zeros_like(tissue)
    brain[widest] = flood(widest, seeds[[widest]], inside[[widest]])
    for step, end in ((1, len(brain)), (-1, -1)):
        for index in range(widest + step, end, step):
            previous = brain[[index - step]]
            if not previous.any():
                break
            brain[index] = flood(index, erode(previous, drift + reach), dilate(previous, drift))
    return brain


def _ct_brain_like(head: Head) -> tuple[np.ndarray, np.ndarray]:
    """What could lie inside the skull, and what has just the value of grey or white matter."""
    slices = head.upper_slices()
    is_noisy = noise_of(head.voxels[slices], head.deep(slices)) > limit.NOISE_TO_SMOOTH_HU
    hu = head.smoothed_voxels if is_noisy else head.voxels
    return within(hu, limit.CAVITY_HU), within(hu, limit.PARENCHYMA_HU)


def _mr_brain_like(head: Head) -> tuple[np.ndarray, np.ndarray]:
    """The same for MR. What is as bright as fat is not brain, unless the brain has bright fluid or lesions."""
    voxels, slices = head.voxels, head.upper_slices()
    deep = voxels[slices][erode_from_edges(head.mask[slices], round(limit.CLEAR_OF_MARROW_MM / head.pixel_mm))]
    has_bright_parts = np.count_nonzero(deep > limit.MR_FAT) > 0.01 * deep.size
    tissue = (voxels > limit.MR_TISSUE) & (has_bright_parts | (voxels < limit.MR_FAT))
    return tissue, within(voxels, limit.MR_PARENCHYMA)
