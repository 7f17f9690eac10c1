"""A cohort's statistics as they are printed: rounded, with captions, and the same in every format."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mrsynth.evaluation.case.reference import LABEL_MARK
from mrsynth.evaluation.cohort.statistics import Summary
from mrsynth.evaluation.metrics.image import METRICS
from mrsynth.evaluation.reports.figures_text import MISSING, figure_text, metric_heading, probability_text
from mrsynth.reporting.tables import PrintedTable

if TYPE_CHECKING:
    from mrsynth.evaluation.cohort.results import CohortEvaluation


def printed_tables(scores: "CohortEvaluation") -> list[PrintedTable]:
    """The summary and then the tests, for each region but the single labels of masks."""
    regions = [region for region in scores.regions if LABEL_MARK not in region]
    tested = regions if len(scores.counted) > 1 else []
    return [*(printed_summary(scores, one) for one in regions), *(printed_tests(scores, one) for one in tested)]


def printed_summary(scores: "CohortEvaluation", region: str, metrics: Sequence[str] = ()) -> PrintedTable:
    """One row for each model in a `region`, with these `metrics`, or else the main ones."""
    metrics = metrics or scores.main_metrics(region)
    count = max(scores.summary(model, region, "mae").count for model in scores.models)
    caption = (
        f"Mean ± standard deviation over {count} patient{'s' * (count != 1)}, with the mean's 95 % interval in "
        f"brackets. The scale is {scores.scale.text}."
    )
    rows: list[list[object]] = [
        [model, *(_spread_text(scores.summary(model, region, metric), metric) for metric in metrics)]
        for model in scores.models
    ]
    header = ["Model", *(metric_heading(metric, scores.scale) for metric in metrics)]
    return PrintedTable(f"{scores.direction}, {region}", caption, header, rows)


def printed_tests(scores: "CohortEvaluation", region: str) -> PrintedTable:
    """One row for each two models and each main metric of a `region`."""
    tests = scores.tests(region)
    caption = (
        "The mean of A minus B over the patients, with its 95 % interval in brackets. The p-values are from two-sided "
        "paired t-tests and Wilcoxon signed-rank tests, each with Holm's correction for the "
        f"{sum(one.t_p is not None for one in tests)} tests in this table."
    )
    rows: list[list[object]] = [
        [
            one.first,
            one.second,
            metric_heading(one.metric, scores.scale),
            figure_text(one.test.difference.mean, one.metric, 1) + _interval_text(one.test.difference, one.metric, 1),
            probability_text(one.t_p),
            probability_text(one.wilcoxon_p),
        ]
        for one in tests
    ]
    header = ["A", "B", "Metric", "A minus B", "p, t-test", "p, Wilcoxon"]
    return PrintedTable(f"Paired tests, {region}", caption, header, rows)


def printed_patients(scores: "CohortEvaluation", names: bool) -> PrintedTable:
    """The main metrics of each patient in the head and the brain. Patients are numbered unless `names` is set."""
    columns = [(region, metric) for region in ("head", "brain") for metric in scores.main_metrics(region)]
    rows: list[list[object]] = [
        [
            label,
            model,
            *(figure_text(figures[region][metric], metric) for region, metric in columns),
            patient.trained_on.get(model, ""),
        ]
        for label, patient in zip(scores.labels(names), scores.patients, strict=True)
        for model, figures in patient.scores.items()
    ]
    header = ["Patient", "Model", *(f"{METRICS[metric]}, {region}" for region, metric in columns), "Trained on"]
    return PrintedTable("Each patient", "A patient's visits are averaged.", header, rows)


def _spread_text(summary: Summary, metric: str) -> str:
    if summary.deviation is None:
        return MISSING if summary.mean is None else figure_text(summary.mean, metric)
    mean, deviation = (figure_text(value, metric) for value in (summary.mean, summary.deviation))
    return f"{mean} ± {deviation}{_interval_text(summary, metric)}"


def _interval_text(summary: Summary, metric: str, more_decimals: int = 0) -> str:
    low, high = (figure_text(value, metric, more_decimals) for value in (summary.low, summary.high))
    return "" if summary.low is None else f" ({low} to {high})"
