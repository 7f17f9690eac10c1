"""Make synthetic images from one scan or many."""

import glob
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

import mrsynth
from mrsynth.cli.terminal import add_allow, add_device, add_overwrite, by_name, call, named, warning_line, with_hint
from mrsynth.models.catalogue import DEFAULT_MODEL
from mrsynth.synthesis.outcome import Outcome, Outcomes


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", required=True, help="a .nii.gz, .nii, .nrrd or .mha file; a folder for several, or --dicom")
    add("--target", metavar="CONTRAST|all", help="which of the model's targets to make in one pass, as in t1+flair")
    add("--uncertainty", metavar="FILE", help="also write the expected error here; a folder for several results")
    add("--labels", metavar="FILE", help="also write a label map here, as `segment` does; a folder for several inputs")
    add("--dicom", action="store_true", help="write a series that belongs to the source's patient and study")
    add_shared_arguments(parser)
    add = parser.add_argument_group("for a model with several sources").add_argument
    for flag, keyword, value, words in (
        ("--with", "further", "SCAN", "a further source"),
        ("--with-series", "further_series", "NUMBER", "the series to take from it"),
    ):
        add(flag, dest=keyword, action="append", type=named, default=[], metavar=f"CONTRAST={value}", help=words)
    add("--registration", default="rigid", choices=("rigid", "affine", "none"), help="default: %(default)s")


def add_shared_arguments(parser: ArgumentParser) -> None:
    """Those that `segment` takes too."""
    add = parser.add_argument
    scan = "a volume file, or DICOM as a file, a folder or a zip"
    add("inputs", nargs="+", metavar="INPUT", help=f"{scan}; or one .csv file with the columns input and series")
    add("--series", metavar="NUMBER|UID", help="the series to take from a DICOM folder")
    add("--spacing", type=float, metavar="MM", help="use a grid of cubes, such as 1 mm (default: the input's grid)")
    add("--volumes", metavar="CSV", help="the table of the labels' millilitres (default: beside a batch's results)")
    add("--names", action="store_true", help="show the inputs' paths on the contact sheet, and not only their numbers")
    add("--model", default=DEFAULT_MODEL, metavar="NAME|FILE", help="see `mrsynth models` (default: %(default)s)")
    add("--anatomy-model", metavar="FILE", help="your own network for labels and for detail within thick slices")
    add_device(parser)
    add_allow(parser)
    add_overwrite(parser)


def run(options: Namespace) -> int:
    further = by_name(((name.lower(), os.path.expanduser(path)) for name, path in options.further), "--with")  # noqa: PTH111
    series = by_name(((name.lower(), number) for name, number in options.further_series), "--with-series")
    return run_verb(mrsynth.synthesize, options, further=further, further_series=series)


def run_verb(verb: Callable[..., Outcomes], options: Namespace, **instead: Any) -> int:
    """Call `synthesize` or `segment` with the command's options, say how it went, and return the exit status."""
    paths = [path for pattern in options.inputs for path in _expand(pattern)]
    outcomes = call(verb, options, inputs=paths if len(paths) > 1 else paths[0], report=_show, **instead)
    failed = sum(bool(outcome.error) for outcome in outcomes)
    skipped = sum(outcome.skipped for outcome in outcomes)
    if len(outcomes) > 1 or skipped:
        print(f"{len(outcomes) - failed - skipped} written, {skipped} already done, {failed} failed.", file=sys.stderr)
    if outcomes.table:
        print(f"The table is {outcomes.table}. Check the results by eye in {outcomes.sheet}.", file=sys.stderr)
    return int(failed > 0)


def _expand(pattern: str) -> list[str]:
    """Windows shells leave wildcards to the program."""
    return [pattern] if os.path.lexists(pattern) else sorted(glob.glob(pattern)) or [pattern]  # noqa: PTH207


def _show(outcome: Outcome) -> None:
    from tqdm import tqdm

    for warning in outcome.warnings:
        tqdm.write(warning_line(warning.prefixed(f"{outcome.source}: ")), file=sys.stderr)
    if outcome.error:
        tqdm.write(with_hint(f"mrsynth: {outcome.error}", outcome.hint), file=sys.stderr)
    for path in dict.fromkeys(filter(None, (*outcome.outputs, outcome.labels))):
        tqdm.write(str(path))
