"""A synthetic volume as a classic MR or CT series, one file a slice, that a PACS files with its source."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom.dataset import Dataset
from pydicom.uid import generate_uid
from pydicom.valuerep import format_number_as_ds

from mrsynth.core.contrasts import CT
from mrsynth.core.errors import MRSynthError
from mrsynth.outputs import Folder, Outputs
from mrsynth.volumes.checks import SHEAR_TOLERANCE
from mrsynth.volumes.dicom.export_header import coded_concept, series_header
from mrsynth.volumes.dicom.headers import Frame
from mrsynth.volumes.dicom.quiet import quiet_pydicom
from mrsynth.volumes.dicom.series import Series, list_series
from mrsynth.volumes.provenance import Provenance, provenance_of

SLICE_PATTERN = "synthetic-[0-9][0-9][0-9][0-9]*.dcm"
SERIES = Folder("DICOM series", (SLICE_PATTERN,))
CT_DISPLAY_WINDOW = (40, 400)  # centre and width in HU: soft tissue
FEWEST_GREYS = 32


@quiet_pydicom()
def write_dicom(
    image: sitk.Image,
    folder: Path,
    source: Sequence[Path] = (),
    *,
    moved: bool = False,
    changes: Mapping[str, str] | None = None,
    overwrite: bool = False,
) -> None:
    """Write a synthetic image as a series.

    Args:
        image: It must be marked synthetic.
        folder: New or empty.
        source: One or more DICOM files of the series that the image was made from. Without any, the patient is
            empty and the study is new.
        moved: The image has left the source's coordinates, so it gets a frame of reference of its own.
        changes: Values for attributes of the patient and study, by DICOM keyword, in place of the source's.
        overwrite: Write into any other folder too. Of what that holds, only an earlier export's slices are replaced.
    """
    origin = _source_series(source)
    with Outputs([(folder, SERIES)], inputs=source, overwrite=overwrite).writing() as draft:
        write_slices(image, draft(folder), origin, moved, changes)


@quiet_pydicom()
def write_slices(
    image: sitk.Image, draft: Path, source: Series | None, moved: bool = False, changes: Mapping[str, str] | None = None
) -> None:
    """Fill the draft of a folder that `mrsynth.outputs` has allowed. The other arguments are as for `write_dicom`."""
    provenance = _checked_mark(image)
    dataset = series_header(provenance, source, moved, changes)
    voxels = sitk.GetArrayViewFromImage(image)
    stored_step = _describe_pixels(dataset, voxels, provenance)
    axes = np.reshape(image.GetDirection(), (3, 3)).T
    dataset.ImageOrientationPatient = _decimals(*axes[:2].ravel())
    dataset.PixelSpacing = _decimals(*image.GetSpacing()[1::-1])
    normal = np.cross(axes[0], axes[1])
    step = image.GetSpacing()[2] * abs(axes[2] @ normal)
    dataset.SliceThickness = dataset.SpacingBetweenSlices = _decimals(step)
    frames = source.frames if source and not moved and abs(source.frames[0].axes[2] @ normal) > 0.999 else ()
    heights = np.reshape([frame.position for frame in frames], (-1, 3)) @ normal
    for index, plane in enumerate(voxels):
        position = image.TransformIndexToPhysicalPoint((0, 0, index))
        dataset.SOPInstanceUID = generate_uid(prefix=None)
        dataset.InstanceNumber = index + 1
        dataset.ImagePositionPatient = _decimals(*position)
        _refer_to(dataset, [frames[at] for at in np.flatnonzero(np.abs(heights - position @ normal) < 0.99 * step)])
        dataset.PixelData = (
            np.rint(plane / stored_step).astype("<i2" if dataset.PixelRepresentation else "<u2").tobytes()
        )
        dataset.save_as(draft / f"synthetic-{index + 1:04}.dcm", enforce_file_format=True)


def exported_slices(folder: Path) -> list[Path]:
    """The files of a folder that are named as an export's slices are."""
    return sorted(folder.glob(SLICE_PATTERN))


def check_exportable(provenance: Provenance) -> None:
    """Refuse an image that a viewer or a planning system would take for something that it is not."""
    if provenance.is_windowed_ct:
        raise MRSynthError(
            f"The model {provenance.model} gives a windowed CT, which DICOM would pass off as Hounsfield units. "
            "Write a .nrrd or .nii.gz file, or train a model with the default recipe."
        )


def _checked_mark(image: sitk.Image) -> Provenance:
    provenance = provenance_of(image)
    if provenance is None:
        raise MRSynthError("This volume is not marked as synthetic, and only synthetic volumes are exported.")
    check_exportable(provenance)
    axes = np.reshape(image.GetDirection(), (3, 3)).T
    if abs(axes[0] @ axes[1]) > SHEAR_TOLERANCE or max(image.GetSize()[:2]) >= 2**16:
        raise MRSynthError("DICOM cannot hold this volume's slices: they are sheared or too wide. Use .nrrd.")
    return provenance


def _source_series(files: Sequence[Path]) -> Series | None:
    if not files:
        return None
    listing = [series for series in list_series(files) if series.frames]
    people = {(one.patient, one.study_uid) for one in listing}
    if len(people) != 1:
        raise MRSynthError(f"The source, {files[0]}, cannot be read as DICOM slices of one patient and study.")
    return max(listing, key=lambda series: series.slices)


def _describe_pixels(dataset: Dataset, voxels: np.ndarray, provenance: Provenance) -> float:
    """Return the value of one stored step: 1, unless 16 bits would overflow or show only a few greys."""
    low, high = float(voxels.min()), float(voxels.max())
    if not np.isfinite([low, high]).all():
        raise MRSynthError("This volume has NaN or infinite voxels, which DICOM cannot hold.")
    signed = low < -0.5 or (low < 0 and high < FEWEST_GREYS)
    peak, limit = max(-low, high), 2 ** (16 - signed) - 1
    dataset.Rows, dataset.Columns = voxels.shape[1:]
    dataset.SamplesPerPixel, dataset.PhotometricInterpretation = 1, "MONOCHROME2"
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation = 16, 16, 15, int(signed)
    in_hounsfield = provenance.unit == CT.unit and provenance.kind == "image"  # a map of errors holds no densities
    centre, width = CT_DISPLAY_WINDOW if in_hounsfield else _window(voxels, signed)
    dataset.WindowCenter, dataset.WindowWidth = _decimals(centre, width)
    (step,) = _decimals(1 if peak == 0 or FEWEST_GREYS <= peak <= limit else peak / (limit - 1))
    if float(step) != 1 or dataset.Modality == CT.name:  # CT requires a rescale, and MR has no place for one
        dataset.RescaleSlope, dataset.RescaleIntercept = step, 0
        dataset.RescaleType = CT.unit if in_hounsfield else "US"  # unspecified
    return float(step)


def _window(voxels: np.ndarray, signed: bool) -> tuple[float, float]:
    """The centre and width that show all but the brightest voxels. A difference map is centred on zero."""
    sample = np.abs(voxels[:, ::4, ::4])
    top = float(np.quantile(sample[sample > 0], 0.995)) if sample.any() else 1.0
    return 0 if signed else top / 2, max(1, top * (1 + signed))


def _refer_to(dataset: Dataset, frames: list[Frame]) -> None:
    dataset.pop("SourceImageSequence", None)
    references = []
    for sop_class, sop_uid in dict.fromkeys((frame.sop_class, frame.sop_uid) for frame in frames):
        if sop_class and sop_uid:
            reference = Dataset()
            reference.ReferencedSOPClassUID, reference.ReferencedSOPInstanceUID = sop_class, sop_uid
            purpose = coded_concept("121322", "Source image for image processing operation")
            reference.PurposeOfReferenceCodeSequence = [purpose]
            references.append(reference)
    if references:
        dataset.SourceImageSequence = references


def _decimals(*numbers: float) -> list[str]:
    return [format_number_as_ds(round(float(number), 12)) for number in numbers]
