"""Label the anatomy in head CT, and measure its volumes."""

from argparse import ArgumentParser, Namespace

import mrsynth
from mrsynth.cli.synthesize import add_shared_arguments, run_verb


def add_arguments(parser: ArgumentParser) -> None:
    files = "a .nii.gz, .nii, .nrrd or .mha file; a folder for several inputs"
    parser.add_argument("-o", "--output", required=True, metavar="LABELS", help=files)
    add_shared_arguments(parser)


def run(options: Namespace) -> int:
    return run_verb(mrsynth.segment, options)
