"""Volumes into the user's files."""

from itertools import product
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from mrsynth.core.progress import Progress
from mrsynth.outputs import Outputs
from mrsynth.volumes import files
from mrsynth.volumes.dicom.export import write_dicom
from mrsynth.volumes.dicom.headers import Frame, read_header, text
from mrsynth.volumes.dicom.series import list_series
from mrsynth.volumes.formats import is_volume_file

SAME_PLACE_MM = 0.1
IDENTIFYING = ("PatientName", "PatientID", "PatientBirthDate")


def draft(image: sitk.Image, destination: str, progress: Progress) -> None:
    """Write any volume to a path that `mrsynth.outputs` has already allowed."""
    files.write_volume(image, Path(destination))


def to_file(image: sitk.Image, destination: str, source_files: list[str], overwrite: bool, progress: Progress) -> None:
    progress(0.5, "Writing")
    files.check_format(Path(destination), image)
    with Outputs([(destination, "output")], inputs=source_files, overwrite=overwrite).writing() as draft_of:
        files.write_volume(image, draft_of(destination))


def to_dicom(
    image: sitk.Image,
    destination: str,
    source_files: list[str],
    corners: list[list[float]],
    attributes: dict[str, str],
    overwrite: bool,
    progress: Progress,
) -> dict[str, bool]:
    """Write a series, and say whether it has its source's patient and frame of reference.

    Args:
        image: The synthetic volume.
        destination: The series' folder.
        source_files: What its source was loaded from.
        corners: Those of the source's first and last slice, in LPS mm, as the synthetic volume now lies.
        attributes: The patient and study, by DICOM keyword, as the user has seen and perhaps edited them.
        overwrite: Write into a folder that holds other things too.
        progress: Hears how far the work is.
    """
    progress(0.5, "Writing")
    sources = [path for path in map(Path, source_files) if path.is_file() and not is_volume_file(path)]
    frames = [frame for series in list_series(sources) for frame in series.frames] if sources else []
    changes = _edited(attributes, frames[0]) if frames else attributes
    if not changes.keys().isdisjoint(IDENTIFYING):  # nothing then leads back to the source's patient
        frames, changes = [], attributes
    scanned = np.reshape([_corners(frame) for frame in frames], (-1, 1, 3))
    in_place = bool(frames) and np.linalg.norm(scanned - corners, axis=2).min(axis=0).max() < SAME_PLACE_MM
    origin = sources if frames else ()
    write_dicom(image, Path(destination), origin, moved=not in_place, changes=changes, overwrite=overwrite)
    return {"has_patient": bool(frames), "in_place": bool(in_place)}


def _edited(attributes: dict[str, str], source: Frame) -> dict[str, str]:
    header = read_header(source.path)
    return {keyword: value for keyword, value in attributes.items() if not header or value != text(header, keyword)}


def _corners(frame: Frame) -> list[np.ndarray]:
    (rows, columns), (along, down, _) = frame.shape, frame.axes
    width, height = (columns - 1) * frame.spacing[1] * along, (rows - 1) * frame.spacing[0] * down
    return [frame.position + across * width + below * height for across, below in product((0, 1), repeat=2)]
