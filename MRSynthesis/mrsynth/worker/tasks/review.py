"""Registration, scoring and reader studies."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import SimpleITK as sitk

import mrsynth
from mrsynth.calibration import calibrate
from mrsynth.core.progress import Progress
from mrsynth.models.catalogue import find_model
from mrsynth.registration.align import AnatomyMismatch
from mrsynth.registration.resampling import resample
from mrsynth.volumes.files import as_volume
from mrsynth.worker.tasks.checks import check_one_patient, forcible
from mrsynth.worker.tasks.synthesis import synthesizer

if TYPE_CHECKING:
    from mrsynth.evaluation.case.score import Evaluation


def register(
    fixed: sitk.Image,
    moving: sitk.Image,
    patients: dict[str, Any],
    kind: str,
    brain: bool,
    force: bool,
    progress: Progress,
) -> dict[str, Any]:
    """The `matrix` from fixed to moving points, in LPS; the registered `volume`; and `warnings`."""
    warnings = check_one_patient(**patients, force=force)
    with forcible(AnatomyMismatch):
        transform = mrsynth.register(fixed, moving, kind=kind, brain=brain, force=force, progress=progress)
    points = np.eye(4)[:, :3]  # the three unit points, then the origin
    mapped = np.array([transform.TransformPoint(point.tolist()) for point in points])
    matrix = np.eye(4)
    matrix[:3] = np.vstack([mapped[:3] - mapped[3], mapped[3]]).T
    moving = as_volume(moving)
    volume = resample(moving, as_volume(fixed), transform, zero=calibrate(moving).zero)
    return {"matrix": matrix.tolist(), "volume": volume, "warnings": warnings}


def compare(
    synthetic: sitk.Image,
    acquired: sitk.Image,
    patients: dict[str, Any],
    masks: dict[str, sitk.Image],
    masks_on_acquired: bool,
    **options: Any,
) -> dict[str, Any]:
    """The `options` are those of `mrsynth.evaluate`."""
    from mrsynth.evaluation.case.checks import Mismatch

    warnings = check_one_patient(**patients, force=options["force"])
    empty = [name for name, mask in masks.items() if not sitk.GetArrayViewFromImage(mask).any()]
    warnings += [f"The region '{name}' has no voxels." for name in empty]
    # A segment comes cropped to its voxels, and may fill that box.
    masks = {name: sitk.ConstantPad(mask, (1, 1, 1), (1, 1, 1)) for name, mask in masks.items() if name not in empty}
    if masks_on_acquired:  # on that grid, they move with it
        masks = {
            name: sitk.Resample(mask, acquired, sitk.Transform(), sitk.sitkNearestNeighbor)
            for name, mask in masks.items()
        }
    with forcible(Mismatch):
        found = _described(mrsynth.evaluate(synthetic, acquired, masks=masks, **options))
    found["warnings"] += warnings
    return found


def compare_cohort(**options: Any) -> dict[str, Any]:
    """The `options` are those of `mrsynth.compare`."""
    from mrsynth.evaluation.reports.tables import printed_tables

    scores = mrsynth.compare(**options)
    tables = [[table.title, table.caption, table.header, table.rows] for table in printed_tables(scores)]
    return {"tables": tables, "warnings": [*scores.notes(), *scores.warnings()]}


def check_cycle(
    source: sitk.Image, synthetic: sitk.Image, model: str, device: str, progress: Progress
) -> dict[str, Any]:
    from mrsynth.evaluation.case.score import cycle_check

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
        blinding.dataset_cases([Path(path) for path in datasets], chosen, device, progress)
        if datasets
        else (blinding.StudyCase(**case) for case in cases)
    )
    blinding.prepare_study(given, Path(folder), **options)


def _described(found: "Evaluation") -> dict[str, Any]:
    from mrsynth.evaluation.reports.case import readable_table

    names = ("acquired", "difference", "window", "alignment", "scale", "unit", "colour_range")
    return {
        **{name: getattr(found, name) for name in names},
        "table": readable_table(found),
        "figures": {region: figures.metrics() for region, figures in found.figures.items()},
        "slice_errors": found.slice_errors(),
        "warnings": list(found.warnings),
    }
