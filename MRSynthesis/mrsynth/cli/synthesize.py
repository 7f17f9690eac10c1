"""Make synthetic MR from one scan or many."""

import glob
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import mrsynth
from mrsynth.cli.terminal import add_device, progress_bar
from mrsynth.models.catalogue import DEFAULT_MODEL

if TYPE_CHECKING:
    from mrsynth.synthesis.batch import Outcome


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="a NIfTI, NRRD or MetaImage file, a DICOM file or a DICOM folder")
    add("-o", "--output", required=True, help="a .nii.gz, .nii, .nrrd or .mha file; a folder for several, or --dicom")
    add("--model", default=DEFAULT_MODEL, metavar="NAME|FILE", help="see `mrsynth models` (default: %(default)s)")
    add("--series", metavar="NUMBER|UID", help="the series to take from a DICOM folder")
    add_device(parser)
    add("--uncertainty", metavar="FILE", help="also write the expected error here; a folder for several inputs")
    add("--dicom", action="store_true", help="write an MR series that belongs to the source's patient and study")
    add("--force", action="store_true", help="run even on an input that does not suit the model")


def run(options: Namespace) -> int:
    inputs = [path for pattern in options.inputs for path in _expand(pattern)]
    settings = {name: getattr(options, name) for name in ("model", "series", "device", "uncertainty", "dicom", "force")}
    with progress_bar() as progress:
        outcomes = mrsynth.synthesize(
            inputs if len(inputs) > 1 else inputs[0], options.output, **settings, progress=progress, report=_show
        )
    failed = sum(bool(outcome.error) for outcome in outcomes)
    skipped = sum(outcome.skipped for outcome in outcomes)
    if len(outcomes) > 1 or skipped:
        print(f"{len(outcomes) - failed - skipped} written, {skipped} already done, {failed} failed.", file=sys.stderr)
    return int(failed > 0)


def _expand(pattern: str) -> list[str]:
    """Windows shells leave wildcards to the program."""
    return [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern)) or [pattern]  # noqa: PTH207


def _show(outcome: "Outcome") -> None:
    from tqdm import tqdm

    for warning in outcome.warnings:
        tqdm.write(f"Warning: {outcome.source}: {warning}", file=sys.stderr)
    if outcome.error:
        tqdm.write(f"mrsynth: {outcome.error}", file=sys.stderr)
    else:
        tqdm.write(str(outcome.output))
