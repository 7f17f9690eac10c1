"""The baseline that any model must beat: each source value becomes the target value that it most often meets."""

import numpy as np
import SimpleITK as sitk

from mrsynth.evaluation.metrics import RANGE
from mrsynth.evaluation.reference import HEAD, Reference, levels
from mrsynth.preprocessing.axial import AxialView
from mrsynth.preprocessing.head import find_head
from mrsynth.preprocessing.intensity import MR_WINDOW, source_window

CT_EDGES = np.r_[-500, -200, -50, -10:102:2, 150, 300, 600]  # HU
MR_EDGES = np.linspace(0, MR_WINDOW, 65)[1:-1]  # in medians of the head's interior


class BinnedSource:
    """A source volume as rows of the table, laid out like its axial view."""

    def __init__(self, source: sitk.Image, contrast: str) -> None:
        view = AxialView.of(source)
        head = find_head(view, contrast)
        edges = CT_EDGES
        if contrast != "ct":
            window = source_window("mr-median", head)
            edges = window.low + MR_EDGES * (window.high - window.low) / MR_WINDOW
        self.rows = np.stack([np.digitize(plane, edges).astype(np.uint8) for plane in view.voxels])
        self.size = len(edges) + 1
        self.head = head.fine_mask(view.voxels.shape)

    def joint_histogram(self, reference: Reference) -> np.ndarray:
        """The share of the head's voxels, by row and acquired grey level."""
        grey = levels(reference.sample(reference.view.voxels, HEAD), reference.window)
        bins = (np.arange(self.size + 1), np.arange(RANGE + 2) - 0.5)
        return np.histogram2d(reference.sample(self.rows, HEAD), grey, bins, density=True)[0]

    def translate(self, joint: np.ndarray, reference: Reference) -> np.ndarray:
        """Apply the table of each row's median, which minimises the MAE. The result is in the reference's units."""
        below = joint.cumsum(axis=1)
        seen = np.flatnonzero(below[:, -1])
        medians = (below < below[:, -1:] / 2).sum(axis=1)
        table = np.interp(np.arange(self.size), seen, medians[seen]) * np.ptp(reference.window) / RANGE
        return table.astype(np.float32)[self.rows] * self.head
