"""Score every method, and a lookup table, on every case of a cohort."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from mrsynth.calibration import calibrate, wrong_contrast
from mrsynth.core.contrasts import CT
from mrsynth.core.errors import MRSynthError, describe
from mrsynth.core.identity import content_digest
from mrsynth.core.progress import Progress
from mrsynth.datasets.scans import Case
from mrsynth.datasets.splits import same_patients
from mrsynth.evaluation.case.alignment import Alignment, find_alignment
from mrsynth.evaluation.case.checks import Mismatch
from mrsynth.evaluation.case.pair import ImagePair, scale_for, shown_window
from mrsynth.evaluation.case.reference import AcquiredScan
from mrsynth.evaluation.cohort.baseline import BinnedSource
from mrsynth.evaluation.cohort.cases import Cohort
from mrsynth.evaluation.cohort.methods import Inputs, TrainedModel
from mrsynth.evaluation.cohort.results import BASELINE, CohortEvaluation, Patient, Scores, mean_scores, merged_visits
from mrsynth.evaluation.lesion_test import lesion_test
from mrsynth.evaluation.metrics.lesion_contrast import Lesion
from mrsynth.evaluation.metrics.scales import Scale
from mrsynth.registration.resampling import resample
from mrsynth.reporting.pictures import SlicePictures, display_window
from mrsynth.volumes.axial import AxialView

KEPT_VOXELS = 10**8  # about 1 GB of cases stay in memory between the two passes; the others are read again
ALIGNING_SHARE = 0.4  # of the time

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Aligned:
    """One case, with all its scans on the first source's grid."""

    inputs: Inputs
    acquired: AcquiredScan
    binned: BinnedSource
    warnings: tuple[str, ...]


class CohortScorer:
    """Works in two passes, since the lookup tables and the choice of scale depend on all the cases.

    Args:
        cohort: The cases and the methods.
        alignment: As `find_alignment` takes it.
        force: Score scans that seem not to suit the models, or not to belong together.
        slices: How many to picture of each patient, in each of the three planes.
    """

    def __init__(self, cohort: Cohort, alignment: str, force: bool, slices: Sequence[int]) -> None:
        self._cohort, self._alignment, self._force, self._slices = cohort, alignment, force, slices
        self._alignments: dict[tuple[str, str], Alignment] = {}  # by case and contrast
        self._kept: dict[str, _Aligned] = {}  # by case
        self._joints: dict[str, np.ndarray] = {}  # by case
        self._contents: dict[str, list[str]] = defaultdict(list)  # by subject
        self._windowed: set[str] = set()  # what has a CT that is not in HU
        self._inserted: dict[str, dict[str, float]] = {}
        self._failures: dict[str, str] = {}

    def run(self, insert_lesions: bool, progress: Progress) -> CohortEvaluation:
        """A case that fails is named and left out for every method. With `insert_lesions`, models get that test too."""
        cohort = self._cohort
        for index, case in enumerate(cohort.cases):
            progress(ALIGNING_SHARE * index / len(cohort.cases), "Aligning")
            with self._surviving(case):
                self._survey(case)
        cases = [case for case in cohort.cases if case.name not in self._failures]
        scale, patient_of = scale_for(cohort.target.is_ct, not self._windowed), same_patients(self._contents)
        joints: dict[str, np.ndarray] = {}  # by patient
        for case in cases:
            joints[patient_of[case.subject]] = joints.get(patient_of[case.subject], 0) + self._joints.pop(case.name)
        everyone = sum(joints.values(), np.zeros(1))
        visits: dict[str, list[Patient]] = defaultdict(list)
        for index, case in enumerate(cases):
            progress(ALIGNING_SHARE + (1 - ALIGNING_SHARE) * index / len(cases), "Scoring")
            with self._surviving(case):
                aligned = self._kept.pop(case.name, None) or self._aligned(case)
                others = (everyone - joints[patient_of[case.subject]]).round(9) if len(joints) > 1 else everyone
                visit = self._score(aligned, scale, others)
                visits[patient_of[case.subject]].append(visit)
                if insert_lesions:
                    self._insert_lesions(aligned.inputs)
        if not visits:
            raise MRSynthError(f"No case could be scored. {next(iter(self._failures.values()))}")
        models = {name: method.identity for name, method in cohort.methods.items()} | {BASELINE: ""}
        patients = [merged_visits(some) for some in visits.values()]
        windowed = tuple(sorted(self._windowed))
        return CohortEvaluation(cohort.direction, models, patients, scale, windowed, self._inserted, self._failures)

    @contextmanager
    def _surviving(self, case: Case) -> Iterator[None]:
        try:
            yield
        except (MRSynthError, OSError) as error:
            self._failures[case.name] = describe(error)
            log.warning("%s: %s", case.name, self._failures[case.name])

    def _survey(self, case: Case) -> None:
        aligned = self._aligned(case)
        if self._cohort.target.is_ct:
            windowed = {name for name, method in self._cohort.methods.items() if not method.in_hounsfield_units(case)}
            self._windowed |= windowed | ({"an acquired scan"} if aligned.acquired.windowed else set())
        self._joints[case.name] = aligned.binned.joint_histogram(aligned.acquired)
        self._contents[case.subject] += map(content_digest, (aligned.inputs.source, aligned.inputs.acquired))
        if sum(one.acquired.flags.size for one in (aligned, *self._kept.values())) <= KEPT_VOXELS:
            self._kept[case.name] = aligned

    def _aligned(self, case: Case) -> _Aligned:
        cohort = self._cohort
        source, acquired = cohort.read(case)
        source_scan, acquired_scan = (
            calibrate(source, cohort.sources[0].modality),
            calibrate(acquired, cohort.target.modality),
        )
        warnings: list[str] = []
        if fault := wrong_contrast(acquired_scan, cohort.target):
            warnings.append(Mismatch(f"The acquired scan {fault}.", "Correct the dataset").enforce(self._force))
        scans = {contrast: case.scans[contrast].read() for contrast in cohort.sources[1:]}
        transforms = {}
        for contrast, scan in (scans | {cohort.target: acquired_scan}).items():
            if (key := (case.name, contrast)) not in self._alignments:
                self._alignments[key] = find_alignment(source_scan, scan, self._alignment, force=self._force)
            transforms[contrast] = self._alignments[key].transform
            warnings += self._alignments[key].warnings
        further = {
            str(name): resample(scans[name], source, transforms[name], sharp=True) for name in cohort.sources[1:]
        }
        transform, (masks, unusable) = transforms[cohort.target], cohort.masks(case)
        return _Aligned(
            Inputs(case, source, source_scan, further, acquired, transform, cohort.visits[case.subject], self._force),
            AcquiredScan(acquired_scan, source, transform, source_scan.head, masks, every_label=True),
            BinnedSource(source_scan),
            (*warnings, *unusable),
        )

    def _score(self, aligned: _Aligned, scale: Scale, joint: np.ndarray) -> Patient:
        inputs, acquired = aligned.inputs, aligned.acquired
        pictures, source = SlicePictures(acquired.view, acquired.head_and_brain, self._slices), inputs.calibration
        pictures.add("source", source.view.voxels, display_window(source.view.voxels, source.modality is CT))
        pictures.add("acquired", acquired.view.voxels, shown_window(acquired, scale))
        scores: dict[str, list[Scores]] = defaultdict(list)
        lesions: dict[str, list[Lesion]] = {}
        trained_on: dict[str, str] = {}
        warnings = list(aligned.warnings)

        def score(name: str, voxels: np.ndarray) -> None:
            pair = ImagePair(voxels, acquired, scale)
            figures, found = pair.score()
            scores[name].append({region: one.metrics() for region, one in figures.items()})
            if name not in lesions:  # of several folds, the first is shown
                lesions[name] = found
                pictures.add(f"SYNTHETIC {name}", voxels, pair.window)

        for name, method in self._cohort.methods.items():
            for drawn in method.draw(inputs):
                view = AxialView.of(drawn.image)
                score(name, view.voxels)
                warnings += [f"{name}: {warning}" for warning in drawn.warnings]
                trained_on |= {name: drawn.trained_on} if drawn.trained_on else {}
        score(BASELINE, aligned.binned.translate(joint, acquired))
        means = {name: mean_scores(folds) for name, folds in scores.items()}
        alignment = self._alignments[inputs.case.name, self._cohort.target].text
        return Patient(inputs.case.subject, means, lesions, trained_on, alignment, tuple(warnings), pictures.planes())

    def _insert_lesions(self, inputs: Inputs) -> None:
        for name, method in self._cohort.methods.items():
            if isinstance(method, TrainedModel) and name not in self._inserted:
                fold = method.folds_for(inputs.visits)[0][0]
                with suppress(MRSynthError):  # this head has no room for the lesions, and the next one is tried
                    self._inserted[name] = lesion_test(fold, inputs.source, further=method.further(inputs)).rows()
