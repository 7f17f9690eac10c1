"""Make synthetic images from one scan or many."""

import glob
import os
import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import mrsynth
from mrsynth.cli.terminal import add_allow, add_device, add_overwrite, progress_bar, warning_line, with_hint
from mrsynth.core.errors import MRSynthError
from mrsynth.models.catalogue import DEFAULT_MODEL

if TYPE_CHECKING:
    from mrsynth.synthesis.batch import Outcome

PASSED_ON = (
    "model",
    "target",
    "series",
    "registration",
    "device",
    "uncertainty",
    "spacing",
    "labels",
    "anatomy_model",
    "dicom",
    "allow",
    "force",
    "overwrite",
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="a volume file, or DICOM as a file, a folder or a zip")
    add("-o", "--output", required=True, help="a .nii.gz, .nii, .nrrd or .mha file; a folder for several, or --dicom")
    add("--model", default=DEFAULT_MODEL, metavar="NAME|FILE", help="see `mrsynth models` (default: %(default)s)")
    add("--target", metavar="CONTRAST|all", help="which of the model's targets to make in one pass, as in t1+flair")
    add("--series", metavar="NUMBER|UID", help="the series to take from a DICOM folder")
    add_device(parser)
    add("--uncertainty", metavar="FILE", help="also write the expected error here; a folder for several results")
    add("--labels", metavar="FILE", help="also write a label map here, as `segment` does; a folder for several inputs")
    add_anatomy_arguments(parser)
    add("--dicom", action="store_true", help="write a series that belongs to the source's patient and study")
    add_allow(parser)
    add_overwrite(parser)
    add = parser.add_argument_group("for a model with several sources").add_argument
    add("--with", dest="further", action="append", default=[], metavar="CONTRAST=SCAN", help="a further source")
    add("--with-series", action="append", default=[], metavar="CONTRAST=NUMBER", help="the series to take from it")
    add("--registration", default="rigid", choices=("rigid", "affine", "none"), help="default: %(default)s")


def add_anatomy_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--spacing", type=float, metavar="MM", help="use a grid of cubes, such as 1 mm (default: the input's grid)")
    add("--anatomy-model", metavar="FILE", help="your own network for labels and for detail within thick slices")


def run(options: Namespace) -> int:
    further = {name: os.path.expanduser(path) for name, path in _by_contrast(options.further, "--with").items()}  # noqa: PTH111
    with progress_bar() as progress:
        outcomes = mrsynth.synthesize(
            given_inputs(options),
            options.output,
            **{name: getattr(options, name) for name in PASSED_ON},
            further=further,
            further_series=_by_contrast(options.with_series, "--with-series"),
            progress=progress,
            report=show_outcome,
        )
    return summarise(outcomes)


def given_inputs(options: Namespace) -> str | list[str]:
    """The one input, or a list of several."""
    inputs = [path for pattern in options.inputs for path in _expand(pattern)]
    return inputs if len(inputs) > 1 else inputs[0]


def summarise(outcomes: "list[Outcome]") -> int:
    """Print how a batch went, and return the exit status."""
    failed = sum(bool(outcome.error) for outcome in outcomes)
    skipped = sum(outcome.skipped for outcome in outcomes)
    if len(outcomes) > 1 or skipped:
        print(f"{len(outcomes) - failed - skipped} written, {skipped} already done, {failed} failed.", file=sys.stderr)
    return int(failed > 0)


def _expand(pattern: str) -> list[str]:
    """Windows shells leave wildcards to the program."""
    return [pattern] if os.path.lexists(pattern) else sorted(glob.glob(pattern)) or [pattern]  # noqa: PTH207


def _by_contrast(pairs: list[str], option: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in pairs:
        name, _, value = pair.partition("=")
        if not value:
            raise MRSynthError(f"{option} {pair} lacks its contrast or its value. Write it as in {option} t2=...")
        if (contrast := name.strip().lower()) in values:
            raise MRSynthError(f"{option} names {contrast} twice.")
        values[contrast] = value
    return values


def show_outcome(outcome: "Outcome") -> None:
    from tqdm import tqdm

    for warning in outcome.warnings:
        tqdm.write(warning_line(warning.prefixed(f"{outcome.source}: ")), file=sys.stderr)
    if outcome.error:
        tqdm.write(with_hint(f"mrsynth: {outcome.error}", outcome.hint), file=sys.stderr)
    for path in dict.fromkeys(filter(None, (*outcome.outputs, outcome.labels))):
        tqdm.write(str(path))
