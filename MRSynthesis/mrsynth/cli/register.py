"""Align two scans of one head, from any starting position."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import mrsynth
from mrsynth.cli.terminal import add_allow, add_overwrite, call, print_warnings


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("fixed", type=Path, metavar="FIXED")
    parser.add_argument("moving", type=Path, metavar="MOVING")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="TRANSFORM.tfm", help="maps fixed to moving points, in LPS"
    )
    parser.add_argument("--kind", choices=("rigid", "affine"), default="rigid", help="default: rigid")
    parser.add_argument("--brain", action="store_true", help="drive it by the skull-stripped brain, as MR-GAN does")
    parser.add_argument("--resampled", type=Path, metavar="FILE", help="also write MOVING on the grid of FIXED")
    for role in ("fixed", "moving"):
        parser.add_argument(f"--{role}-series", metavar="NUMBER|UID", help=f"the DICOM series in {role.upper()}")
    add_allow(parser)
    add_overwrite(parser)


def run(options: Namespace) -> None:
    print_warnings(call(mrsynth.register, options).warnings)
    print(*filter(None, (options.output, options.resampled)), sep="\n")
