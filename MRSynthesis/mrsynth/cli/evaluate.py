"""Score a synthetic volume against an acquired one."""

import json
import math
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import mrsynth
from mrsynth.cli.terminal import progress_bar
from mrsynth.errors import MRSynthError
from mrsynth.tables import plain_text

if TYPE_CHECKING:
    from mrsynth.evaluation.comparison import Comparison

PASSED_ON = ("source", "series", "alignment", "transform", "report", "csv", "difference", "force")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("synthetic", metavar="SYNTHETIC")
    add("reference", metavar="REFERENCE", help="the acquired scan")
    add("--json", action="store_true", help="print JSON instead of a table")
    add("--difference", metavar="FILE", help="write synthetic minus acquired, in grey levels")
    add(
        "--mask", action="append", default=[], metavar="[NAME=]FILE", help="also score within it, or each of its labels"
    )
    add("--source", metavar="INPUT", help="what SYNTHETIC was made from: register to that, and show it in the report")
    add("--series", metavar="NUMBER|UID", help="the DICOM series in REFERENCE")
    add("--transform", metavar="TRANSFORM.tfm", help="from SYNTHETIC to REFERENCE points, in place of --alignment")
    add("--force", action="store_true", help="score even a reference that looks like another contrast")
    add_review_arguments(parser)


def add_review_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--report", metavar="FILE.html", help="write one self-contained page, with pictures and plots")
    parser.add_argument("--csv", metavar="FILE.csv", help="write the figures as a table")
    parser.add_argument(
        "--alignment",
        choices=("auto", "rigid", "affine", "aligned"),
        default="auto",
        help="default: rigid registration, unless the scans share a grid and lie within 5 mm",
    )


def run(options: Namespace) -> None:
    masks = dict(_named(mask, number) for number, mask in enumerate(options.mask, 1))
    if len(masks) < len(options.mask):
        raise MRSynthError("Two masks have the same name. Give each its own.")
    settings = {name: getattr(options, name) for name in PASSED_ON}
    with progress_bar() as progress:
        comparison = mrsynth.evaluate(options.synthetic, options.reference, masks=masks, **settings, progress=progress)
    for warning in comparison.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    if options.json:
        print(json.dumps(_as_json(comparison), indent=1))
        return
    header, rows = comparison.table()
    print(plain_text(header[:-1], [row[:-1] for row in rows]))
    print(f"\nGrey levels: {comparison.scale}.\nAlignment: {comparison.alignment}.")


def _named(mask: str, number: int) -> tuple[str, str]:
    """A file's own name may be the patient's, so it never names the region."""
    name, equals, path = mask.partition("=")
    return (name, path) if name and equals and not Path(mask).exists() else (f"mask {number}", mask)


def _as_json(comparison: "Comparison") -> dict[str, object]:
    regions = {
        region: {name: None if value == math.inf else value for name, value in figures.metrics().items()}
        | {"voxels": figures.voxels, "below_floor": figures.below_floor}
        for region, figures in comparison.figures.items()
    }
    return {
        "regions": regions,
        "range": [0, 255],
        "scale": comparison.scale,
        "alignment": comparison.alignment,
        "slices": [{"height_mm": height, "head_mae": mae} for height, mae in comparison.slice_errors()],
        "warnings": comparison.warnings,
    }
