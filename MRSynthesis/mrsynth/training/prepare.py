"""From cases to the slice cache."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from mrsynth.atomic import atomic_path, write_text
from mrsynth.models.description import Preprocessing
from mrsynth.registration.align import align
from mrsynth.synthesis.suitability import describe_source, summarise
from mrsynth.training.cache import INDEX
from mrsynth.training.slicing import slice_case
from mrsynth.volumes.files import read_volume

LEAST_MOVE_MM = 0.5  # a smaller correction is not worth the blur of resampling


def prepare_cache(
    cases: Sequence[dict[str, Path]], cache: Path, source: str, target: str, settings: Preprocessing, simulated: bool
) -> None:
    scales = {source: settings.source_scale, target: settings.target_scale}
    if simulated:
        source, scales = "t1", dict.fromkeys(("t1", "t2"), settings.target_scale)
    entries, measures = [], []
    for number, case in enumerate(cases):
        moving, fixed = read_volume(case[source]), read_volume(case[target])
        measures.append(describe_source(moving, source))
        slices = slice_case({source: _aligned(fixed, moving), target: fixed}, scales, settings, simulated)
        for name, array in slices.channels.items():
            with atomic_path(cache / f"{number:05}" / f"{name}.npy") as draft:
                np.save(draft, array.astype(np.float16))
        entry = {"channels": list(slices.channels), "usable": slices.usable, "neighbour_step": slices.neighbour_step}
        entries.append({"folder": f"{number:05}", **entry})
    statistics = summarise(measures)
    if simulated:  # only the geometry holds for a CT
        statistics = {name: span for name, span in statistics.items() if name.endswith("_mm")}
    write_text(cache / INDEX, json.dumps({"cases": entries, "statistics": statistics}))


def _aligned(fixed: sitk.Image, moving: sitk.Image) -> sitk.Image:
    """The source on the target's grid, so that the target stays as sharp as it was acquired."""
    transform = align(fixed, moving)
    centre = np.array(fixed.TransformContinuousIndexToPhysicalPoint([size / 2 for size in fixed.GetSize()]))
    moves = [
        np.linalg.norm(transform.TransformPoint(point) - point)
        for point in centre + 60 * np.vstack([np.eye(3), -np.eye(3)])
    ]
    if np.mean(moves) < LEAST_MOVE_MM:
        transform = sitk.Transform()
    air = float(sitk.GetArrayViewFromImage(moving).min())
    return sitk.Clamp(sitk.Resample(moving, fixed, transform, sitk.sitkBSpline, air, sitk.sitkFloat32), lowerBound=air)
