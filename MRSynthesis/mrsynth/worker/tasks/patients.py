"""Whose the scene's volumes are, in the form in which the verbs check it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import SimpleITK as sitk

from mrsynth.core.identity import TWO_PATIENTS, Person, combined
from mrsynth.core.notices import fault
from mrsynth.volumes.files import LoadedScan
from mrsynth.worker.images import series_of

KEPT_APART = fault(TWO_PATIENTS, "The Data module lists the scans under different patients.")


def with_patients(images: Sequence[sitk.Image], header_files: list[str], kept_apart: bool) -> list[LoadedScan]:
    """Each image with its patient.

    Args:
        images: The scans that should be one patient's.
        header_files: For each, a file that it was loaded from, or an empty text.
        kept_apart: Slicer's subject hierarchy has them under different patients.
    """
    scans = [LoadedScan(image, _person(Path(name))) for image, name in zip(images, header_files, strict=True)]
    if kept_apart and combined(scan.person for scan in scans) is not None:  # or else the headers say why
        scans[-1] = replace(scans[-1], notices=(KEPT_APART,))
    return scans


def _person(path: Path) -> Person:
    series = series_of(path)
    return series.person if series else Person()
