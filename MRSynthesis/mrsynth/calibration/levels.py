"""What is found out about a coarse scan, whichever its modality."""

from dataclasses import dataclass

import numpy as np

from mrsynth.calibration.background import Fills
from mrsynth.calibration.head import Head

SAMPLES = 50_000


@dataclass(frozen=True)
class Levels:
    head: Head  # with the stored values
    zero: float  # the stored value of 0 HU, or of no MR signal
    level: float  # above that zero
    false_air: Fills  # stored values that stand for air, and where they do
    cranium: np.ndarray | None = None  # of a CT
    zero_is_guessed: bool = False


def thinned(values: np.ndarray) -> np.ndarray:
    """An even sample of the flat `values`, large enough for any percentile."""
    return values[:: 1 + 2 * (values.size // (2 * SAMPLES))]  # an odd step does not fall in with the rows
