"""Strip the skull from CT, T1 or T2. Good for choosing regions and driving registration, not for measuring volumes."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk
from skimage.segmentation import watershed

from mrsynth.errors import MRSynthError
from mrsynth.preprocessing.axial import AxialView
from mrsynth.preprocessing.head import Head, find_head
from mrsynth.preprocessing.morphology import grow, main_parts, opened, shrink, solid

SCALP_MM = 7.0
BRIDGE_MM = 4.0  # half the width of what joins the brain to orbits and neck
SULCUS_MM = 6.0


def brain_mask(image: sitk.Image, contrast: str) -> sitk.Image:
    """The brain, with its ventricles and sulci, as uint8 on the image's own grid."""
    view = AxialView.of(image)
    head = find_head(view, contrast)
    brain = find_brain(head, contrast)
    if not brain.any():
        raise MRSynthError("No brain was found in the volume. Check that it is a head scan with the right voxel size.")
    return view.restore(replace(head, mask=brain).fine_mask(view.voxels.shape).view(np.uint8))


def find_brain(head: Head, contrast: str) -> np.ndarray:
    """The brain on the head's coarse grid: found in its widest slice, and followed up and down from there."""
    pixel_mm = max(head.spacing[1:])
    tissue, typical = _brain_like(head, contrast)
    inside = shrink(head.mask, round(SCALP_MM / pixel_mm))
    reach = max(1, round(BRIDGE_MM / pixel_mm))
    width = np.add.reduce([shrink(tissue, radius) for radius in range(1, 2 * reach + 1)], dtype=np.int8)
    seeds = shrink(typical, 1) & shrink(tissue, reach) & head.interior()
    widest = int(seeds.sum(axis=(1, 2)).argmax())
    drift = round(0.6 * head.spacing[0] / pixel_mm) + 1

    def flood(index: int, core: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        # Brain and scalp each flood the tissue, and meet at the narrowest bridge between them.
        markers = np.where(inside[index], seeds[index] & core[0], 2)
        flooded = (watershed(-width[index], markers, mask=tissue[index]) == 1) & bounds
        body = main_parts(opened(solid(flooded, 1), reach), 0.05)
        return solid(grow(body, 1) & flooded, round(SULCUS_MM / pixel_mm))

    brain = np.zeros_like(tissue)
    brain[widest] = flood(widest, seeds[[widest]], inside[[widest]])
    for step, end in ((1, len(brain)), (-1, -1)):
        for index in range(widest + step, end, step):
            previous = brain[[index - step]]
            brain[index] = flood(index, shrink(previous, drift + reach), grow(previous, drift))
    return brain


def _brain_like(head: Head, contrast: str) -> tuple[np.ndarray, np.ndarray]:
    """What could lie inside the skull, and what has just the value of grey or white matter."""
    if contrast == "ct":
        return (head.voxels > -15) & (head.voxels < 100), (head.voxels > 15) & (head.voxels < 55)
    zero = min(0.0, float(np.percentile(head.voxels[:, ::2, ::2], 5)))
    relative = head.voxels - zero
    level = np.median(relative[head.interior()])
    tissue = (relative > 0.65 * level) & (relative < (1.5 * level if contrast == "t1" else np.inf))
    return tissue, (relative > 0.8 * level) & (relative < 1.4 * level)
