"""The scores of several methods over a cohort, and their statistics, as tables of numbers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from itertools import combinations

from mrsynth.evaluation.case.reference import LABEL_MARK
from mrsynth.evaluation.cohort.statistics import PairedTest, Summary, holm, mean, paired_test, summarize
from mrsynth.evaluation.metrics.image import MAIN_METRICS, METRICS, metrics_in
from mrsynth.evaluation.metrics.lesion_contrast import Lesion
from mrsynth.evaluation.metrics.scales import Scale
from mrsynth.evaluation.reports.cohort import notebook_view
from mrsynth.evaluation.reports.destinations import LESION_COLUMNS, SUMMARY_COLUMNS, TEST_COLUMNS
from mrsynth.reporting.pictures import Plane
from mrsynth.reporting.tables import Table

BASELINE = "lookup table"

Scores = dict[str, dict[str, float | None]]
"""By region and metric."""


@dataclass(frozen=True)
class Patient:
    name: str  # may identify the patient
    scores: dict[str, Scores]  # by model; the mean over visits
    lesions: dict[str, list[Lesion]]  # by model: those in the patient's own masks
    trained_on: dict[str, str]  # "train" or "validation", by the models that have seen this patient
    alignment: str  # of the first visit, as the pictures are
    warnings: tuple[str, ...]
    planes: list[Plane] = field(repr=False)


@dataclass(frozen=True)
class CorrectedTest:
    """Model `first` against model `second`, with p-values that allow for all the tests of their region."""

    first: str
    second: str
    metric: str
    test: PairedTest
    t_p: float | None
    wilcoxon_p: float | None


@dataclass(frozen=True)
class CohortEvaluation:
    """Several models, scored on the same patients. In a notebook it shows as a picture and a table."""

    direction: str
    models: dict[str, str]  # identity by name, with folders of results; the baseline comes last
    patients: list[Patient] = field(repr=False)
    scale: Scale
    windowed: tuple[str, ...]  # whatever gave a CT that is not in Hounsfield units
    inserted_lesions: dict[str, dict[str, float]]  # by model: the figures of that test
    failures: dict[str, str]  # the cause, by case; both may identify the patient

    @cached_property
    def regions(self) -> list[str]:
        """Those of any patient. A mask that has one label throughout the cohort needs no region for that label."""
        found = dict.fromkeys(region for patient in self.patients for region in patient.scores[BASELINE])
        labels = Counter(region.rpartition(LABEL_MARK)[0] for region in found if LABEL_MARK in region)
        return [region for region in found if labels[region.rpartition(LABEL_MARK)[0]] != 1]

    @cached_property
    def counted(self) -> list[Patient]:
        """The patients behind the statistics: those that no model has seen, if there are two."""
        unseen = [patient for patient in self.patients if not patient.trained_on]
        return unseen if len(unseen) > 1 else self.patients

    @cached_property
    def metrics(self) -> list[str]:
        """Those that apply to this cohort, the main ones first."""
        return metrics_in(row for one in self.patients for scores in one.scores.values() for row in scores.values())

    def main_metrics(self, region: str) -> list[str]:
        """The metrics that are printed and tested: MAE, PSNR and SSIM, with bone Dice or the contrast of lesions."""
        further = "bone_dice" if region == "head" else "contrast_kept"
        return [*MAIN_METRICS, *[further] * any(self.summary(model, region, further).count for model in self.models)]

    def values(self, model: str, region: str, metric: str) -> list[float | None]:
        """One for each counted patient; None for a patient who has no such region."""
        return [patient.scores[model].get(region, {}).get(metric) for patient in self.counted]

    def summary(self, model: str, region: str, metric: str) -> Summary:
        """The mean of `values`, their standard deviation, and the mean's 95 % interval."""
        return summarize(self.values(model, region, metric))

    def tests(self, region: str) -> list[CorrectedTest]:
        """Every two models against each other, on each main metric of the `region`."""
        if region not in self._tests:
            keys = [(*pair, metric) for pair in combinations(self.models, 2) for metric in self.main_metrics(region)]
            tests = [paired_test(*(self.values(model, region, metric) for model in pair)) for *pair, metric in keys]
            corrected = zip(holm([test.t_p for test in tests]), holm([test.wilcoxon_p for test in tests]), strict=True)
            self._tests[region] = [
                CorrectedTest(*key, test, *both) for key, test, both in zip(keys, tests, corrected, strict=True)
            ]
        return self._tests[region]

    @cached_property
    def _tests(self) -> dict[str, list[CorrectedTest]]:
        return {}

    def notes(self) -> list[str]:
        """What to know before reading the figures. It names no patient."""
        seen, notes = sum(bool(patient.trained_on) for patient in self.patients), []
        if seen and len(self.counted) < len(self.patients):
            notes.append(f"Patients that a model was trained on ({seen}) are left out of the means and the tests.")
        elif seen:
            notes.append(f"The means include patients that a model was trained on ({seen}), which flatters it.")
        if len(self.patients) == 1:
            notes.append("With one patient, the lookup table is fitted to that patient, which flatters it.")
        if self.failures:
            notes.append(f"Cases that could not be scored ({len(self.failures)}) are left out for every model.")
        if self.windowed:
            causes = " and ".join(self.windowed)
            notes.append(f"The CT of {causes} is windowed, so all are scored in that window and not in HU.")
        return notes

    def warnings(self) -> list[str]:
        """The warnings about single patients, the commonest first, each with how many it concerns."""
        counts = Counter(warning for patient in self.patients for warning in dict.fromkeys(patient.warnings))
        return [f"{warning} ({count} of {len(self.patients)} patients)" for warning, count in counts.most_common()]

    def labels(self, names: bool) -> list[str]:
        """What the tables call each patient: a number, unless `names` is set."""
        return [one.name if names else f"Patient {number}" for number, one in enumerate(self.patients, 1)]

    def patient_table(self, names: bool = False) -> Table:
        """One row for each patient, model and region. Patients are numbered unless `names` is set."""
        return ["Patient", "Model", "Region", *(METRICS[metric] for metric in self.metrics), "Trained on"], [
            [label, model, region, *map(scores[region].get, self.metrics), patient.trained_on.get(model, "")]
            for label, patient in zip(self.labels(names), self.patients, strict=True)
            for model, scores in patient.scores.items()
            for region in self.regions
            if region in scores
        ]

    def summary_table(self) -> Table:
        """One row for each region, model and metric."""
        return SUMMARY_COLUMNS.copy(), [
            [region, model, METRICS[metric], found.count, found.mean, found.deviation, found.low, found.high]
            for region in self.regions
            for model in self.models
            for metric in self.metrics
            if (found := self.summary(model, region, metric)).mean is not None
        ]

    def test_table(self) -> Table:
        """One row for each of the `tests` of each region."""
        rows: list[list[object]] = []
        for region in self.regions:
            for one in self.tests(region):
                test, gap = one.test, one.test.difference
                results = [test.t, test.t_p, one.t_p, test.wilcoxon, test.wilcoxon_p, one.wilcoxon_p]
                rows.append(
                    [
                        region,
                        one.first,
                        one.second,
                        METRICS[one.metric],
                        gap.count,
                        gap.mean,
                        gap.low,
                        gap.high,
                        *results,
                    ]
                )
        return TEST_COLUMNS.copy(), rows

    def lesion_table(self, names: bool = False) -> Table:
        """One row for each model and each lesion in the patients' own masks. Patients are numbered unless `names`."""
        return LESION_COLUMNS.copy(), [
            [label, model, *astuple(lesion)]
            for label, patient in zip(self.labels(names), self.patients, strict=True)
            for model, lesions in patient.lesions.items()
            for lesion in lesions
        ]

    def inserted_lesion_table(self) -> Table:
        """One column for each model that had the inserted-lesion test."""
        measures = dict.fromkeys(name for figures in self.inserted_lesions.values() for name in figures)
        return ["Inserted lesions", *self.inserted_lesions], [
            [name, *(figures.get(name) for figures in self.inserted_lesions.values())] for name in measures
        ]

    def _repr_html_(self) -> str:
        return notebook_view(self)


def mean_scores(scores: Sequence[Scores]) -> Scores:
    """The mean of several `scores`, such as those of a patient's visits. A region may be in only some of them."""
    regions = dict.fromkeys(region for one in scores for region in one)
    return {
        region: {metric: mean([one[region][metric] for one in scores if region in one]) for metric in METRICS}
        for region in regions
    }


def merged_visits(visits: Sequence[Patient]) -> Patient:
    """One patient counts once, however many `visits` there are."""
    models = visits[0].scores
    return replace(
        visits[0],
        scores={model: mean_scores([visit.scores[model] for visit in visits]) for model in models},
        lesions={model: [lesion for visit in visits for lesion in visit.lesions[model]] for model in models},
        trained_on={model: split for visit in visits for model, split in visit.trained_on.items()},
        warnings=tuple(dict.fromkeys(warning for visit in visits for warning in visit.warnings)),
    )
