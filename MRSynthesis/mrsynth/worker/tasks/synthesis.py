"""Choosing and running a model."""

from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import SimpleITK as sitk

import mrsynth
from mrsynth.core.progress import Progress
from mrsynth.models.description import read_info
from mrsynth.synthesis.suitability import Unsuitable, best_model
from mrsynth.volumes.checks import checked_volume
from mrsynth.volumes.provenance import UNKNOWN, mark_synthetic, provenance_of
from mrsynth.worker.tasks.checks import check_one_patient, forcible

if TYPE_CHECKING:
    from mrsynth.synthesis.synthesizer import Synthesizer


def choose_model(source: sitk.Image, models: list[str], progress: Progress) -> Path | None:
    """The first of the model files that suit `source` best."""
    best = best_model(checked_volume(source, "The input"), [read_info(Path(path)) for path in models])
    return best.path if best else None


def synthesize(
    source: sitk.Image,
    further: dict[str, sitk.Image],
    patients: dict[str, Any],
    model: str,
    device: str,
    progress: Progress,
    **options: Any,
) -> list[list[sitk.Image | None]]:
    """The image and the expected error of each target. The `options` are those of `Synthesizer.all_targets`."""
    source = checked_volume(source, "The input")
    further = {contrast: checked_volume(scan, f"The {contrast.upper()} input") for contrast, scan in further.items()}
    warnings = check_one_patient(**patients, force=options["force"]) if further else []
    refusals: list[type[Exception]] = [Unsuitable]
    if further:
        from mrsynth.registration.align import AnatomyMismatch  # slow to import

        refusals.append(AnatomyMismatch)
    progress(0, "Loading the model")
    with forcible(*refusals):
        results = synthesizer(model, device).all_targets(source, further, progress=progress, **options)
    for result in results.values() if warnings else ():
        mark = provenance_of(result.image) or UNKNOWN
        mark_synthetic(result.image, replace(mark, warnings=(*warnings, *mark.warnings)))
    return [[result.image, result.expected_error] for result in results.values()]


def synthesize_files(inputs: list[str], progress: Progress, **options: Any) -> list[dict[str, Any]]:
    return [asdict(outcome) for outcome in mrsynth.synthesize(inputs, progress=progress, **options)]


def synthesizer(model: str, device: str, reverse: bool = False) -> "Synthesizer":
    """Keeps the last models loaded, unless the file has changed, as it does while a run trains."""
    return _load(read_info(Path(model)).identity, model, device, reverse)


@lru_cache(maxsize=2)
def _load(identity: str, model: str, device: str, reverse: bool) -> "Synthesizer":
    from mrsynth.synthesis.synthesizer import Synthesizer

    return Synthesizer(Path(model), device, reverse)
