"""The scores of several models over a cohort, and their statistics."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations

from PIL import Image
from scipy import stats

from mrsynth.evaluation.metrics import METRICS
from mrsynth.tables import Table

BASELINE = "lookup table"
TESTED = ("mae", "psnr", "ssim")


@dataclass(frozen=True)
class Patient:
    name: str  # may identify the patient
    scores: dict[str, dict[str, dict[str, float | None]]]  # by model, region and metric; the mean over visits
    trained_on: dict[str, str]  # "train" or "validation", by the models that have seen this patient
    alignment: str
    picture: Image.Image = field(repr=False)


@dataclass(frozen=True)
class Standings:
    models: dict[str, str]  # identity by name; the baseline comes last
    patients: list[Patient]
    scale: str
    lesions: dict[str, dict[str, float]]  # by model: the inserted-lesion figures
    failures: dict[str, str]  # the cause, by case; both may identify the patient
    warnings: tuple[str, ...]

    @property
    def regions(self) -> list[str]:
        return list(self.patients[0].scores[BASELINE])

    @property
    def counted(self) -> list[Patient]:
        """The patients behind the statistics: those that no model has seen, if there are two."""
        unseen = [patient for patient in self.patients if not patient.trained_on]
        return unseen if len(unseen) > 1 else self.patients

    def notes(self) -> list[str]:
        """What to know before reading the figures. Names no patient."""
        seen = sum(bool(patient.trained_on) for patient in self.patients)
        notes = list(self.warnings)
        if seen and len(self.counted) < len(self.patients):
            notes.append(f"Patients that a model was trained on ({seen}) are left out of the means and the tests.")
        elif seen:
            notes.append(f"The means include patients that a model was trained on ({seen}), which flatters it.")
        if len(self.patients) == 1:
            notes.append("With one patient, the lookup table is fitted to that patient, which flatters it.")
        if self.failures:
            notes.append(f"Cases that could not be scored ({len(self.failures)}) are left out for every model.")
        return notes

    def labels(self, names: bool) -> list[str]:
        return [one.name if names else f"Patient {number}" for number, one in enumerate(self.patients, 1)]

    def patient_table(self, names: bool = False, regions: tuple[str, ...] = ()) -> Table:
        """One row for each patient, model and region. Patients are numbered unless `names` is set."""
        return ["Patient", "Model", "Region", *METRICS.values(), "Trained on"], [
            [label, model, region, *scores[region].values(), patient.trained_on.get(model, "")]
            for label, patient in zip(self.labels(names), self.patients, strict=True)
            for model, scores in patient.scores.items()
            for region in regions or self.regions
        ]

    def summary_table(self) -> Table:
        """Mean and sample standard deviation over patients."""
        return ["Region", "Model", f"Of {len(self.counted)}", *METRICS.values()], [
            [region, model, name, *(statistic(self.values(model, region, metric)) for metric in METRICS)]
            for region in self.regions
            for model in self.models
            for name, statistic in (("mean", mean), ("SD", _spread))
        ]

    def test_table(self) -> Table:
        """Two-sided paired t-tests between every two models, not corrected for their number."""
        rows: list[list[object]] = []
        for region in ("head", "brain"):
            for first, second in combinations(self.models, 2):
                for metric in TESTED:
                    test = paired_test(self.values(first, region, metric), self.values(second, region, metric))
                    rows.append([region, first, second, METRICS[metric], *test])
        return ["Region", "A", "B", "Metric", "A - B", "95 % from", "95 % to", "t", "p"], rows

    def lesion_table(self) -> Table:
        measures = dict.fromkeys(name for figures in self.lesions.values() for name in figures)
        return ["Inserted lesions", *self.lesions], [
            [name, *(figures.get(name) for figures in self.lesions.values())] for name in measures
        ]

    def values(self, model: str, region: str, metric: str) -> list[float | None]:
        return [patient.scores[model][region][metric] for patient in self.counted]


def paired_test(first: list[float | None], second: list[float | None]) -> list[float | None]:
    """The mean difference, its 95 % interval, t and p. Without any spread there is only the mean."""
    gaps = _finite([a - b for a, b in zip(first, second, strict=True) if a is not None and b is not None])
    if len(gaps) < 2 or statistics.stdev(gaps) < 1e-12:
        return [mean(gaps), None, None, None, None]
    test = stats.ttest_1samp(gaps, 0)
    return [mean(gaps), *map(float, (*test.confidence_interval(), test.statistic, test.pvalue))]


def mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def _finite(values: Sequence[float | None]) -> list[float]:
    return [value for value in values if value is not None and math.isfinite(value)]


def _spread(values: Sequence[float | None]) -> float | None:
    known = _finite(values)
    return statistics.stdev(known) if len(known) > 1 else None
