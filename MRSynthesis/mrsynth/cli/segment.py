"""Label the anatomy in head CT, and measure its volumes."""

from argparse import ArgumentParser, Namespace

import mrsynth
from mrsynth.cli.synthesize import add_anatomy_arguments, given_inputs, show_outcome, summarise
from mrsynth.cli.terminal import add_allow, add_device, add_overwrite, progress_bar
from mrsynth.models.catalogue import DEFAULT_MODEL

PASSED_ON = ("volumes", "spacing", "series", "model", "anatomy_model", "device", "allow", "force", "overwrite")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="CT", help="a volume file, or DICOM as a file, a folder or a zip")
    add("-o", "--output", required=True, metavar="LABELS", help="a .nii.gz, .nii, .nrrd or .mha file; or a folder")
    add("--volumes", metavar="CSV", help="also write each structure's millilitres, with a row for each input")
    add("--series", metavar="NUMBER|UID", help="the series to take from a DICOM folder")
    add_anatomy_arguments(parser)
    add("--model", default=DEFAULT_MODEL, metavar="NAME|FILE", help="the CT model that the anatomy model follows")
    add_device(parser)
    add_allow(parser)
    add_overwrite(parser)


def run(options: Namespace) -> int:
    with progress_bar() as progress:
        outcomes = mrsynth.segment(
            given_inputs(options),
            options.output,
            **{name: getattr(options, name) for name in PASSED_ON},
            progress=progress,
            report=show_outcome,
        )
    return summarise(outcomes)
