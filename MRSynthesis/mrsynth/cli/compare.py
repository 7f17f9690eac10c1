"""Score several models, other tools' images and a lookup table over a cohort."""

import textwrap
from argparse import ArgumentParser, Namespace

import mrsynth
from mrsynth.cli.evaluate import add_review_arguments
from mrsynth.cli.terminal import add_device, by_name, call, named, print_warnings
from mrsynth.datasets.pairing import MAX_DAYS
from mrsynth.models.catalogue import DEFAULT_MODEL
from mrsynth.reporting.tables import plain_text


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("datasets", nargs="+", metavar="DATASET", help="a folder of subjects, or a CSV manifest")
    words = f"once for each model (default: {DEFAULT_MODEL})"
    add("--model", dest="models", action="append", metavar="NAME|FILE|RUN", help=words)
    add("--results", action="append", default=[], type=named, metavar="NAME=FOLDER", help="another tool's images")
    add("--source", metavar="CONTRAST", help="what the results were made from, if no model says so")
    add("--target", metavar="CONTRAST", help="what the results show, or which of a model's targets to score")
    add_reading_arguments(parser)
    add("--include-training", action="store_true", help="also score patients that a model was trained on")
    add("--markdown", metavar="FILE.md", help="write the summary and the tests as Markdown tables")
    add("--latex", metavar="FILE.tex", help="write them as LaTeX tables")
    add("--names", action="store_true", help="name the patients in the report and the CSV, instead of numbering them")
    add("--no-lesions", dest="lesions", action="store_false", help="skip the inserted-lesion test")
    add_device(parser)
    add_review_arguments(parser)


def add_reading_arguments(parser: ArgumentParser) -> None:
    """How datasets are read and paired."""
    add = parser.add_argument
    add("--layout", metavar="TEMPLATE", help="how the scans' paths are made, as '{subject}_{visit}/{contrast}'")
    words = "which names are which"
    add("--pattern", dest="patterns", action="append", default=[], type=named, metavar="CONTRAST=REGEX", help=words)
    add("--max-days", type=int, default=MAX_DAYS, metavar="N", help="between a pair's scans (default: %(default)s)")


def run(options: Namespace) -> int:
    from mrsynth.evaluation.reports.tables import printed_summaries

    results = by_name(options.results, "--results")
    scores = call(mrsynth.compare, options, results=results, patterns=dict(options.patterns))
    tables = printed_summaries(scores)
    for table, following in zip(tables, [*tables[1:], None], strict=True):
        print(table.title, plain_text(table.header, table.rows), "", sep="\n")
        if following is None or following.caption != table.caption:
            print(textwrap.fill(table.caption, 100), end="\n\n")
    if (findings := scores.findings_table())[1]:
        print(plain_text(*findings), end="\n\n")
    if not (options.report or options.csv):
        print("For each patient's figures, the other metrics and the paired tests, add --report or --csv.")
    elif not options.names:
        key = zip(scores.labels(names=False), scores.labels(names=True), strict=True)
        print("In the files:", ", ".join(f"{label} is {name}" for label, name in key))
    print_warnings(scores.warnings)
    return int(bool(scores.failures))
