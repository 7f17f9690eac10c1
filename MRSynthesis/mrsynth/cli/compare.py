"""Score several models, other tools' images and a lookup table over a cohort."""

import sys
import textwrap
from argparse import ArgumentParser, Namespace

import mrsynth
from mrsynth.cli.evaluate import add_review_arguments
from mrsynth.cli.terminal import add_device, progress_bar
from mrsynth.core.errors import MRSynthError
from mrsynth.models.catalogue import DEFAULT_MODEL
from mrsynth.reporting.tables import plain_text

PASSED_ON = ("source", "target", "report", "csv", "markdown", "latex", "names", "alignment", "lesions", "device")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("datasets", nargs="+", metavar="DATASET", help="a folder of subjects, or a CSV manifest")
    add("--model", action="append", metavar="NAME|FILE|RUN", help=f"once for each model (default: {DEFAULT_MODEL})")
    add("--results", action="append", default=[], metavar="NAME=FOLDER", help="another tool's FOLDER/<subject>.nii.gz")
    add("--source", metavar="CONTRAST", help="what the results were made from, if no model says so")
    add("--target", metavar="CONTRAST", help="what the results show, or which of a model's targets to score")
    add("--markdown", metavar="FILE.md", help="write the summary and the tests as Markdown tables")
    add("--latex", metavar="FILE.tex", help="write them as LaTeX tables")
    add("--names", action="store_true", help="name the patients in the report and the CSV, instead of numbering them")
    add("--no-lesions", dest="lesions", action="store_false", help="skip the inserted-lesion test")
    add_device(parser)
    add("--force", action="store_true", help="score even scans that do not suit the models or each other")
    add_review_arguments(parser)


def run(options: Namespace) -> int:
    from mrsynth.evaluation.reports.tables import printed_patients, printed_tables

    results = dict(map(_named, options.results))
    if len(results) < len(options.results):
        raise MRSynthError("Two folders of results have the same name. Give each its own.")
    settings = {name: getattr(options, name) for name in (*PASSED_ON, "force", "overwrite")}
    with progress_bar() as progress:
        scores = mrsynth.compare(options.datasets, options.model, results=results, **settings, progress=progress)
    for table in (printed_patients(scores, names=True), *printed_tables(scores)):
        print(textwrap.fill(f"{table.title}. {table.caption}", 100), plain_text(table.header, table.rows), "", sep="\n")
    if scores.inserted_lesions:
        print(plain_text(*scores.inserted_lesion_table()), end="\n\n")
    if (options.report or options.csv) and not options.names:
        key = zip(scores.labels(names=False), scores.labels(names=True), strict=True)
        print("In the files:", ", ".join(f"{label} is {name}" for label, name in key))
    for note in (*scores.notes(), *scores.warnings()):
        print(f"Warning: {note}", file=sys.stderr)
    return int(bool(scores.failures))


def _named(results: str) -> tuple[str, str]:
    name, _, folder = results.partition("=")
    if not (name.strip() and folder):
        raise MRSynthError(f"--results takes a name and a folder, as in synthsr=images, not '{results}'.")
    return name.strip(), folder
