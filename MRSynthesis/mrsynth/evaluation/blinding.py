"""Prepare a reader study in which only the anatomy can tell an acquired slice from a synthetic one."""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from mrsynth.calibration import Calibration, calibrate
from mrsynth.calibration.morphology import erode
from mrsynth.core.contrasts import CT
from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import FailedCheck
from mrsynth.core.progress import Progress, part, silent
from mrsynth.core.scales import CT_WINDOW_HU
from mrsynth.evaluation import study
from mrsynth.evaluation.case.alignment import AlignmentKind, CaseSettings, align_case
from mrsynth.evaluation.case.reference import BRAIN, HEAD, INTERIOR, Reference
from mrsynth.evaluation.case.synthetic import SyntheticImage
from mrsynth.evaluation.cohort.cases import Cohort
from mrsynth.models.description import ModelInfo
from mrsynth.outputs import Outputs, PathName, as_path
from mrsynth.reporting.pictures import display_window, grey, upright
from mrsynth.volumes.axial import AxialView

FINEST_PIXEL_MM = 1.0  # what the networks draw, however fine the source's grid
FIELD_MM = 240.0
SLICE_GAP_MM = 4.0  # nearer slices would be recognised as one

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudyCase:
    """One visit of one patient.

    Args:
        source: The scan that the models were given.
        acquired: The real scan of the contrast that they make.
        synthetic: Their volumes, by model name. They overlie the source.
        alignment: How `acquired` is laid over the source: "rigid", "affine", "aligned" or a transform.
        patient: Equal for the visits of one person, so that the intervals count them once. It is not stored.
    """

    source: sitk.Image
    acquired: sitk.Image
    synthetic: Mapping[str, sitk.Image]
    alignment: AlignmentKind | sitk.Transform = "rigid"
    patient: str = ""


@dataclass(frozen=True)
class _Slice:
    case: int
    patient: int
    height_mm: float
    pixel_mm: float
    source: np.ndarray
    images: dict[str | None, np.ndarray]  # by model; None is the acquired one


def prepare_study(
    cases: Iterable[StudyCase],
    folder: PathName,
    *,
    key: PathName | None = None,
    seed: int = 0,
    detections: int = 40,
    ratings: int = 10,
    overwrite: bool = False,
) -> study.Study:
    """Write a study, and return it as its first reader's. It has fewer trials than asked if there are fewer slices.

    Args:
        cases: They are taken one at a time, so a generator need not hold them all.
        folder: For the readers: new or empty. An existing folder keeps its permissions.
        key: The file that says what is synthetic. By default it is FOLDER-key.json, beside the folder.
        seed: The same seed and cases give the same trials.
        detections: The number of trials that ask "acquired or synthetic?".
        ratings: The number of trials that ask for ratings.
        overwrite: Replace a study that is there, with its answers and its key.
    """
    if min(detections, ratings, seed) < 0 or not detections + ratings:
        raise MRSynthError("A study needs at least one trial, and a seed that is not negative.")
    key = key or study.key_path(as_path(folder, "folder"))
    outputs = Outputs([(folder, study.READER_STUDY), (key, "key")], overwrite=overwrite)
    slices: list[_Slice] = []
    patients: dict[str | int, int] = {}
    for number, case in enumerate(cases, 1):
        slices += _blinded_slices(number, patients.setdefault(case.patient or number, len(patients) + 1), case)
    if not slices:
        raise MRSynthError("No slice of the brain is covered by both scans. Check that they are aligned.")
    trials = _draw_trials(slices, np.random.default_rng(seed), detections, ratings)
    with outputs.writing() as draft:
        _write(draft(folder), draft(key), trials, seed)
    return study.Study(Path(folder), key=Path(key))


def dataset_cases(
    datasets: Sequence[PathName],
    models: Sequence[PathName | ModelInfo],
    device: str = "auto",
    progress: Progress = silent,
    *,
    include_training: bool = False,
    **reading: Any,
) -> Iterator[StudyCase]:
    """Each paired case of the datasets, with every model's synthesis, made as it is needed.

    Args:
        datasets: Folders of subjects, or manifests.
        models: Names, files or runs, of one direction. Of a run with folds, the one that left the patient out is used.
        device: As for synthesis.
        progress: Hears how far the work is.
        include_training: Also take the patients that a model was trained or validated on, whose images look too good.
        reading: `layout`, `patterns` and `max_days`, as for `compare`.
    """
    cohort = Cohort([Path(dataset) for dataset in datasets], models, device, **reading)
    members, notes = cohort.members(include_training)
    for note in notes:
        log.warning("%s", note, extra={"hint": note.hint})
    visits = [(member, case) for member in members for case in member.cases]
    for index, (member, case) in enumerate(visits):
        step = part(progress, index / len(visits), (index + 1) / len(visits))
        source, synthetic = case.scans[cohort.sources[0]].read(), {}
        for name, model in cohort.models.items():
            further = {str(one): case.scans[one].read() for one in model.info.description.source_contrasts[1:]}
            synthetic[name] = model.folds_for(member.visits)[0][0](source, further, progress=step).image
        yield StudyCase(source, case.scans[cohort.target].read(), synthetic, patient=member.cases[0].name)


def _write(folder: Path, key: Path, trials: list[tuple[str, _Slice, str | None]], seed: int) -> None:
    digest = hashlib.sha256()  # of what the readers see, by which a key is known as this study's
    for number, (kind, one, model) in enumerate(trials, 1):
        panels = [model] if kind == study.DETECTION else [None, model]
        images = np.array([one.source, *(one.images[panel] for panel in panels)])
        np.save(study.image_path(folder, number), images)
        digest.update(images.tobytes())
    public = [{"kind": kind, "pixel_mm": one.pixel_mm} for kind, one, _ in trials]
    secret = [
        {"model": model, "case": one.case, "patient": one.patient, "height_mm": one.height_mm}
        for _, one, model in trials
    ]
    shared = {"format": study.FORMAT_VERSION, "notice": study.NOTICE, "study": digest.hexdigest()[:16]}
    for path, fields in ((folder / study.STUDY, {"trials": public}), (key, {"seed": seed, "trials": secret})):
        path.write_text(json.dumps(shared | fields, indent=1), encoding="utf-8")


def _draw_trials(
    slices: list[_Slice], random: np.random.Generator, detections: int, ratings: int
) -> list[tuple[str, _Slice, str | None]]:
    """Half of the detection trials are acquired, and no slice comes twice. Ratings come last: they show the truth."""
    models = [model for model in slices[0].images if model is not None]
    if any(one.images.keys() != slices[0].images.keys() for one in slices):
        raise MRSynthError("Every case of a study needs a synthetic volume from each model.")
    detected = [shown for model in models for shown in (None, model)]
    trials = []
    for kind, count, choices in ((study.DETECTION, detections, detected), (study.RATING, ratings, models)):
        chosen = random.permutation(len(slices))[:count]
        shown = list(islice(cycle(choices), len(chosen)))
        trials += [
            (kind, slices[at], shown[turn]) for at, turn in zip(chosen, random.permutation(len(chosen)), strict=True)
        ]
    return trials


def _blinded_slices(number: int, patient: int, case: StudyCase) -> Iterator[_Slice]:
    """Bring the acquired and the synthetic images of a case to one resolution, grid, outline, background and window."""
    voxel_mm = np.max([AxialView.of(image).spacing for image in (case.acquired, *case.synthetic.values())], axis=0)
    voxel_mm[1:] = voxel_mm[1:].clip(FINEST_PIXEL_MM)
    source = calibrate(case.source)
    acquired = _acquired_on_source(number, case, source, voxel_mm)
    volumes: dict[str | None, np.ndarray] = {None: acquired.view.voxels}
    for name, image in case.synthetic.items():
        volumes[name] = upright(sitk.Resample(_blurred(image, voxel_mm, acquired.is_ct), case.source))
    source_head, heights = upright(source.head_mask()) > 0, acquired.heights()
    # A synthetic image has no background and takes the source's outline, so every image gets both outlines.
    outlines = erode((acquired.flags & HEAD > 0) & source_head, 1)
    window, pixel_mm = display_window(source.view.voxels, source.modality is CT), float(voxel_mm[1:].min())
    top_in_medians = acquired.window[1] / max(float(np.median(acquired.sample(volumes[None], INTERIOR))), 1e-6)
    for index in _worth_showing(acquired, source_head):
        places = _field_around(outlines[index], pixel_mm, acquired.view.spacing[1:])
        inside = ndimage.map_coordinates(outlines[index], places, np.float32, order=1)
        interior = acquired.flags[index] & INTERIOR > 0
        images: dict[str | None, np.ndarray] = {}
        for model, voxels in volumes.items():
            median = max(float(np.median(voxels[index][interior])), 1e-6)
            top = CT_WINDOW_HU if acquired.is_ct else top_in_medians * median
            images[model] = grey(ndimage.map_coordinates(voxels[index], places) * inside, 0, top)
        shown_source = ndimage.map_coordinates(source.view.voxels[index], places, np.float32, order=1, cval=window[0])
        yield _Slice(number, patient, round(heights[index], 1), pixel_mm, grey(shown_source, *window), images)


def _acquired_on_source(number: int, case: StudyCase, source: Calibration, voxel_mm: np.ndarray) -> Reference:
    if not case.synthetic:
        raise MRSynthError(f"Case {number} of the study needs a synthetic image.")
    scan = calibrate(case.acquired)
    contrasts = SyntheticImage(next(iter(case.synthetic.values())), scan.modality).contrasts
    try:
        alignment = align_case(source, scan, contrasts, CaseSettings(case.alignment))
    except FailedCheck as error:
        raise MRSynthError(f"Leave case {number} out of the study. {error}") from error
    blurred = AxialView.of(_blurred(scan.image, voxel_mm, scan.modality is CT, resampled=True))
    return Reference(replace(scan, view=blurred), source, alignment)


def _field_around(outline: np.ndarray, pixel_mm: float, spacing: tuple[float, ...]) -> np.ndarray:
    """Row and column, in the slice, of each pixel of a square picture centred on the head."""
    mm = np.arange(-FIELD_MM / 2, FIELD_MM / 2, pixel_mm)
    axes = [centre + mm / step for centre, step in zip(ndimage.center_of_mass(outline), spacing, strict=True)]
    return np.stack(np.meshgrid(*axes, indexing="ij"))


def _worth_showing(acquired: Reference, source_head: np.ndarray) -> list[int]:
    """Slices with plenty of brain, which the acquired scan covers from side to side."""
    brain = np.count_nonzero(acquired.flags & (BRAIN | INTERIOR) == BRAIN | INTERIOR, axis=(1, 2))
    covered = np.count_nonzero((acquired.flags > 0) & source_head, axis=(1, 2))
    good = (brain > 0.3 * brain.max()) & (covered > 0.9 * np.count_nonzero(source_head, axis=(1, 2)))
    return np.flatnonzero(good)[:: max(1, round(SLICE_GAP_MM / acquired.view.spacing[0]))].tolist()


def _blurred(image: sitk.Image, voxel_mm: np.ndarray, is_ct: bool, resampled: bool = False) -> sitk.Image:
    """As if scanned with voxels of that size, allowing for the linear interpolation of one that will be `resampled`."""
    view = AxialView.of(image)
    # In voxels squared: the variance of a box is a twelfth of its width's square, and interpolation adds a sixth.
    sigma = np.sqrt((((voxel_mm / view.spacing) ** 2 - 1) / 12 - resampled / 6).clip(0))
    # Some models make only the brain window of a CT, and true bone would spread further in the blur than theirs.
    voxels = view.voxels.astype(np.float32).clip(0, CT_WINDOW_HU) if is_ct else view.voxels
    return view.restore(ndimage.gaussian_filter(voxels, sigma, output=np.float32, truncate=3))
