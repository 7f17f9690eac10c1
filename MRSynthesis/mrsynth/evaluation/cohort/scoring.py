"""Score every method, and a lookup table, on every case of a cohort."""

import logging
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from mrsynth.calibration import calibrate
from mrsynth.core.contrasts import CT
from mrsynth.core.errors import Hint, MRSynthError, describe
from mrsynth.core.identity import TWO_PATIENTS
from mrsynth.core.notices import FailedCheck, Notice
from mrsynth.core.progress import Progress
from mrsynth.datasets.scans import Case
from mrsynth.evaluation.case.alignment import Alignment, CaseSettings, align_case, contrast_faults
from mrsynth.evaluation.case.reference import BRAIN, Reference
from mrsynth.evaluation.case.score import CaseScores
from mrsynth.evaluation.cohort.baseline import BinnedSource
from mrsynth.evaluation.cohort.cases import Cohort, Member
from mrsynth.evaluation.cohort.masks import CohortMasks
from mrsynth.evaluation.cohort.methods import Inputs, Prediction
from mrsynth.evaluation.cohort.results import BASELINE, CohortScores, Patient, mean_scores, merged_visits
from mrsynth.evaluation.lesion_test import lesion_test
from mrsynth.evaluation.lesion_test.inventions import inventions_mm2
from mrsynth.evaluation.metrics.scales import Scale, scale_for
from mrsynth.registration.resampling import resample
from mrsynth.reporting.pictures import SlicePictures, display_window

KEPT_VOXELS = 10**8  # about 1 GB of cases stay in memory between the two passes; the others are read again
ALIGNING_SHARE = 0.4  # of the time
ACQUIRED = "the acquired scans"

log = logging.getLogger(__name__)


@dataclass
class _Visit:
    """What the first pass has learnt of one case."""

    case: Case
    member: Member
    alignments: dict[str, Alignment] = field(default_factory=dict)  # by contrast
    joint: np.ndarray = field(default_factory=lambda: np.zeros(1))  # of source and target, for the lookup tables
    windowed: dict[str, bool] = field(default_factory=dict)  # by method that has a CT of it, and ACQUIRED
    kept: tuple[Inputs, Reference] | None = None


class CohortScorer:
    """Works in two passes, since the lookup tables and the choice of scale depend on all the cases.

    A case whose own scans are unusable is left out. A method that fails on sound scans is scored on an empty image
    there, so that it gains nothing by failing.

    Args:
        cohort: The cases and the methods.
        members: The patients to score.
        settings: How each case is aligned, and which faults are allowed.
        masks: Gives each case's further regions.
        slices: How many to picture of each patient, in each of the three planes.
    """

    def __init__(
        self,
        cohort: Cohort,
        members: Sequence[Member],
        settings: CaseSettings,
        masks: CohortMasks,
        slices: Sequence[int],
    ) -> None:
        self._cohort, self._settings, self._masks, self._slices = cohort, settings, masks, slices
        self._visits = {case.name: _Visit(case, member) for member in members for case in member.cases}
        self._failures: dict[str, str] = {}
        self._hint: Hint | None = None  # of the first failure

    def run(self, test_lesions: bool, notes: Sequence[Notice], progress: Progress) -> CohortScores:
        """With `test_lesions`, findings are inserted and invented ones sought. The `notes` stay on the result."""
        cohort, cases, room = self._cohort, len(self._visits), KEPT_VOXELS
        for index, visit in enumerate(list(self._visits.values())):
            progress(ALIGNING_SHARE * index / cases, "Aligning")
            try:
                room -= self._survey(visit, room)
            except (MRSynthError, OSError) as error:
                self._leave_out(visit, error)
        windowed = self._mostly_windowed()
        for visit in list(self._visits.values()):
            if visit.windowed.get(ACQUIRED) and not windowed:
                self._leave_out(visit, MRSynthError("The acquired CT was saved with a window, unlike the others."))
        scale, visits = scale_for(cohort.target.is_ct, not windowed), list(self._visits.values())
        everyone = sum((visit.joint for visit in visits), np.zeros(1))
        scored: dict[str, list[Patient]] = {}  # by patient
        inserted: dict[str, dict[str, float]] = {}
        for index, visit in enumerate(visits):
            progress(ALIGNING_SHARE + (1 - ALIGNING_SHARE) * index / len(visits), "Scoring")
            own = [other.joint for other in visits if other.member is visit.member]
            others = (everyone - sum(own, np.zeros(1))).round(9) if len(own) < len(visits) else everyone
            try:
                (inputs, reference), visit.kept = visit.kept or self._load(visit), None
                patient = self._score(visit, inputs, reference, scale, others, test_lesions)
            except (MRSynthError, OSError) as error:
                self._leave_out(visit, error)
                continue
            scored.setdefault(visit.member.cases[0].name, []).append(patient)
            if test_lesions:
                inserted |= self._lesion_tests(inputs, cohort.models.keys() - inserted.keys() - patient.failed)
        patients = [merged_visits(some) for some in scored.values()]
        if all(patient.failed == cohort.methods.keys() for some in scored.values() for patient in some):
            raise MRSynthError(f"No case could be scored. {next(iter(self._failures.values()))}", hint=self._hint)
        if windowed:
            text = f"The CT of {' and '.join(windowed)} is windowed, so all are scored in that window and not in HU."
            notes = [*notes, Notice("windowed-scan", text)]
        if left_out := cases - len(self._visits):
            text = f"Cases whose scans could not be used ({left_out}) are left out for every model."
            notes = [*notes, Notice("cases-left-out", text)]
        models = {name: method.identity for name, method in cohort.methods.items()} | {BASELINE: ""}
        folds = {name: len(model.folds) for name, model in cohort.models.items()}
        return CohortScores(cohort.direction, models, patients, scale, folds, inserted, self._failures, tuple(notes))

    def _leave_out(self, visit: _Visit, error: Exception) -> None:
        del self._visits[visit.case.name]
        self._fail(visit.case.name, error)

    def _fail(self, what: str, error: Exception) -> None:
        hint = getattr(error, "hint", None)
        self._hint = self._hint if self._failures else hint
        self._failures[what] = describe(error)
        log.warning("%s: %s", what, self._failures[what], extra={"hint": hint})

    def _survey(self, visit: _Visit, room: int) -> int:
        """Returns how many voxels it keeps in memory, which is at most `room`."""
        inputs, reference = self._load(visit)
        visit.joint = BinnedSource(inputs.source).joint_histogram(reference)
        if reference.is_ct:
            visit.windowed[ACQUIRED] = reference.windowed
            for name, method in self._cohort.methods.items():
                with suppress(MRSynthError, OSError):  # the second pass will say why there is no image
                    visit.windowed[name] = method.is_windowed(visit.case)
        if reference.flags.size > room:
            return 0
        visit.kept = inputs, reference
        return reference.flags.size

    def _mostly_windowed(self) -> list[str]:
        """What keeps the cohort from being scored in HU. A few odd images do not."""
        found = [visit.windowed for visit in self._visits.values()]
        votes = {name: [one[name] for one in found if name in one] for name in (*self._cohort.methods, ACQUIRED)}
        return [name for name, some in votes.items() if 2 * sum(some) > len(some)]

    def _load(self, visit: _Visit) -> tuple[Inputs, Reference]:
        (first, *further), target, case = self._cohort.sources, self._cohort.target, visit.case
        scans = {name: calibrate(case.scans[name].read(), name) for name in (first, *further, target)}
        source, sources = scans[first], {str(first): scans[first]}
        for name in (target, *further):
            if name not in visit.alignments:
                faults = contrast_faults(source, [first], "The source") if name == target else []
                visit.alignments[name] = align_case(source, scans[name], [name], self._settings, faults)
        for name in further:
            moved = resample(scans[name].image, source.image, visit.alignments[name].transform, sharp=True)
            sources[name] = calibrate(moved, name)
        masks, unusable = self._masks.read(case)
        warnings = [warning for alignment in visit.alignments.values() for warning in alignment.warnings]
        alignment = replace(visit.alignments[target], warnings=(*warnings, *unusable))
        reference = Reference(scans[target], source, alignment, masks, self._settings.mask_space, every_label=True)
        return Inputs(case, visit.member.visits, sources, alignment, self._settings), reference

    def _score(
        self, visit: _Visit, inputs: Inputs, reference: Reference, scale: Scale, joint: np.ndarray, test_lesions: bool
    ) -> Patient:
        pictures, source = SlicePictures(reference.view, reference.head_and_brain, self._slices), inputs.source
        pictures.add("source", source.view.voxels, display_window(source.view.voxels, source.modality is CT))
        pictures.add("acquired", reference.view.voxels, reference.shown_window(scale))
        patient = Patient(
            visit.case.subject, reference.alignment.text, visit.member.trained_on, list(reference.warnings)
        )

        def score(name: str, predictions: Iterable[Prediction]) -> None:
            folds = []
            for image, warnings in predictions:
                scores = CaseScores(image, reference, scale)
                folds.append({region: metrics.as_dict() for region, metrics in scores.figures.items()})
                patient.warnings.extend(warning.prefixed(f"{name}: ") for warning in warnings)
            patient.scores[name], patient.lesions[name] = mean_scores(folds), scores.lesions  # of the last fold
            made = scores.view.voxels
            if test_lesions and name != BASELINE and name not in patient.failed:
                real, brain = reference.view, reference.flags & BRAIN > 0
                patient.invented[name] = [inventions_mm2(made, real.voxels, brain, real.spacing[1:])]
            pictures.add(f"SYNTHETIC {name}", made, scores.window)

        air = self._cohort.target.modality.air
        for name, method in self._cohort.methods.items():
            try:
                score(name, method.predict(inputs))
            except (MRSynthError, OSError) as error:
                if isinstance(error, FailedCheck) and TWO_PATIENTS in error.codes:
                    raise  # the files are mixed up, which says nothing of the method
                self._fail(f"{visit.case.name}, {name}", error)
                patient.failed.add(name)
                score(name, [(reference.view.restore(np.full_like(reference.view.voxels, air), air), ())])
        score(BASELINE, [(reference.view.restore(BinnedSource(source).translate(joint, reference), air), ())])
        return replace(patient, planes=pictures.planes())

    def _lesion_tests(self, inputs: Inputs, names: Collection[str]) -> dict[str, dict[str, float]]:
        found = {}
        for name, model in self._cohort.models.items():
            if name in names:
                further = {contrast: scan.image for contrast, scan in model.further(inputs).items()}
                fold = model.folds_for(inputs.visits)[0][0]
                with suppress(MRSynthError):  # this head has no room for the lesions, and the next one is tried
                    found[name] = lesion_test(fold, inputs.source, further=further).rows()
        return found
