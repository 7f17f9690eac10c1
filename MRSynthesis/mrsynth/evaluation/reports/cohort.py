"""A cohort's evaluation as a page, and as it shows in a notebook."""

import math
from typing import TYPE_CHECKING

from mrsynth.evaluation.metrics.image import MAIN_METRICS
from mrsynth.evaluation.reports.figures_text import LESION_CONTRAST, figure_text, method_text, metric_heading
from mrsynth.evaluation.reports.tables import PrintedTable, printed_patients, printed_summary, printed_tests
from mrsynth.reporting import html
from mrsynth.reporting.plots import paired_plot

if TYPE_CHECKING:
    from mrsynth.evaluation.cohort.results import CohortEvaluation, Patient

SLICES = (15, 7, 7)  # axial, coronal, sagittal
COLUMNS = 3  # of figures, in one table
MOST_WARNINGS = 2  # at the top of the page
INSERTED_LESIONS = "Findings were drawn into one patient's source. The table gives the change in the synthetic image."
LOOKUP_TABLE = "The lookup table gives each source value the median of the values that it meets in the other patients."


def cohort_page(scores: "CohortEvaluation", names: bool = False) -> str:
    """The report of `mrsynth compare`. Patients are numbered unless `names` is set."""
    labels = dict(zip((patient.name for patient in scores.patients), scores.labels(names), strict=True))
    models = ", ".join(f"{name} ({identity})" for name, identity in scores.models.items() if identity)
    return html.page(
        f"Models compared: {scores.direction}",
        _warnings(scores),
        _table(printed_summary(scores, "head")),
        *(_example(scores, rank, patient, labels[patient.name]) for rank, patient in ranked_patients(scores).items()),
        html.paragraph(html.viewer_help(ranked_patients(scores)["Median"].planes)),
        *(_region(scores, region) for region in scores.regions),
        *_lesions(scores, names),
        html.heading("Each patient"),
        html.folded("The figures", _table(printed_patients(scores, names))),
        html.folded("The pictures", *(_slice(patient, labels[patient.name]) for patient in scores.patients)),
        html.heading("Method"),
        html.paragraph(f"The models are {models}. {LOOKUP_TABLE}"),
        html.paragraph(method_text(scores.scale)),
        html.download("patients.csv", scores.patient_table(names), "Save the patients' figures as CSV"),
        html.download("summary.csv", scores.summary_table(), "Save the summary as CSV"),
        html.download("tests.csv", scores.test_table(), "Save the tests as CSV"),
    )


def notebook_view(scores: "CohortEvaluation") -> str:
    """A picture and a table, without a style or a script that could reach the rest of the notebook."""
    axial = ranked_patients(scores)["Median"].planes[0]
    picture = html.picture(axial.pictures[axial.first], "An axial slice of the median patient")
    return picture + _table(printed_summary(scores, "head")) + html.cautions(_warnings(scores))


def ranked_patients(scores: "CohortEvaluation") -> dict[str, "Patient"]:
    """The median, the best and the worst of the counted patients, by the first model's MAE in the head."""
    model = next(iter(scores.models))
    errors = [math.inf if error is None else error for error in scores.values(model, "head", "mae")]
    order = sorted(range(len(errors)), key=errors.__getitem__)
    median = order[len(order) // 2]
    ends = {rank: index for rank, index in (("Best", order[0]), ("Worst", order[-1])) if index != median}
    return {rank: scores.counted[index] for rank, index in ({"Median": median} | ends).items()}


def _warnings(scores: "CohortEvaluation") -> list[str]:
    warnings = scores.warnings()
    rest = [f"Rarer warnings ({len(warnings) - MOST_WARNINGS}) stand with the patients' pictures."]
    return [*scores.notes(), *warnings[:MOST_WARNINGS], *rest * (len(warnings) > MOST_WARNINGS)]


def _table(table: PrintedTable) -> str:
    return html.table((table.header, table.rows)) + html.paragraph(f"{table.title}. {table.caption}", "caption")


def _example(scores: "CohortEvaluation", rank: str, patient: "Patient", label: str) -> str:
    errors = "; ".join(f"{model} {figure_text(one['head']['mae'], 'mae')}" for model, one in patient.scores.items())
    title = html.heading(f"{rank} patient for {next(iter(scores.models))}")
    return title + html.paragraph(f"{label}. MAE in the head: {errors}.") + html.viewer(patient.planes)


def _region(scores: "CohortEvaluation", region: str) -> str:
    """The head and the brain in full, and any other region folded away."""
    main = scores.main_metrics(region)
    others = [one for one in scores.metrics if one not in main and _has_values(scores, region, one)]
    parts = [] if region == "head" else [_table(printed_summary(scores, region))]
    if len(scores.counted) > 1:
        parts += [_plot(scores, region, metric) for metric in MAIN_METRICS]
        parts.append(html.folded("Paired tests", _table(printed_tests(scores, region))))
    if others:
        tables = (printed_summary(scores, region, others[at : at + COLUMNS]) for at in range(0, len(others), COLUMNS))
        parts.append(html.folded("Further metrics", *map(_table, tables)))
    if region in ("head", "brain") or "contrast_kept" in main:
        return html.heading(f"Region: {region}") + "".join(parts)
    return html.folded(f"Region: {region}", *parts)


def _has_values(scores: "CohortEvaluation", region: str, metric: str) -> bool:
    return any(value is not None for model in scores.models for value in scores.values(model, region, metric))


def _plot(scores: "CohortEvaluation", region: str, metric: str) -> str:
    columns = {
        model: [None if value == math.inf else value for value in scores.values(model, region, metric)]
        for model in scores.models
    }
    return paired_plot(columns, f"{metric_heading(metric, scores.scale)} of each patient")


def _lesions(scores: "CohortEvaluation", names: bool) -> list[str]:
    parts = []
    if (lesions := scores.lesion_table(names))[1]:
        parts += [html.heading("Lesions in the patients' masks"), html.paragraph(LESION_CONTRAST)]
        parts.append(html.folded("Each lesion", html.table(lesions)))
    if scores.inserted_lesions:
        parts += [html.heading("Inserted lesions"), html.paragraph(INSERTED_LESIONS)]
        parts.append(html.table(scores.inserted_lesion_table()))
    return parts


def _slice(patient: "Patient", label: str) -> str:
    axial, words = patient.planes[0], " ".join([f"{label}. Alignment: {patient.alignment}.", *patient.warnings])
    return html.paragraph(words) + html.picture(axial.pictures[axial.first], label)
