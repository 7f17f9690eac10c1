"""Score a synthetic volume against an acquired one."""

import json
import math
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import mrsynth
from mrsynth.cli.terminal import add_allow, add_overwrite, by_name, call, print_warnings
from mrsynth.reporting.tables import plain_text

if TYPE_CHECKING:
    from mrsynth.evaluation.evaluate import Evaluation


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("synthetic", metavar="SYNTHETIC", help="the image to score")
    add("acquired", metavar="ACQUIRED", help="the real scan of the same head and contrast")
    add("--source", metavar="INPUT", help="what SYNTHETIC was made from: register to that, and show it in the report")
    add("--series", metavar="NUMBER|UID", help="the DICOM series in ACQUIRED")
    add("--source-series", metavar="NUMBER|UID", help="the DICOM series in the source")
    add("--json", action="store_true", help="print every metric as JSON, instead of a table of the main ones")
    add("--difference", metavar="FILE", help="write synthetic minus acquired, in grey levels or HU")
    add("--mask", dest="masks", action="append", default=[], metavar="[NAME=]FILE", help="score within it too")
    add("--transform", metavar="TRANSFORM.tfm", help="from SYNTHETIC to ACQUIRED points, in place of --alignment")
    add("--brain", action="store_true", help="register by the brain alone")
    add_review_arguments(parser)


def add_review_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--report", metavar="FILE.html", help="write one self-contained page, with pictures and plots")
    add("--csv", metavar="FILE.csv", help="write every metric, unrounded")
    words = "default: rigid registration, unless the scans share a grid and lie within 5 mm"
    add("--alignment", choices=("auto", "rigid", "affine", "aligned"), default="auto", help=words)
    words = "the scan that the masks were drawn on (default: the acquired one if they have its grid)"
    add("--mask-space", choices=("acquired", "source"), help=words)
    add_allow(parser)
    add_overwrite(parser)


def run(options: Namespace) -> None:
    from mrsynth.evaluation.reports.tables import case_table, largest_lesions

    as_json = vars(options).pop("json")
    masks = by_name((_named(mask, number) for number, mask in enumerate(options.masks, 1)), "--mask")
    evaluation = call(mrsynth.evaluate, options, masks=masks)
    print_warnings(evaluation.warnings)
    if as_json:
        print(json.dumps(_as_json(evaluation), indent=1))
        return
    print(plain_text(*case_table(evaluation)))
    if evaluation.lesions:
        print(f"\nThe largest lesions:\n{plain_text(*largest_lesions(evaluation))}")
    print(f"\nScale: {evaluation.scale}.\nAlignment: {evaluation.alignment}.")


def _named(mask: str, number: int) -> tuple[str, str]:
    """A file's own name may be the patient's, so it never names the region."""
    name, equals, path = mask.partition("=")
    return (name, path) if name and equals and not Path(mask).exists() else (f"mask {number}", mask)


def _as_json(evaluation: "Evaluation") -> dict[str, object]:
    regions = {
        region: {name: None if value == math.inf else value for name, value in metrics.as_dict().items()}
        | {"voxels": metrics.voxels, "below_floor": metrics.below_floor}
        for region, metrics in evaluation.figures.items()
    }
    return {
        "regions": regions,
        "lesions": [asdict(lesion) for lesion in evaluation.lesions],
        "unit": evaluation.unit,
        "range": [evaluation.scale.low, evaluation.scale.high],
        "scale": evaluation.scale.text,
        "alignment": evaluation.alignment,
        "slices": [{"height_mm": height, "head_mae": mae} for height, mae in evaluation.slice_errors()],
        "warnings": evaluation.warnings,
        "warning_codes": [warning.code for warning in evaluation.warnings],
    }
