"""Registration, scoring and reader studies."""

from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import SimpleITK as sitk

import mrsynth
from mrsynth.calibration import calibrate
from mrsynth.core.progress import Progress
from mrsynth.models.catalogue import find_model
from mrsynth.registration.resampling import resample
from mrsynth.volumes.files import read_volume
from mrsynth.worker.tasks.patients import with_patients
from mrsynth.worker.tasks.synthesis import synthesizer

if TYPE_CHECKING:
    from mrsynth.evaluation.case.alignment import MaskSpace
    from mrsynth.evaluation.evaluate import Evaluation


def register(fixed: sitk.Image, moving: sitk.Image, patients: dict[str, Any], **options: Any) -> dict[str, Any]:
    """The `matrix` from fixed to moving points, in LPS; the registered `volume`; and `warnings`.

    The `options` are those of `mrsynth.register`.
    """
    fixed_scan, moving_scan = with_patients([fixed, moving], **patients)
    transform = mrsynth.register(fixed_scan, moving_scan, **options)
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = np.reshape(transform.GetMatrix(), (3, 3)), transform.TransformPoint((0.0, 0.0, 0.0))
    moving = read_volume(moving)
    volume = resample(moving, read_volume(fixed), transform, zero=calibrate(moving).zero)
    return {"matrix": matrix.tolist(), "volume": volume, "warnings": transform.warnings}


def compare(
    synthetic: sitk.Image,
    acquired: sitk.Image,
    patients: dict[str, Any],
    masks: dict[str, sitk.Image],
    masks_on_acquired: bool,
    **options: Any,
) -> dict[str, Any]:
    """The `options` are those of `mrsynth.evaluate`."""
    # A segment comes cropped to its voxels, and may be as thin as one of them.
    masks = {name: sitk.ConstantPad(mask, (1, 1, 1), (1, 1, 1)) for name, mask in masks.items()}
    made, real = with_patients([synthetic, acquired], **patients)
    space: MaskSpace = "acquired" if masks_on_acquired else "source"
    return _described(mrsynth.evaluate(made, real, masks=masks, mask_space=space, **options))


def compare_cohort(**options: Any) -> dict[str, Any]:
    """The `options` are those of `mrsynth.compare`."""
    from mrsynth.evaluation.reports.tables import printed_summaries

    scores = mrsynth.compare(**options)
    return {"tables": [astuple(table) for table in printed_summaries(scores)], "warnings": scores.warnings}


def check_cycle(
    source: sitk.Image, synthetic: sitk.Image, model: str, device: str, progress: Progress
) -> dict[str, Any]:
    from mrsynth.evaluation.evaluate import cycle_check

    found = cycle_check(source, synthetic, synthesizer(model, device, reverse=True), progress)
    return _described(found) | {"rebuilt": found.synthetic}


def prepare_study(
    folder: str,
    cases: list[dict[str, Any]],
    datasets: list[str],
    models: list[list[str]],
    device: str,
    progress: Progress,
    **options: Any,
) -> None:
    """Of the `cases` from the scene, or else of the `datasets`. Each of the `models` is a file and a target."""
    from mrsynth.evaluation import blinding

    progress(0, "Preparing the study")
    chosen = [find_model(Path(path), target) for path, target in models]
    given = (
        blinding.dataset_cases(datasets, chosen, device, progress)
        if datasets
        else (blinding.StudyCase(**case) for case in cases)
    )
    blinding.prepare_study(given, Path(folder), **options)


def _described(found: "Evaluation") -> dict[str, Any]:
    from mrsynth.evaluation.reports.tables import case_table

    return {
        **{name: getattr(found, name) for name in ("acquired", "difference", "alignment", "unit", "warnings")},
        "scale": found.scale.text,
        "colour_range": found.scale.colour_range,
        "table": case_table(found, every_metric=True),
        "main_table": case_table(found),
        "figures": {region: metrics.as_dict() for region, metrics in found.figures.items()},
        "slice_errors": found.slice_errors(),
    }
