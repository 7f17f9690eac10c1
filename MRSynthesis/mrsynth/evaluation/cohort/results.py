"""The scores of several methods over a cohort, and their statistics, as tables of numbers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from itertools import combinations

from mrsynth.core.notices import Notice, Severity
from mrsynth.evaluation.case.lesion_contrast import LESION_FIELDS, Lesion
from mrsynth.evaluation.case.reference import LABEL_MARK
from mrsynth.evaluation.cohort.statistics import PairedTest, Summary, holm, mean, paired_test, summarize
from mrsynth.evaluation.lesion_test.inventions import invention_shares
from mrsynth.evaluation.metrics.image import MAIN_METRICS, METRICS, metrics_in
from mrsynth.evaluation.metrics.scales import Scale
from mrsynth.reporting.html import Plane
from mrsynth.reporting.tables import Table

BASELINE = "lookup table"
INTERVAL = ("95 % from", "95 % to")

Scores = dict[str, dict[str, float | None]]
"""By region and metric."""


@dataclass(frozen=True)
class Patient:
    name: str  # may identify the patient
    alignment: str = ""  # of the first visit, as the pictures are
    trained_on: dict[str, str] = field(default_factory=dict)  # "train" or "validation", by model
    warnings: list[Notice] = field(default_factory=list)
    scores: dict[str, Scores] = field(default_factory=dict)  # by model; the mean over visits
    lesions: dict[str, list[Lesion]] = field(default_factory=dict)  # by model: those in the patient's own masks
    invented: dict[str, list[list[float]]] = field(default_factory=dict)  # by model, visit and slice, in mm2
    failed: set[str] = field(default_factory=set)  # the models that gave no image, and were scored on an empty one
    planes: list[Plane] = field(default_factory=list, repr=False)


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
class CohortScores:
    """Several models, scored on the same patients."""

    direction: str
    models: dict[str, str]  # identity by name, with folders of results; the baseline comes last
    patients: list[Patient] = field(repr=False)
    scale: Scale
    folds: dict[str, int] = field(default_factory=dict)  # how many, by model
    inserted_lesions: dict[str, dict[str, float]] = field(default_factory=dict)  # by model: the figures of that test
    failures: dict[str, str] = field(default_factory=dict)  # the cause, by "case" or "case, model"; may name people
    selection: tuple[Notice, ...] = ()  # on who is counted, and on what scale

    @cached_property
    def regions(self) -> list[str]:
        """Those of any patient. A mask that has one label throughout the cohort needs no region for that label."""
        found = dict.fromkeys(region for patient in self.patients for region in patient.scores[BASELINE])
        labels = Counter(region.rpartition(LABEL_MARK)[0] for region in found if LABEL_MARK in region)
        return [region for region in found if labels[region.rpartition(LABEL_MARK)[0]] != 1]

    @cached_property
    def metric_names(self) -> list[str]:
        """Those that apply to this cohort, the main ones first."""
        return metrics_in(row for one in self.patients for scores in one.scores.values() for row in scores.values())

    def main_metrics(self, region: str) -> list[str]:
        """The metrics that are printed and tested: MAE, PSNR and SSIM, with bone Dice or the contrast of lesions."""
        further = "bone_dice" if region == "head" else "contrast_kept"
        return [*MAIN_METRICS, further] if self.has_values(region, further) else list(MAIN_METRICS)

    def has_values(self, region: str, metric: str) -> bool:
        return any(value is not None for model in self.models for value in self.values(model, region, metric))

    def values(self, model: str, region: str, metric: str) -> list[float | None]:
        """One for each patient; None for a patient who has no such region."""
        return [patient.scores[model].get(region, {}).get(metric) for patient in self.patients]

    def summary(self, model: str, region: str, metric: str) -> Summary:
        """The mean of `values`, their standard deviation, and the mean's 95 % interval."""
        return summarize(self.values(model, region, metric))

    def tests(self, region: str) -> list[CorrectedTest]:
        """Every two models against each other, on each main metric of the `region`."""
        keys = [(a, b, metric) for a, b in combinations(self.models, 2) for metric in self.main_metrics(region)]
        tests = []
        for first, second, metric in keys:
            folds = self.folds.get(first, 1), self.folds.get(second, 1)
            tests.append(paired_test(self.values(first, region, metric), self.values(second, region, metric), folds))
        corrected = zip(holm([test.t_p for test in tests]), holm([test.wilcoxon_p for test in tests]), strict=True)
        return [CorrectedTest(*key, test, *both) for key, test, both in zip(keys, tests, corrected, strict=True)]

    @cached_property
    def notes(self) -> list[Notice]:
        """The warnings without which the figures would be misread. Every file holds them."""
        notes = list(self.selection)
        for model, count in Counter(model for patient in self.patients for model in sorted(patient.failed)).items():
            text = f"{model} gave no usable image for {count} of {len(self.patients)} patients."
            notes.append(Notice("method-failed", f"{text} An empty one was scored."))
        if len(self.patients) == 1:
            text = "With one patient, the lookup table is fitted to that patient, which flatters it."
            notes.append(Notice("baseline-fitted", text))
        return notes + [warning for warning in self._of_patients if warning.severity is Severity.FORCED]

    @property
    def warnings(self) -> tuple[Notice, ...]:
        """The `notes`, and then the other warnings about single patients. None names a patient."""
        return tuple(dict.fromkeys([*self.notes, *self._of_patients]))

    @cached_property
    def _of_patients(self) -> list[Notice]:
        counts = Counter(warning for patient in self.patients for warning in dict.fromkeys(patient.warnings))
        return [one.prefixed(f"In {count} of {len(self.patients)} patients: ") for one, count in counts.most_common()]

    def labels(self, names: bool) -> list[str]:
        """What the tables call each patient: a number, unless `names` is set."""
        return [one.name if names else f"Patient {number}" for number, one in enumerate(self.patients, 1)]

    def patient_table(self, names: bool = False) -> Table:
        """One row for each patient, model and region. Patients are numbered unless `names` is set."""
        rows: list[list[object]] = []
        for label, patient in zip(self.labels(names), self.patients, strict=True):
            for model, scores in patient.scores.items():
                marks = patient.trained_on.get(model, ""), "yes" if model in patient.failed else ""
                for region in filter(scores.__contains__, self.regions):
                    rows.append([label, model, region, *map(scores[region].get, self.metric_names), *marks])
        metrics = [METRICS[name] for name in self.metric_names]
        return ["Patient", "Model", "Region", *metrics, "Trained on", "Failed"], rows

    def summary_table(self) -> Table:
        """One row for each region, model and metric."""
        return ["Region", "Model", "Metric", "Patients", "Mean", "SD", *INTERVAL], [
            [region, model, METRICS[metric], *astuple(found)]
            for region in self.regions
            for model in self.models
            for metric in self.metric_names
            if (found := self.summary(model, region, metric)).mean is not None
        ]

    def test_table(self) -> Table:
        """One row for each of the `tests` of each region."""
        header = ["Region", "A", "B", "Metric", "Patients", "A - B", *INTERVAL]
        header += ["t", "t-test p", "t-test p (Holm)", "Wilcoxon W", "Wilcoxon p", "Wilcoxon p (Holm)"]
        rows: list[list[object]] = []
        for region in self.regions:
            for one in self.tests(region):
                test, gap = one.test, one.test.difference
                row = [region, one.first, one.second, METRICS[one.metric], gap.count, gap.mean, gap.low, gap.high]
                rows.append([*row, test.t, test.t_p, one.t_p, test.wilcoxon, test.wilcoxon_p, one.wilcoxon_p])
        return header, rows

    def lesion_table(self, names: bool = False) -> Table:
        """One row for each model and each lesion in the patients' own masks. Patients are numbered unless `names`."""
        return ["Patient", "Model", *LESION_FIELDS], [
            [label, model, *astuple(lesion)]
            for label, patient in zip(self.labels(names), self.patients, strict=True)
            for model, lesions in patient.lesions.items()
            for lesion in lesions
        ]

    def findings_table(self) -> Table:
        """One column for each model: the inserted-lesion test, and how often it draws what the acquired scan lacks."""
        columns = {model: dict(figures) for model, figures in self.inserted_lesions.items()}
        for model in self.models:
            if scans := [scan for patient in self.patients for scan in patient.invented.get(model, ())]:
                for unit, share in zip(("scans", "slices"), invention_shares(scans), strict=True):
                    columns.setdefault(model, {})[f"real {unit} with an invented finding (%)"] = share
        measures = dict.fromkeys(name for figures in columns.values() for name in figures)
        return ["Findings", *columns], [
            [name, *(figures.get(name) for figures in columns.values())] for name in measures
        ]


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
        invented={model: [scan for visit in visits for scan in visit.invented.get(model, ())] for model in models},
        failed={model for visit in visits for model in visit.failed},
        warnings=list(dict.fromkeys(warning for visit in visits for warning in visit.warnings)),
    )
