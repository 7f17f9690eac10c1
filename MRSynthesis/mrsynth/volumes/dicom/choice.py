"""Which of a DICOM folder's series is meant."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from mrsynth.core.contrasts import CT, MR, Contrast
from mrsynth.core.errors import Hint, MRSynthError
from mrsynth.volumes.dicom.headers import read_header
from mrsynth.volumes.dicom.series import Series, list_series
from mrsynth.volumes.dicom.sources import DicomSource, folder_of
from mrsynth.volumes.dicom.stacks import FEWEST_REJOINED, heights_of
from mrsynth.volumes.formats import is_archive, unread_format

SAME_EXTENT_MM = 15
MOST_LISTED = 40
CHOOSE = Hint("series", "choose one")

log = logging.getLogger(__name__)


def choose_series(source: DicomSource, wanted: str | None = None, contrast: str | None = None) -> Series:
    """The series that is named, or else the one that plainly fits. Where none does, the refusal lists them.

    Args:
        source: A DICOM file, a folder or zip of them, or a list of files.
        wanted: A series' number or UID.
        contrast: Such as "ct" or "t1". Series of that contrast are preferred, and else those of its modality.
    """
    name = source if isinstance(source, Path) else "The selection"
    listing = list_series(source)
    if not listing:
        raise MRSynthError(f"{name} {_why_empty(source)}")
    candidates = _fitting(listing, contrast) if wanted is None else _named(listing, str(wanted).strip())
    if not candidates:
        raise MRSynthError(f"{name} has no series {wanted}. It holds:{_table(listing)}", hint=CHOOSE)
    rivals = len(candidates)
    if wanted is None and len(_studies(candidates)) == 1:
        candidates = _most_suitable(candidates, contrast)
    if len(candidates) > 1 and not all(series.unusable for series in candidates):
        raise MRSynthError(f"{name} {_why_several(candidates)}:{_table(candidates)}", hint=CHOOSE)
    chosen = candidates[0]
    if chosen.damaged:
        raise MRSynthError(f"The slice {chosen.damaged[0]} is cut short, damaged or unreadable. Copy the series again.")
    if chosen.unusable:
        raise MRSynthError(f"{name} gives no grey 3D volume:{_table(candidates)}")
    if rivals > 1:
        hint = Hint("series", "take another")
        log.warning("%s: taking series %s (%s).", name, chosen.label, chosen.summary, extra={"hint": hint})
    elif len(listing) > 1:
        log.info("%s: taking series %s (%s).", name, chosen.label, chosen.summary)
    return chosen


def _named(listing: list[Series], wanted: str) -> list[Series]:
    # A part that is given by its own files no longer has a number among the other parts.
    if len(listing) == 1 and not listing[0].part and wanted.rpartition(".")[0] == listing[0].uid and "." in wanted:
        return listing
    return [series for series in listing if wanted in (series.label, series.full_label, series.number, series.uid)]


def _studies(listing: list[Series]) -> set[tuple[str, ...]]:
    return {(*series.patient, series.study_uid, series.date) for series in listing}


def _narrowed(listing: list[Series], *preferences: Callable[[Series], object]) -> list[Series]:
    """Apply each preference in turn, unless it would leave nothing."""
    for preference in preferences:
        listing = list(filter(preference, listing)) or listing
    return listing


def _fitting(listing: list[Series], contrast: str | None) -> list[Series]:
    """The acquired volumes of the right modality. It never chooses between patients or studies."""
    volumes = _narrowed(listing, lambda series: not series.unusable or series.damaged)
    if len(_studies(volumes)) > 1:
        return volumes
    modalities = [modality.name for modality in ((CT, MR) if contrast is None else (Contrast(contrast).modality,))]
    return _narrowed(
        volumes,
        lambda series: series.modality in modalities,
        lambda series: not series.provenance,
        lambda series: series.slices != 1,
    )


def _most_suitable(study: list[Series], contrast: str | None) -> list[Series]:
    """Those of the highest rank, as in a dataset. Between MR series that may differ in contrast, the user chooses."""
    if len(study) == 1 or len({series.modality for series in study}) > 1 or any(not series.frames for series in study):
        return study
    if named := [series for series in study if series.traits.contrast == contrast]:
        study = named
    elif study[0].modality != CT.name:
        return _narrowed(study, lambda series: series.traits.origin != "reformat")
    best = max(series.traits.rank for series in study)
    study = [series for series in study if series.traits.rank == best]
    # Thick and thin slices of one scan: the thin ones hold more. Series that cover different places are no such pair.
    heights = [heights_of(list(series.frames), study[0].frames[0].axes[2]) for series in study]
    if np.ptp([(each.min(), each.max()) for each in heights], axis=0).max() > SAME_EXTENT_MM:
        return study
    most = max(series.slices for series in study)
    return [series for series in study if series.slices > 0.8 * most]


def _why_empty(source: DicomSource) -> str:
    if not isinstance(source, Path) or not source.is_file():
        return "holds no DICOM images. Give volume files and zips by their own names; for a batch, as in scans/*."
    if is_archive(source):
        return "holds no DICOM images, or only damaged ones. If it holds volume files, unpack it and give one of those."
    if not source.stat().st_size:
        return "is empty. Copy or export it again."
    if kind := unread_format(source):
        advice = "Unpack it first" if "packed" in kind else "Convert the scan to NIfTI or NRRD, or give its DICOM"
        return f"is {kind}, which cannot be read. {advice}."
    try:
        if read_header(source) is None:
            return "is not a DICOM file, and is not named as a NIfTI, MGH, NRRD or MetaImage volume."
    except Exception:  # pydicom raises nearly anything on a damaged file
        return "is cut short or damaged. Copy or export it again."
    return "is a DICOM file without an image, such as a report or a structure set. Give the scan's folder."


def _why_several(candidates: list[Series]) -> str:
    if len(candidates) >= FEWEST_REJOINED and all(series.slices == 1 for series in candidates):
        return (
            "holds only single slices, each with its own series UID, as some anonymisers leave them, and they do not "
            "form one stack. Put each scan in a folder of its own"
        )
    if len({(series.full_label, series.label) for series in candidates}) < len(candidates):
        return "holds several patients or studies under one series UID. Give the folder of one"
    if len({series.patient for series in candidates}) > 1:
        return "holds several series, of several patients. For a batch, give each one's folder, as in scans/*"
    return "holds several series"


def _table(listing: list[Series]) -> str:
    labels = [series.label for series in listing]
    if len(set(labels)) < len(labels):
        labels = [series.full_label for series in listing]
    # Messages end up in logs, so patients are counted, not named.
    patients = {patient: number for number, patient in enumerate(dict.fromkeys(one.patient for one in listing), 1)}
    several_studies, width = len(_studies(listing)) > 1, max(map(len, labels))
    lines = []
    for label, series in zip(labels[:MOST_LISTED], listing, strict=False):
        patient = f", patient {patients[series.patient]}" if len(patients) > 1 else ""
        folder = f", in {folder_of(series.frames[0].path)}" if several_studies and series.frames else ""
        lines.append(f"\n  {label:>{width}}  {series.summary}{patient}{folder}")
    return "".join(lines) + (f"\n  and {len(listing) - MOST_LISTED} more" if len(listing) > MOST_LISTED else "")
