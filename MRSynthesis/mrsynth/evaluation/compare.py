"""The verb `compare`: score several models over a cohort."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mrsynth.core.errors import WrongType
from mrsynth.core.progress import Progress, part, silent
from mrsynth.evaluation.case.alignment import AUTO, check_alignment
from mrsynth.evaluation.cohort.cases import Cohort
from mrsynth.evaluation.cohort.results import CohortEvaluation
from mrsynth.evaluation.cohort.scoring import CohortScorer
from mrsynth.evaluation.reports import destinations
from mrsynth.evaluation.reports.cohort import SLICES, cohort_page
from mrsynth.evaluation.reports.tables import printed_tables
from mrsynth.models.catalogue import DEFAULT_MODEL
from mrsynth.models.description import ModelInfo
from mrsynth.outputs import Outputs, PathName, as_path
from mrsynth.outputs.atomic import write_text
from mrsynth.reporting.tables import write_csv
from mrsynth.reporting.typesetting import latex_text, markdown_text


def compare(
    datasets: PathName | Iterable[PathName],
    models: PathName | ModelInfo | Iterable[PathName | ModelInfo] | None = None,
    *,
    results: Mapping[str, PathName] | None = None,
    source: str | None = None,
    target: str | None = None,
    report: PathName | None = None,
    csv: PathName | None = None,
    markdown: PathName | None = None,
    latex: PathName | None = None,
    names: bool = False,
    alignment: str = AUTO,
    lesions: bool = True,
    device: str = "auto",
    force: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> CohortEvaluation:
    """Score each model, and a lookup table, on every paired case. A case that fails is named and left out.

    Args:
        datasets: One or more folders of subjects, or manifests.
        models: One or more names, files or runs. Of a run with folds, each patient gets the fold that left them out.
            With neither this nor `results`, the default model is scored.
        results: By name, folders in which another tool has left an image for each subject, named after the subject.
        source: The contrast that the `results` were made from, if no model says so.
        target: The contrast that they show, if no model says so. It also chooses among a model's several targets.
        report: An HTML file to write.
        csv: A CSV file to write each patient's figures to. The summary and the tests go into files beside it, whose
            names end in -summary and -tests; so do the lesions, if subjects have masks.
        markdown: A Markdown file to write the summary and the tests to.
        latex: A LaTeX file for the same tables.
        names: Name the patients in the files, instead of numbering them.
        alignment: As for `evaluate`. Each case is aligned once, to its source.
        lesions: Run the inserted-lesion test on each model.
        device: "auto", "cpu", "cuda" or "mps".
        force: Score even scans that do not suit the models, or that seem to be of another contrast or another person.
        overwrite: Replace files that are not earlier outputs of the same kind.
        progress: Hears how far the work is.
    """
    if not isinstance(results := {} if results is None else results, Mapping):
        raise WrongType("results", results, "a dictionary from names to folders")
    check_alignment(alignment)
    for argument, path in (("report", report), ("csv", csv), ("markdown", markdown), ("latex", latex)):
        destinations.check_ending(path, argument)
    paths = [as_path(path, "datasets") for path in _listed(datasets)]
    chosen = [DEFAULT_MODEL] * (not results) if models is None else _listed(models)
    folders = {str(name): as_path(folder, "results") for name, folder in results.items()}
    cohort = Cohort(paths, chosen, device, folders, source, target)
    files = _Files(report, csv, markdown, latex, any(case.masks for case in cohort.cases), paths, overwrite)
    scorer = CohortScorer(cohort, alignment, force, SLICES if report else (1, 0, 0))
    scores = scorer.run(lesions, part(progress, 0, 0.97))
    progress(0.97, "Writing")
    files.write(scores, names)
    return scores


class _Files:
    """What one comparison writes. Making this refuses a bad destination."""

    def __init__(
        self,
        report: PathName | None,
        csv: PathName | None,
        markdown: PathName | None,
        latex: PathName | None,
        has_masks: bool,
        inputs: list[Path],
        overwrite: bool,
    ) -> None:
        self._report, self._markdown, self._latex = report, markdown, latex
        self._csvs = [csv, *(destinations.beside(csv, word) for word in ("summary", "tests"))]
        self._csvs.append(destinations.beside(csv, "lesions") if has_masks else None)
        kinds = (destinations.PATIENT_SCORES, destinations.SUMMARY, destinations.TESTS, destinations.LESIONS)
        wanted = [(report, destinations.REPORT), *((path, destinations.PRINTED_TABLES) for path in (markdown, latex))]
        self._outputs = Outputs([*wanted, *zip(self._csvs, kinds, strict=True)], inputs=inputs, overwrite=overwrite)

    def write(self, scores: CohortEvaluation, names: bool) -> None:
        with self._outputs.writing() as draft:
            if self._csvs[0]:
                tables = (
                    scores.patient_table(names),
                    scores.summary_table(),
                    scores.test_table(),
                    scores.lesion_table(names),
                )
                for path, (header, rows) in zip(self._csvs, tables, strict=True):
                    if path:
                        write_csv(draft(path), [*header, "Scale"], [[*row, scores.scale.text] for row in rows])
            for path, typeset in ((self._markdown, markdown_text), (self._latex, latex_text)):
                if path:
                    write_text(draft(path), typeset(printed_tables(scores), scores.notes()))
            if self._report:
                write_text(draft(self._report), cohort_page(scores, names))


def _listed(given: object) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
