"""The baseline that any model must beat: each source value becomes the median of the target values that it meets."""

import numpy as np

from mrsynth.calibration import Calibration
from mrsynth.core.contrasts import CT, MR
from mrsynth.core.scales import MR_WINDOW
from mrsynth.evaluation.case.reference import HEAD, Reference
from mrsynth.evaluation.metrics.scales import CHALLENGE_RANGE_HU, TOP_LEVEL

CT_EDGES_HU = np.r_[-500, -200, -50, -10:102:2, 150, 300, 600]
MR_ROWS = 64  # from zero to MR_WINDOW times the brain's level
SAMPLES = 300_000  # of one head: thousands for each row's median


class BinnedSource:
    """A `source` volume as rows of the table, laid out like its axial view."""

    def __init__(self, source: Calibration) -> None:
        if source.modality is CT:
            low, step = CT_EDGES_HU[0] - 1, 1.0
            row_of_step = np.digitize(np.arange(low, CT_EDGES_HU[-1] + 1), CT_EDGES_HU).astype(np.uint8)
        else:
            low, step = 0, MR_WINDOW * max(source.level, 1e-9) / MR_ROWS
            row_of_step = np.arange(MR_ROWS, dtype=np.uint8)
        self._size = int(row_of_step[-1]) + 1
        self._rows = np.empty(source.view.voxels.shape, np.uint8)
        for rows, plane in zip(self._rows, source.view.voxels, strict=True):
            steps = np.subtract(plane, low, dtype=np.float32) / np.float32(step)
            rows[:] = row_of_step.take(steps.clip(0, len(row_of_step) - 1).astype(np.intp))
        self._head = source.head.fine_mask(self._rows.shape)

    def joint_histogram(self, acquired: Reference) -> np.ndarray:
        """The share of the head's voxels, by row and by the value in `acquired`: in whole HU, or in grey levels."""
        values = _column_values(acquired)
        places = (acquired.sample(acquired.view.voxels, HEAD, SAMPLES) - values[0]) / (values[1] - values[0])
        cells = acquired.sample(self._rows, HEAD, SAMPLES).astype(np.intp) * len(values)
        cells += np.rint(places).clip(0, len(values) - 1).astype(np.intp)
        counts = np.bincount(cells, minlength=self._size * len(values)).reshape(self._size, -1)
        return (counts / len(cells)).astype(np.float32)

    def translate(self, joint: np.ndarray, acquired: Reference) -> np.ndarray:
        """Give each row its median in `joint`, which minimises the MAE. The result is in the units of `acquired`."""
        below = joint.cumsum(axis=1)
        seen = np.flatnonzero(below[:, -1])
        medians = _column_values(acquired)[(below < below[:, -1:] / 2).sum(axis=1)]
        table = np.interp(np.arange(self._size), seen, medians[seen]).astype(np.float32)
        return np.where(self._head, table[self._rows], np.float32((CT if acquired.is_ct else MR).air))


def _column_values(acquired: Reference) -> np.ndarray:
    if acquired.is_ct:
        return np.arange(CHALLENGE_RANGE_HU[0], CHALLENGE_RANGE_HU[1] + 1)
    return np.linspace(*acquired.window, int(TOP_LEVEL) + 1)
