"""The intensity scales on which a synthetic image is scored."""

from dataclasses import dataclass

import numpy as np

from mrsynth.core.scales import CT_WINDOW_HU

TOP_LEVEL = 255.0
TOP_PERCENTILE = 99.5  # of the acquired MR's head, which becomes the top grey level
CHALLENGE_RANGE_HU = (-1024.0, 3000.0)  # the SynthRAD2023 challenge clips to this for PSNR and SSIM

Window = tuple[float, float]
"""The values that are black and white."""


@dataclass(frozen=True)
class Scale:
    """What the figures and the difference map are measured in."""

    text: str
    unit: str = "grey levels"
    low: float = 0  # PSNR and SSIM are taken over the range from `low` to `high`
    high: float = TOP_LEVEL
    colour_range: float = TOP_LEVEL / 2  # the colours of a difference map saturate here, the same for every case

    def __str__(self) -> str:
        return self.text

    @property
    def span(self) -> float:
        return self.high - self.low


MR_LEVELS = Scale(
    f"grey levels from 0 to {TOP_LEVEL:g} at the acquired head's {TOP_PERCENTILE:g}th percentile, "
    "with the interior's medians matched"
)
CT_WINDOW_LEVELS = Scale(f"grey levels from 0 to {TOP_LEVEL:g} for the window from 0 to {CT_WINDOW_HU:g} HU")
HOUNSFIELD = Scale("Hounsfield units", "HU", *CHALLENGE_RANGE_HU, 500.0)


def scale_for(is_ct: bool, all_in_hu: bool) -> Scale:
    """A CT is scored in Hounsfield units only if both sides have them, and otherwise within the brain window."""
    return MR_LEVELS if not is_ct else HOUNSFIELD if all_in_hu else CT_WINDOW_LEVELS


def mr_window(head: np.ndarray) -> Window:
    """The window of an acquired MR, from its values in the `head`."""
    return 0.0, float(np.percentile(head, TOP_PERCENTILE))


def matched_window(window: Window, acquired: np.ndarray, synthetic: np.ndarray) -> Window:
    """The `synthetic` values that correspond to an MR's `window`, by the gain that matches the interior's medians.

    An image without signal there has no such gain, and keeps the window.
    """
    ours, theirs = float(np.median(synthetic)), float(np.median(acquired))
    return (0.0, window[1] * ours / theirs) if min(ours, theirs) > 0 else window


def grey_levels(values: np.ndarray, window: Window) -> np.ndarray:
    """`values` as float32 grey levels, from 0 to 255 across the `window` and clipped to that range."""
    scaled = np.subtract(values, window[0], dtype=np.float32, order="C")
    scaled *= np.float32(TOP_LEVEL / (window[1] - window[0]))
    return scaled.clip(0, TOP_LEVEL, out=scaled)
