"""The drawn head as a FreeSurfer-style label map."""

import numpy as np

from mrsynth.testing.phantom import TISSUES, head_phantom

LABELS = {"air": 0, "scalp": 507, "bone": 515, "fluid": 24, "grey": 3, "white": 2}


def label_phantom(shape=(56, 72, 60), spacing=(3.0, 3.0, 3.0)):
    contrasts = ("ct", "t1", "t2")
    scans = np.stack([head_phantom(contrast, shape, spacing) for contrast in contrasts], axis=-1)
    levels = np.array([[TISSUES[name][contrast] for contrast in contrasts] for name in LABELS])
    labels = np.array([*LABELS.values()], np.int16)[np.abs(scans[..., None, :] - levels).sum(-1).argmin(-1)]
    z, y, x = (np.indices(shape).T * spacing - np.multiply(shape, spacing) / 2).T
    labels[np.sqrt(z**2 + (y - 5) ** 2 + x**2) < 7] = 10  # a thalamus
    labels[(x < 0) & np.isin(labels, (2, 3))] += 39  # the right hemisphere
    return labels, spacing
