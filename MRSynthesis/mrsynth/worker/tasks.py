"""What the worker can be asked. Each task imports its part of the engine late: most need no torch."""

from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import SimpleITK as sitk

import mrsynth
from mrsynth.models.description import read_info
from mrsynth.progress import Progress
from mrsynth.synthesis.suitability import Unsuitable, best_model
from mrsynth.volumes import files
from mrsynth.volumes.checks import checked_values
from mrsynth.worker.messages import Doubt

if TYPE_CHECKING:
    from mrsynth.synthesis.synthesizer import Synthesizer

SAME_PLACE_MM = 0.1

TASKS: dict[str, Callable[..., Any]] = {}


def task(function: Callable[..., Any]) -> Callable[..., Any]:
    TASKS[function.__name__] = function
    return function


@task
def choose_model(source: sitk.Image, models: list[str], progress: Progress) -> Path | None:
    best = best_model(checked_values(source, "The input"), [read_info(Path(path)) for path in models])
    return best.path if best else None


@task
def synthesize(
    source: sitk.Image, model: str, device: str, expected_error: bool, force: bool, progress: Progress
) -> list[sitk.Image | None]:
    source = checked_values(source, "The input")
    progress(0, "Loading the model")
    try:
        result = _synthesizer(model, device)(source, uncertainty=expected_error, force=force, progress=progress)
    except Unsuitable as refusal:
        raise Doubt(str(refusal).partition("\n")[0]) from refusal  # its second line speaks of the command line
    return [result.image, result.expected_error]


@task
def synthesize_files(inputs: list[str], progress: Progress, **options: Any) -> list[dict[str, Any]]:
    return [asdict(outcome) for outcome in mrsynth.synthesize(inputs, progress=progress, **options)]


@task
def export(
    image: sitk.Image, destination: str, source_files: list[str], corners: list[list[float]], progress: Progress
) -> dict[str, bool]:
    """`corners` are those of the volume's first and last slice, in LPS mm, before any resampling."""
    progress(0.5, "Writing")
    path, sources = Path(destination), [Path(name) for name in source_files]
    files.refuse_overwriting([path], sources)
    if files.volume_suffix(path):
        files.write_volume(image, path)
        return {}
    from mrsynth.volumes.dicom_export import write_dicom
    from mrsynth.volumes.dicom_series import list_series

    sources = [source for source in sources if source.is_file() and not files.is_volume_file(source)]
    frames = [frame for series in list_series(sources) for frame in series.frames] if sources else []
    scanned = np.reshape([_corners(frame) for frame in frames], (-1, 1, 3))
    in_place = bool(frames) and np.linalg.norm(scanned - corners, axis=2).min(axis=0).max() < SAME_PLACE_MM
    write_dicom(image, path, sources if frames else (), moved=not in_place)
    return {"has_patient": bool(frames), "in_place": bool(in_place)}


def _corners(frame: Any) -> list[np.ndarray]:
    (rows, columns), (along, down, _) = frame.shape, frame.axes
    width, height = (columns - 1) * frame.spacing[1] * along, (rows - 1) * frame.spacing[0] * down
    return [frame.position + across * width + below * height for across, below in product((0, 1), repeat=2)]


def _synthesizer(model: str, device: str, reverse: bool = False) -> "Synthesizer":
    """Keep the last models loaded, unless the file has changed, as it does while a run trains."""
    return _load(read_info(Path(model)).identity, model, device, reverse)


@lru_cache(maxsize=2)
def _load(identity: str, model: str, device: str, reverse: bool) -> "Synthesizer":
    from mrsynth.synthesis.synthesizer import Synthesizer

    return Synthesizer(Path(model), device, reverse)
