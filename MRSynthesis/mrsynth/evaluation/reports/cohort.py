"""A cohort's evaluation as a page, and as it shows in a notebook."""

import math

from mrsynth.evaluation.cohort.results import CohortScores, Patient
from mrsynth.evaluation.metrics.image import MAIN_METRICS
from mrsynth.evaluation.reports import tables
from mrsynth.reporting import html
from mrsynth.reporting.plots import paired_plot
from mrsynth.reporting.tables import PrintedTable

SLICES = (15, 7, 7)  # axial, coronal, sagittal
COLUMNS = 3  # of figures, in one table
MOST_WARNINGS = 2  # at the top of the page
INSERTED_LESIONS = (
    "Findings were drawn into one patient's source, and the table gives the change in the synthetic image. Its last "
    "row counts the real scans in which the synthetic brain shows a patch that the acquired one lacks."
)
LOOKUP_TABLE = "The lookup table gives each source value the median of the values that it meets in the other patients."


def cohort_page(scores: CohortScores, names: bool = False) -> str:
    """The report of `mrsynth compare`. Patients are numbered unless `names` is set."""
    labels = dict(zip((patient.name for patient in scores.patients), scores.labels(names), strict=True))
    models = ", ".join(f"{name} ({identity})" for name, identity in scores.models.items() if identity)
    csvs = tables.cohort_csvs(scores, names).items()
    return html.page(
        f"Models compared: {scores.direction}",
        _warnings(scores),
        _table(tables.printed_summary(scores, "head")),
        *(_example(scores, rank, patient, labels[patient.name]) for rank, patient in ranked_patients(scores).items()),
        html.paragraph(html.viewer_help(ranked_patients(scores)["Median"].planes)),
        *(_region(scores, region) for region in scores.regions),
        *_lesions(scores, names),
        html.heading("Each patient"),
        html.folded("The figures", _table(tables.printed_patients(scores, names))),
        html.folded("The pictures", *(_slice(patient, labels[patient.name]) for patient in scores.patients)),
        html.heading("Method"),
        html.paragraph(f"The models are {models}. {LOOKUP_TABLE}"),
        html.paragraph(tables.method_text(scores.scale)),
        *(html.download(f"{name}.csv", table, f"Save the {name} as CSV") for name, table in csvs if table[1]),
    )


def notebook_view(scores: CohortScores) -> str:
    """A picture and a table, without a style or a script that could reach the rest of the notebook."""
    picture = html.still(ranked_patients(scores)["Median"].planes[0])
    return picture + _table(tables.printed_summary(scores, "head")) + html.cautions(_warnings(scores))


def ranked_patients(scores: CohortScores) -> dict[str, Patient]:
    """The median, the best and the worst of the patients, by the first model's MAE in the head."""
    model = next(iter(scores.models))
    errors = [math.inf if error is None else error for error in scores.values(model, "head", "mae")]
    order = sorted(range(len(errors)), key=errors.__getitem__)
    median = order[len(order) // 2]
    ends = {rank: index for rank, index in (("Best", order[0]), ("Worst", order[-1])) if index != median}
    return {rank: scores.patients[index] for rank, index in ({"Median": median} | ends).items()}


def _warnings(scores: CohortScores) -> list[str]:
    shown = len(scores.notes) + MOST_WARNINGS
    warnings: list[str] = list(scores.warnings[:shown])
    if rest := scores.warnings[shown:]:
        warnings.append(f"Rarer warnings ({len(rest)}) stand with the patients' pictures.")
    return warnings


def _table(table: PrintedTable) -> str:
    return html.table((table.header, table.rows)) + html.paragraph(f"{table.title}. {table.caption}", "caption")


def _example(scores: CohortScores, rank: str, patient: Patient, label: str) -> str:
    errors = "; ".join(
        f"{model} {tables.metric_text(one['head']['mae'], 'mae')}" for model, one in patient.scores.items()
    )
    title = html.heading(f"{rank} patient for {next(iter(scores.models))}")
    return title + html.paragraph(f"{label}. MAE in the head: {errors}.") + html.viewer(patient.planes)


def _region(scores: CohortScores, region: str) -> str:
    """The head and the brain in full, and any other region folded away."""
    main = scores.main_metrics(region)
    others = [one for one in scores.metric_names if one not in main and scores.has_values(region, one)]
    parts = [] if region == "head" else [_table(tables.printed_summary(scores, region))]
    if len(scores.patients) > 1:
        parts += [_plot(scores, region, metric) for metric in MAIN_METRICS]
        parts.append(html.folded("Paired tests", _table(tables.printed_tests(scores, region))))
    if others:
        further = (
            tables.printed_summary(scores, region, others[at : at + COLUMNS]) for at in range(0, len(others), COLUMNS)
        )
        parts.append(html.folded("Further metrics", *map(_table, further)))
    if region in ("head", "brain") or "contrast_kept" in main:
        return html.heading(f"Region: {region}") + "".join(parts)
    return html.folded(f"Region: {region}", *parts)


def _plot(scores: CohortScores, region: str, metric: str) -> str:
    columns = {
        model: [None if value == math.inf else value for value in scores.values(model, region, metric)]
        for model in scores.models
    }
    return paired_plot(columns, f"{tables.metric_heading(metric, scores.scale)} of each patient")


def _lesions(scores: CohortScores, names: bool) -> list[str]:
    parts = []
    if (lesions := scores.lesion_table(names))[1]:
        parts += [html.heading("Lesions in the patients' masks"), html.paragraph(tables.LESION_CONTRAST)]
        parts.append(html.folded("Each lesion", html.table(lesions)))
    if (findings := scores.findings_table())[1]:
        parts += [html.heading("Inserted and invented findings"), html.paragraph(INSERTED_LESIONS)]
        parts.append(html.table(findings))
    return parts


def _slice(patient: Patient, label: str) -> str:
    words = " ".join([f"{label}. Alignment: {patient.alignment}.", *patient.warnings])
    return html.paragraph(words) + html.still(patient.planes[0])
