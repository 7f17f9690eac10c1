"""Score several models, and a lookup table, over a cohort."""

import sys
from argparse import ArgumentParser, Namespace

import mrsynth
from mrsynth.cli.evaluate import add_review_arguments
from mrsynth.cli.terminal import add_device, progress_bar
from mrsynth.models.catalogue import DEFAULT_MODEL
from mrsynth.tables import plain_text

PASSED_ON = ("report", "csv", "names", "alignment", "lesions", "device", "force")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("datasets", nargs="+", metavar="DATASET", help="a folder of subjects, or a CSV manifest")
    add("--model", action="append", metavar="NAME|FILE|RUN", help=f"once for each model (default: {DEFAULT_MODEL})")
    add("--names", action="store_true", help="name the patients in the report and the CSV, instead of numbering them")
    add("--no-lesions", dest="lesions", action="store_false", help="skip the inserted-lesion test")
    add_device(parser)
    add("--force", action="store_true", help="run even on scans that do not suit the models")
    add_review_arguments(parser)


def run(options: Namespace) -> int:
    settings = {name: getattr(options, name) for name in PASSED_ON}
    with progress_bar() as progress:
        standings = mrsynth.compare(options.datasets, options.model or DEFAULT_MODEL, **settings, progress=progress)
    tables = [standings.patient_table(True, ("head", "brain")), standings.summary_table(), standings.test_table()]
    if standings.lesions:
        tables.append(standings.lesion_table())
    print(*(plain_text(*table) for table in tables), f"Grey levels: {standings.scale}.", sep="\n\n")
    if (options.report or options.csv) and not options.names:
        key = zip(standings.labels(names=False), standings.labels(names=True), strict=True)
        print("In the files:", ", ".join(f"{label} is {name}" for label, name in key))
    for note in standings.notes():
        print(f"Warning: {note}", file=sys.stderr)
    return int(bool(standings.failures))
