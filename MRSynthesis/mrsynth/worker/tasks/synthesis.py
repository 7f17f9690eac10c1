"""Choosing and running a model."""

from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import SimpleITK as sitk

import mrsynth
from mrsynth.core.progress import Progress
from mrsynth.models.description import read_info
from mrsynth.synthesis.request import ALL_TARGETS
from mrsynth.synthesis.result import Synthesis
from mrsynth.synthesis.suitability import best_model
from mrsynth.volumes.files import read_volume
from mrsynth.volumes.provenance import OutputKind
from mrsynth.worker.tasks.patients import with_patients

if TYPE_CHECKING:
    from mrsynth.synthesis.synthesizer import Synthesizer


def choose_model(source: sitk.Image, models: list[str], progress: Progress) -> Path | None:
    """The first of the model files that suit `source` best."""
    best = best_model(read_volume(source, name="source"), [read_info(Path(path)) for path in models])
    return best.path if best else None


def synthesize(
    source: sitk.Image,
    further: dict[str, sitk.Image],
    patients: dict[str, Any],
    model: str,
    targets: list[str] | None,
    device: str,
    progress: Progress,
    **options: Any,
) -> dict[str, Any]:
    """The image and the expected error of each of the `targets`, or of all; and any `labels`.

    The `options` are those of `mrsynth.synthesize`.
    """
    first, *others = with_patients([source, *further.values()], **patients)
    progress(0, "Loading the model")
    made = mrsynth.synthesize(
        first,
        model=synthesizer(model, device),
        target="+".join(targets) if targets else ALL_TARGETS,
        further=dict(zip(further, others, strict=True)),
        progress=progress,
        **options,
    )
    results = [made] if isinstance(made, Synthesis) else list(made.values())
    return {
        "targets": [[result.image, result.expected_error] for result in results],
        "labels": results[0].outputs.get(OutputKind.LABELS),
    }


def synthesize_files(inputs: list[str], output: str, progress: Progress, **options: Any) -> list[dict[str, Any]]:
    return [asdict(outcome) for outcome in mrsynth.synthesize(inputs, output, progress=progress, **options)]


def synthesizer(model: str, device: str, reverse: bool = False) -> "Synthesizer":
    """Keeps the last models loaded, unless the file has changed, as it does while a run trains."""
    return _load(read_info(Path(model)).identity, model, device, reverse)


@lru_cache(maxsize=2)
def _load(identity: str, model: str, device: str, reverse: bool) -> "Synthesizer":
    from mrsynth.synthesis.synthesizer import Synthesizer

    return Synthesizer(Path(model), device, reverse)
