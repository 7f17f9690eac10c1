"""What the anatomy network takes, and what its outputs mean. Training and synthesis share it. Needs only numpy."""

import numpy as np
from numpy.polynomial import legendre

from mrsynth.core.scales import BRAIN_HU, IntensityScale
from mrsynth.core.structures import STRUCTURES
from mrsynth.networks.anatomy_layout import CONTRASTS, DETAIL_ORDER, INPUTS, LABEL_ORDER, OUTPUTS, SEEN

CT_WINDOW = IntensityScale.CT_FULL.window
BRAIN_LEVEL, AIR_LEVEL = CT_WINDOW.to_levels(np.array([BRAIN_HU, -500.0])).tolist()
STEPS_MM = (2.5, 7.5)  # between a slice and its neighbour, as trained. Others count as the nearer of these
DETAIL_UNIT = 0.15  # in medians of the head's interior. So the outputs for detail are as large as the logits
MIDDLE_DEPTH_MM = 80.0  # below the top of the head: about the thalamus


def network_inputs(
    ct: np.ndarray, mr: np.ndarray, slices: np.ndarray, neighbour_step: int, step_mm: float, depths: np.ndarray
) -> np.ndarray:
    """The network's INPUTS for some `slices` of a scan, as (channel, slice, row, column) float32 of about unit size.

    Args:
        ct: (slice, row, column) on the ct-full scale, in pixels of 1 mm. The axes run superior, posterior, left.
        mr: The synthetic CONTRASTS of the same slices, along a first axis, in medians of the head's interior.
        slices: The indices of those that are wanted.
        neighbour_step: How many slices lie between a slice and its neighbour; 0 if each stands alone.
        step_mm: How far that is.
        depths: How far each slice of the scan lies below the top of the head, in mm; NaN if that is not known.
    """

    def image(name: str, offset: int) -> np.ndarray:
        rows = (slices + offset * neighbour_step).clip(0, len(ct) - 1)
        if name in CONTRASTS:
            return (mr[CONTRASTS.index(name), rows] - 1) * 2
        centred = ct[rows] - BRAIN_LEVEL
        return centred * 2 if name == "ct" else (centred * 12).clip(-2, 3)

    channels = {}
    for name, offsets in SEEN.items():
        channels[name] = image(name, 0)
        # Neighbours are given as differences, since those are what the detail follows.
        channels |= {f"{name}{offset:+}": image(name, offset) - channels[name] for offset in offsets}
    head = ct[slices] > AIR_LEVEL
    channels["row"], channels["column"] = _place(head.sum(axis=2))[:, :, None], _place(head.sum(axis=1))[:, None]
    depth = depths[slices, None, None]
    channels["depth"], channels["has_depth"] = np.nan_to_num(2 * (depth / MIDDLE_DEPTH_MM - 1)), np.isfinite(depth)
    channels["step"] = (np.clip(step_mm, *STEPS_MM) - np.mean(STEPS_MM)) / 2
    return np.stack([np.broadcast_to(channels[name], head.shape) for name in INPUTS], dtype=np.float32)


def label_weights(heights: np.ndarray) -> np.ndarray:
    """(height, output, score): from the network's outputs to its scores at `heights` within a slab, from -1 to 1.

    There is a logit for each of STRUCTURES, and then one for the patient's left.
    """
    weights = np.zeros((len(heights), len(OUTPUTS), len(STRUCTURES) + 1), np.float32)
    for index, structure in enumerate(STRUCTURES):
        terms = [OUTPUTS.index((structure.name, term)) for term in range(LABEL_ORDER + 1)]
        weights[:, terms, index] = legendre.legvander(heights, LABEL_ORDER)
    weights[:, OUTPUTS.index(("left", 0)), -1] = 1
    return weights


def detail_weights(heights: np.ndarray) -> np.ndarray:
    """(height, output, contrast): likewise to what each contrast has there beyond `slabs.resampling`."""
    weights = np.zeros((len(heights), len(OUTPUTS), len(CONTRASTS)), np.float32)
    for index, contrast in enumerate(CONTRASTS):
        weights[:, detail_channels(contrast), index] = legendre.legvander(heights, DETAIL_ORDER)[:, 1:]
    return weights


def detail_channels(contrast: str) -> list[int]:
    """The outputs that hold this contrast's coefficients of the polynomials from the first order up."""
    return [OUTPUTS.index((contrast, term)) for term in range(1, DETAIL_ORDER + 1)]


def _place(counts: np.ndarray) -> np.ndarray:
    """Each line's distance from the middle of its slice's head, in that head's spreads; from the lines' `counts`."""
    weights = counts + 0.1  # a slice without a head still has a middle
    weights /= weights.sum(axis=1, keepdims=True)
    lines = np.arange(counts.shape[1])
    offsets = lines - (weights @ lines)[:, None]
    return (offsets / np.sqrt((weights * offsets**2).sum(axis=1, keepdims=True))).clip(-3, 3)
