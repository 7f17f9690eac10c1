"""The verb `compare`: score several models over a cohort."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mrsynth.core.errors import WrongType
from mrsynth.core.notices import allowed_codes
from mrsynth.core.progress import Progress, part, silent
from mrsynth.datasets.find import DRAFT
from mrsynth.datasets.pairing import MAX_DAYS
from mrsynth.evaluation.case.alignment import AlignmentKind, CaseSettings, MaskSpace
from mrsynth.evaluation.cohort.cases import Cohort
from mrsynth.evaluation.cohort.masks import CohortMasks
from mrsynth.evaluation.cohort.results import CohortScores
from mrsynth.evaluation.cohort.scoring import CohortScorer
from mrsynth.evaluation.reports.cohort import SLICES, cohort_page, notebook_view
from mrsynth.evaluation.reports.tables import check_endings, cohort_csvs, printed_tables
from mrsynth.models.catalogue import DEFAULT_MODEL
from mrsynth.models.description import ModelInfo
from mrsynth.outputs import Outputs, PathName, as_path
from mrsynth.outputs.atomic import write_text
from mrsynth.reporting.tables import write_csv
from mrsynth.reporting.typesetting import latex_text, markdown_text


@dataclass(frozen=True)
class CohortEvaluation(CohortScores):
    """What `compare` returns. In a notebook it shows as a picture and a table."""

    def _repr_html_(self) -> str:
        return notebook_view(self)


def compare(
    datasets: PathName | Iterable[PathName],
    models: PathName | ModelInfo | Iterable[PathName | ModelInfo] | None = None,
    *,
    results: Mapping[str, PathName] | None = None,
    source: str | None = None,
    target: str | None = None,
    layout: str | None = None,
    patterns: Mapping[str, str] | None = None,
    max_days: int = MAX_DAYS,
    include_training: bool = False,
    report: PathName | None = None,
    csv: PathName | None = None,
    markdown: PathName | None = None,
    latex: PathName | None = None,
    names: bool = False,
    alignment: AlignmentKind = "auto",
    mask_space: MaskSpace | None = None,
    lesions: bool = True,
    device: str = "auto",
    allow: str | Iterable[str] = (),
    force: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> CohortEvaluation:
    """Score each model, and a lookup table, on every paired case. What fails is named in the result's `failures`.

    Args:
        datasets: One or more folders of subjects, or manifests.
        models: One or more names, files or runs. Of a run with folds, each patient gets the fold that left them out.
            With neither this nor `results`, the default model is scored.
        results: By name, folders in which another tool has left an image for each subject, named after the subject.
        source: The contrast that the `results` were made from, if no model says so.
        target: The contrast that they show, if no model says so. It also chooses among a model's several targets.
        layout, patterns, max_days: How the datasets are read and paired, as for `prepare`.
        include_training: Also score the patients that a model was trained or validated on.
        report: An HTML file to write.
        csv: A CSV file to write each patient's figures to. The summary and the tests go into files beside it, whose
            names end in -summary and -tests; so do the lesions, if subjects have masks.
        markdown: A Markdown file to write the summary and the tests to.
        latex: A LaTeX file for the same tables.
        names: Name the patients in the files, instead of numbering them.
        alignment, mask_space: As for `evaluate`. Each case is aligned once, to its source.
        lesions: For MR, run the inserted-lesion test on each model, and count the scans with invented findings.
        device: "auto", "cpu", "cuda" or "mps".
        allow: The codes of checks to go on past. Each leaves a warning.
        force: Allow them all.
        overwrite: Replace files that exist.
        progress: Hears how far the work is.
    """
    if not isinstance(results := {} if results is None else results, Mapping):
        raise WrongType("results", results, "a dictionary from names to folders")
    settings = CaseSettings(alignment, mask_space=mask_space, allow=allowed_codes(allow, force))
    check_endings(report=report, csv=csv, markdown=markdown, latex=latex)
    paths = [as_path(path, "datasets") for path in _listed(datasets)]
    if models is None:
        models = [] if results else DEFAULT_MODEL
    folders = {str(name): as_path(folder, "results") for name, folder in results.items()}
    written = [Path(path) for path in (report, csv, markdown, latex) if path]
    reading = {"layout": layout, "patterns": patterns, "max_days": max_days}
    draft_manifest = written[0].with_name(DRAFT) if written else None
    cohort = Cohort(paths, _listed(models), device, folders, source, target, **reading, draft=draft_manifest)
    csvs = _csv_paths(Path(csv), any(case.masks for case in cohort.cases)) if csv else {}
    wanted = [(report, "report"), (markdown, "Markdown file"), (latex, "LaTeX file")]
    wanted += [(path, f"table of the {name}") for name, path in csvs.items()]
    outputs = Outputs(wanted, inputs=paths, overwrite=overwrite)
    progress(0, "Reading")
    members, notes = cohort.members(include_training)
    masks = CohortMasks([member.cases for member in members], names)
    scorer = CohortScorer(cohort, members, settings, masks, SLICES if report else (1, 0, 0))
    scores = CohortEvaluation(
        **vars(scorer.run(lesions and not cohort.target.is_ct, notes, part(progress, 0.05, 0.97)))
    )
    progress(0.97, "Writing")
    with outputs.writing() as draft:
        for name, table in cohort_csvs(scores, names).items():
            if name in csvs:
                write_csv(draft(csvs[name]), *table)
        for path, typeset in ((markdown, markdown_text), (latex, latex_text)):
            if path:
                write_text(draft(path), typeset(printed_tables(scores), scores.notes))
        if report:
            write_text(draft(report), cohort_page(scores, names))
    return scores


def _csv_paths(csv: Path, has_masks: bool) -> dict[str, Path]:
    beside = ("summary", "tests", "lesions") if has_masks else ("summary", "tests")
    return {"patients": csv} | {name: csv.with_stem(f"{csv.stem}-{name}") for name in beside}


def _listed(given: object) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
