"""Score a synthetic volume against an acquired one."""

import json
import math
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import mrsynth
from mrsynth.cli.terminal import add_overwrite, progress_bar
from mrsynth.core.errors import MRSynthError
from mrsynth.reporting.tables import plain_text

if TYPE_CHECKING:
    from mrsynth.evaluation.case.score import Evaluation

PASSED_ON = ("source", "series", "alignment", "transform", "brain", "report", "csv", "difference", "force", "overwrite")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("synthetic", metavar="SYNTHETIC", help="the image to score")
    add("acquired", metavar="ACQUIRED", help="the real scan of the same head and contrast")
    add("--json", action="store_true", help="print JSON instead of a table")
    add("--difference", metavar="FILE", help="write synthetic minus acquired, in grey levels or HU")
    add(
        "--mask",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="also score within it, and each of its labels",
    )
    add("--source", metavar="INPUT", help="what SYNTHETIC was made from: register to that, and show it in the report")
    add("--series", metavar="NUMBER|UID", help="the DICOM series in ACQUIRED")
    add("--transform", metavar="TRANSFORM.tfm", help="from SYNTHETIC to ACQUIRED points, in place of --alignment")
    add("--brain", action="store_true", help="register by the brain alone")
    add("--force", action="store_true", help="score even a scan that seems to be of another contrast or person")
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
    add_overwrite(parser)


def run(options: Namespace) -> None:
    from mrsynth.evaluation.reports.case import MOST_LESIONS, readable_table
    from mrsynth.evaluation.reports.figures_text import lesion_table

    masks = dict(_named(mask, number) for number, mask in enumerate(options.mask, 1))
    if len(masks) < len(options.mask):
        raise MRSynthError("Two masks have the same name. Give each its own.")
    settings = {name: getattr(options, name) for name in PASSED_ON}
    with progress_bar() as progress:
        evaluation = mrsynth.evaluate(options.synthetic, options.acquired, masks=masks, **settings, progress=progress)
    for warning in evaluation.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    if options.json:
        print(json.dumps(_as_json(evaluation), indent=1))
        return
    print(plain_text(*readable_table(evaluation)))
    if evaluation.lesions:
        print(f"\nThe largest lesions:\n{plain_text(*lesion_table(evaluation.lesions[:MOST_LESIONS]))}")
    print(f"\nScale: {evaluation.scale}.\nAlignment: {evaluation.alignment}.")


def _named(mask: str, number: int) -> tuple[str, str]:
    """A file's own name may be the patient's, so it never names the region."""
    name, equals, path = mask.partition("=")
    return (name, path) if name and equals and not Path(mask).exists() else (f"mask {number}", mask)


def _as_json(evaluation: "Evaluation") -> dict[str, object]:
    regions = {
        region: {name: None if value == math.inf else value for name, value in figures.metrics().items()}
        | {"voxels": figures.voxels, "below_floor": figures.below_floor}
        for region, figures in evaluation.figures.items()
    }
    return {
        "regions": regions,
        "lesions": [asdict(lesion) for lesion in evaluation.lesions],
        "unit": evaluation.unit,
        "range": [evaluation.pair.scale.low, evaluation.pair.scale.high],
        "scale": evaluation.scale,
        "alignment": evaluation.alignment,
        "slices": [{"height_mm": height, "head_mae": mae} for height, mae in evaluation.slice_errors()],
        "warnings": evaluation.warnings,
    }
