"""Scores as tables: unrounded for CSV files, and rounded, with captions, for a terminal, a page or a paper."""

import math
from collections.abc import Sequence
from dataclasses import astuple

from mrsynth.core.errors import MRSynthError
from mrsynth.evaluation.case.lesion_contrast import LESION_FIELDS
from mrsynth.evaluation.case.reference import LABEL_MARK
from mrsynth.evaluation.case.score import CaseScores
from mrsynth.evaluation.cohort.results import CohortScores
from mrsynth.evaluation.cohort.statistics import Summary
from mrsynth.evaluation.metrics.image import BONE_ABOVE_HU, MAIN_METRICS, METRICS, MI_BINS, RELATIVE_FLOOR
from mrsynth.evaluation.metrics.scales import HOUNSFIELD, Scale
from mrsynth.evaluation.metrics.similarity import WINDOW
from mrsynth.outputs import PathName, as_path
from mrsynth.reporting.tables import PrintedTable, Table

ENDINGS = {"report": (".html", ".htm"), "csv": (".csv",), "markdown": (".md",), "latex": (".tex",)}  # by argument
DECIMALS = {"mae": 1, "psnr": 1, "contrast_kept": 0, "mse": 0, "relative_psnr": 1}  # the others have three
MISSING = "-"
MOST_LESIONS = 20  # that the table of one case shows
LESION_CONTRAST = (
    "A lesion's contrast is its mean against the median of the brain outside its mask, in per cent for MR and in HU "
    "for CT. A negative share kept means that the synthetic image draws it the other way round, and a dash means that "
    "it is too faint in the acquired scan to tell."
)


def check_endings(**paths: PathName | None) -> None:
    """Refuse a path whose ending does not suit its argument."""
    for argument, path in paths.items():
        if path is not None and as_path(path, argument).suffix.lower() not in ENDINGS[argument]:
            raise MRSynthError(f"Cannot write {path}: give a file name that ends in {ENDINGS[argument][0]}.")


def case_csv(scores: CaseScores) -> Table:
    """One row for each region."""
    columns = {name: METRICS[name] for name in scores.metric_names} | {"voxels": "Voxels"}
    if "relative_mae" in columns:
        columns["below_floor"] = "Below floor"
    rows = [[region, *(getattr(metrics, name) for name in columns)] for region, metrics in scores.figures.items()]
    return _qualified((["Region", *columns.values()], rows), scores.scale, scores.warnings)


def cohort_csvs(scores: CohortScores, names: bool) -> dict[str, Table]:
    """By what each holds. Patients are numbered unless `names` is set."""
    tables = {"patients": scores.patient_table(names), "summary": scores.summary_table()}
    tables |= {"tests": scores.test_table(), "lesions": scores.lesion_table(names)}
    return {name: _qualified(table, scores.scale, scores.notes) for name, table in tables.items()}


def case_table(scores: CaseScores, every_metric: bool = False) -> Table:
    """One row for each region: MAE, PSNR and SSIM, with bone Dice and the contrast of lesions where they apply."""
    names = [
        name for name in scores.metric_names if every_metric or name in (*MAIN_METRICS, "bone_dice", "contrast_kept")
    ]
    return ["Region", *(metric_heading(name, scores.scale) for name in names), "Voxels"], [
        [region, *(metric_text(getattr(metrics, name), name) for name in names), metrics.voxels]
        for region, metrics in scores.figures.items()
    ]


def largest_lesions(scores: CaseScores) -> Table:
    return list(LESION_FIELDS), [list(astuple(lesion)) for lesion in scores.lesions[:MOST_LESIONS]]


def printed_summaries(scores: CohortScores) -> list[PrintedTable]:
    """One for each region but the single labels of masks."""
    return [printed_summary(scores, region) for region in scores.regions if LABEL_MARK not in region]


def printed_tables(scores: CohortScores) -> list[PrintedTable]:
    """The summaries, and then their tests."""
    tested = [region for region in scores.regions if LABEL_MARK not in region and len(scores.patients) > 1]
    return [*printed_summaries(scores), *(printed_tests(scores, region) for region in tested)]


def printed_summary(scores: CohortScores, region: str, metrics: Sequence[str] = ()) -> PrintedTable:
    """One row for each model in a `region`, with these `metrics`, or else the main ones."""
    metrics = metrics or scores.main_metrics(region)
    count = max(scores.summary(model, region, "mae").count for model in scores.models)
    caption = (
        f"Mean ± standard deviation over {count} patient{'' if count == 1 else 's'}, with the mean's 95 % interval in "
        f"brackets. The scale is {scores.scale}."
    )
    rows: list[list[object]] = [
        [model, *(_spread_text(scores.summary(model, region, metric), metric) for metric in metrics)]
        for model in scores.models
    ]
    header = ["Model", *(metric_heading(metric, scores.scale) for metric in metrics)]
    return PrintedTable(f"{scores.direction}, {region}", caption, header, rows)


def printed_tests(scores: CohortScores, region: str) -> PrintedTable:
    """One row for each two models and each main metric of a `region`."""
    tests = scores.tests(region)
    caption = (
        "The mean of A minus B over the patients, with its 95 % interval in brackets. The p-values are from two-sided "
        "paired t-tests and Wilcoxon signed-rank tests, each with Holm's correction for the "
        f"{sum(one.t_p is not None for one in tests)} tests in this table."
    )
    if max(scores.folds.values(), default=1) > 1:
        caption += " For a cross-validation of K folds, the variance is multiplied by 1 + K / (K - 1)."
    rows: list[list[object]] = []
    for one in tests:
        gap = metric_text(one.test.difference.mean, one.metric, 1) + _interval_text(one.test.difference, one.metric, 1)
        probabilities = map(_probability_text, (one.t_p, one.wilcoxon_p))
        rows.append([one.first, one.second, metric_heading(one.metric, scores.scale), gap, *probabilities])
    header = ["A", "B", "Metric", "A minus B", "p, t-test", "p, Wilcoxon"]
    return PrintedTable(f"Paired tests, {region}", caption, header, rows)


def printed_patients(scores: CohortScores, names: bool) -> PrintedTable:
    """The main metrics of each patient in the head and the brain. Patients are numbered unless `names` is set."""
    columns = [(region, metric) for region in ("head", "brain") for metric in scores.main_metrics(region)]
    rows: list[list[object]] = []
    for label, patient in zip(scores.labels(names), scores.patients, strict=True):
        for model, metrics in patient.scores.items():
            remark = "failed" if model in patient.failed else "trained on" if model in patient.trained_on else ""
            rows.append([label, model, *(metric_text(metrics[region][name], name) for region, name in columns), remark])
    header = ["Patient", "Model", *(f"{METRICS[metric]}, {region}" for region, metric in columns), ""]
    return PrintedTable("Each patient", "A patient's visits are averaged.", header, rows)


def metric_text(value: float | None, metric: str, more_decimals: int = 0) -> str:
    """The `value` of a `metric`, with the decimals that suit it."""
    if value is None:
        return MISSING
    return f"{value:z.{DECIMALS.get(metric, 3) + more_decimals}f}" if math.isfinite(value) else "infinite"


def metric_heading(metric: str, scale: Scale) -> str:
    """The name of a `metric`, with its unit if that is HU."""
    return "MAE (HU)" if (metric, scale) == ("mae", HOUNSFIELD) else METRICS[metric]


def method_text(scale: Scale) -> str:
    """How the figures on that `scale` were taken."""
    text = f"The scale is {scale}. Only voxels that both scans cover count."
    if scale == HOUNSFIELD:
        return (
            f"{text} MAE, PSNR and SSIM are defined as in the SynthRAD2023 challenge, over the range from "
            f"{scale.low:g} to {scale.high:g} HU. Bone is what lies above {BONE_ABOVE_HU:g} HU."
        )
    return (
        f"{text} SSIM is taken in each axial slice, in windows of {WINDOW} x {WINDOW} pixels. The relative measures "
        f"leave out voxels darker than {RELATIVE_FLOOR:g} in the acquired image, and the relative PSNR cannot be "
        f"compared with a PSNR. MI uses {MI_BINS} bins for each image."
    )


def _qualified(table: Table, scale: Scale, warnings: Sequence[str]) -> Table:
    """A CSV file has no room for a caption, so each row says how it is to be read."""
    header, rows = table
    return [*header, "Scale", "Warnings"], [[*row, scale.text, " ".join(warnings)] for row in rows]


def _probability_text(value: float | None) -> str:
    return MISSING if value is None else "< 0.001" if value < 0.001 else f"{value:.3f}"


def _spread_text(summary: Summary, metric: str) -> str:
    mean, deviation = (metric_text(value, metric) for value in (summary.mean, summary.deviation))
    return mean if summary.deviation is None else f"{mean} ± {deviation}{_interval_text(summary, metric)}"


def _interval_text(summary: Summary, metric: str, more_decimals: int = 0) -> str:
    low, high = (metric_text(value, metric, more_decimals) for value in (summary.low, summary.high))
    return "" if summary.low is None else f" ({low} to {high})"
