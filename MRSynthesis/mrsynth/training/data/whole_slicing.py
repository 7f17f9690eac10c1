"""A label map as the anatomy network's training slices: whole heads are simulated, and the first model is run."""

from collections.abc import Iterator

import numpy as np
import SimpleITK as sitk
import torch
from numpy.polynomial import legendre

from mrsynth.core.scales import IntensityScale
from mrsynth.core.structures import STRUCTURES, THALAMUS, THIRD
from mrsynth.models.description import ModelInfo, Preprocessing
from mrsynth.networks.anatomy_layout import CONTRASTS, DETAIL_ORDER
from mrsynth.preprocessing.anatomy_channels import CT_WINDOW, DETAIL_UNIT, STEPS_MM, network_inputs
from mrsynth.preprocessing.slabs import along_slices, cell_edges, resampling
from mrsynth.synthesis.inference import SliceRunner
from mrsynth.training.data.cache import CaseSlices
from mrsynth.training.simulation.whole_channels import CHANNELS, HEIGHTS, LEFT, PLANES
from mrsynth.training.simulation.whole_heads import LabelMap, WholeHead

# A map gives one head in each range. Most CT has slices of 5 mm.
HEAD_STEPS_MM = ((STEPS_MM[0], 3.0), (STEPS_MM[0], 4.0), (3.5, 5.0), (4.6, 5.4), (4.6, 5.4), (5.0, STEPS_MM[1]))
LONE_SLICES = 8  # of each head, which are also shown without their neighbours


def slice_whole_heads(
    labels: sitk.Image, first_model: ModelInfo, settings: Preprocessing, seed: int
) -> Iterator[CaseSlices]:
    """A stack for each head that is simulated from a FreeSurfer-style label map, at random from the `seed`."""
    upright, random = sitk.DICOMOrient(labels, "LPS"), np.random.default_rng(seed)
    runner = SliceRunner(first_model)
    channels = [first_model.description.output_channel(contrast) for contrast in CONTRASTS]

    def inputs(
        hu: np.ndarray, head: WholeHead, slices: np.ndarray, step_mm: float, lone: bool
    ) -> tuple[np.ndarray, ...]:
        ct, each = CT_WINDOW.to_levels(hu), np.arange(len(hu))
        mr = IntensityScale.MR_MEDIAN.window.to_values(runner(ct, int(not lone), channels=channels).clip(-1, 1))
        mr *= head.maps["depth"][0, slices].numpy() > 0
        depths = np.full(len(hu), np.nan) if lone else head.depths
        return network_inputs(ct, mr, each, int(not lone), step_mm, depths), mr

    torch.manual_seed(seed)
    label_map = LabelMap.of(sitk.GetArrayFromImage(upright), upright.GetSpacing()[::-1])
    for steps in HEAD_STEPS_MM:
        step_mm = random.uniform(*steps)
        head = label_map.head(step_mm, settings.size, settings.pixel_mm, random)
        planes = head.labels.reshape(-1, PLANES, *head.labels.shape[1:]).swapaxes(0, 1)
        every, index = np.arange(len(head.depths)), planes[PLANES // 2] % LEFT
        brain = (index > 0).sum(axis=(1, 2)) + 1.0
        lone = random.choice(every, LONE_SLICES, p=brain**2 / np.square(brain).sum())
        stack, thick = inputs(head.ct(), head, every, step_mm, lone=False)
        alone, _ = inputs(head.ct(lone), head, lone, step_mm, lone=True)
        detail = _detail(head.mr, thick)
        # A lone slice gets no detail in use, so it teaches none.
        parts = [(stack, alone), (detail, 0 * detail[:, lone]), (planes, planes[:, lone])]
        arrays = [one for part in parts for one in torch.cat([torch.from_numpy(one).half() for one in part], 1).numpy()]
        # The few slices through the deep nuclei hold most of the structures, so they are drawn twice as often.
        deep = np.isin(index, [STRUCTURES.index(THALAMUS), STRUCTURES.index(THIRD)]).any(axis=(1, 2))
        usable = sorted([*range(len(every) + LONE_SLICES), *np.flatnonzero(deep).tolist()])
        yield CaseSlices(dict(zip(CHANNELS, arrays, strict=True)), usable)


def _detail(thin: np.ndarray, thick: np.ndarray) -> np.ndarray:
    """(contrast and order, slice, row, column): the polynomials that the `thin` truth has beyond the `thick` spline."""
    count = thick.shape[1]
    spline = resampling(cell_edges(0, count, PLANES), cell_edges(0, count * PLANES, 1))
    fit = np.linalg.pinv(legendre.legvander(HEIGHTS, DETAIL_ORDER))[1:].astype(np.float32) / DETAIL_UNIT
    rests = (true - along_slices(spline, own) for true, own in zip(thin, thick, strict=True))
    orders = [(fit @ rest.reshape(count, PLANES, -1)).swapaxes(0, 1) for rest in rests]
    return np.concatenate(orders).reshape(-1, *thick.shape[1:])
