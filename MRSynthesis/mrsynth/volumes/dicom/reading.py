"""A DICOM series as a regular volume, with geometry from the slice positions alone."""

import logging
from collections import Counter
from contextlib import ExitStack

import numpy as np
import SimpleITK as sitk
from pydicom.dataset import Dataset

from mrsynth.core.contrasts import CT
from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import Notice
from mrsynth.volumes.checks import check_size, checked_volume
from mrsynth.volumes.dicom.choice import choose_series
from mrsynth.volumes.dicom.gaps import find_gaps
from mrsynth.volumes.dicom.headers import Frame, read_header
from mrsynth.volumes.dicom.pixels import LOWEST_HU, FrameReader, padding_of
from mrsynth.volumes.dicom.quiet import quiet_pydicom
from mrsynth.volumes.dicom.series import Series
from mrsynth.volumes.dicom.sources import DicomSource
from mrsynth.volumes.dicom.stacks import SAME_PLACE_MM, heights_of, same_pixel_grid
from mrsynth.volumes.provenance import keep_warnings, mark_synthetic, warnings_of
from mrsynth.volumes.regrid import stack_slices

SLICES_LEFT_OUT = "slices-left-out"

log = logging.getLogger(__name__)


def read_dicom(source: DicomSource, series: str | None = None, contrast: str | None = None) -> sitk.Image:
    """Read one series from a folder, a zip, a file or a list of files. The arguments are those of `choose_series`."""
    chosen = choose_series(source, series, contrast)
    image = read_series(chosen)
    for warning in warnings_of(image):
        log.warning("%s: %s", _name(chosen), warning)
    return image


@quiet_pydicom()
def read_series(series: Series) -> sitk.Image:
    """Read a usable series that `list_series` or `choose_series` found. What was left out stays on it as warnings."""
    name = _name(series)
    check_size((*series.frames[0].shape[::-1], series.slices), name)
    try:
        with ExitStack() as stack:
            read = FrameReader(series.modality, stack)
            frames, overlapping = _one_per_place(series, read, name)
            image = checked_volume(_on_grid(series, frames, read, name), name)
    except MemoryError as error:
        raise MRSynthError(f"{name} does not fit in memory. Export only the head.") from error
    causes = {"lie at another angle or have no position": len(series.left_out), "overlap others": overlapping}
    texts = [f"Images that {cause} are left out: {count} of this series." for cause, count in causes.items() if count]
    keep_warnings(image, [Notice(SLICES_LEFT_OUT, text) for text in texts])
    note_header(image, series)
    return image


def note_header(image: sitk.Image, series: Series) -> None:
    """Give `image` the mark of a synthetic series, or else its modality and body part."""
    if series.provenance:
        mark_synthetic(image, series.provenance)
    else:  # under ITK's keys, where calibration looks for them
        image.SetMetaData("0008|0060", series.modality)
        image.SetMetaData("0018|0015", series.traits.body_part)


@quiet_pydicom()
def without_padding(voxels: np.ndarray, series: Series) -> np.ndarray:
    """A CT's (slice, row, column) `voxels` in HU, as another program loaded them, with air outside its circle."""
    frame = series.frames[0]
    header = read_header(frame.path) or Dataset()
    if series.modality != CT.name or "PixelPaddingValue" not in header or voxels.dtype.kind == "u":
        return voxels
    (slope, intercept), stored_type = frame.rescale, np.int16 if header.get("PixelRepresentation") else np.uint16
    voxels = np.array(voxels)
    for plane in voxels:
        padding = padding_of(header, np.rint((plane - intercept) / slope).astype(np.int64).astype(stored_type))
        if padding is not None and not LOWEST_HU <= plane[padding][0] <= CT.air:
            plane[padding] = CT.air
    return voxels


def _name(series: Series) -> str:
    return f"Series {series.label} in {series.frames[0].path.parent}"


def _on_grid(series: Series, frames: list[Frame], read: FrameReader, name: str) -> sitk.Image:
    _refuse_mixed_stacks(frames, name)
    _refuse_gaps(frames, name)
    axes, (usual, positions) = series.frames[0].axes, _common_grid(frames)

    def read_slice(index: int) -> np.ndarray:
        frame = frames[index]
        if same_pixel_grid(frame, usual):
            return read(frame)
        return _on_pixel_grid(read(frame), frame, usual, positions[index], read.air)

    image = stack_slices(read_slice, positions, axes, usual.spacing, usual.shape, read.air, usual.thickness, name)
    if read.shown_inverted and series.modality != CT.name:  # Hounsfield units mean the same however they are shown
        return _air_dark(image)
    return image


def _one_per_place(series: Series, read: FrameReader, name: str) -> tuple[list[Frame], int]:
    """The frames in order, without copies; and how many more were dropped where two blocks of slices overlap."""
    normal = series.frames[0].axes[2]
    frames = sorted(series.frames, key=lambda frame: np.dot(frame.position, normal))
    kept, differing = frames[:1], 0
    for frame in frames[1:]:
        if np.subtract(frame.position, kept[-1].position) @ normal >= SAME_PLACE_MM:
            kept.append(frame)
        else:
            differing += not np.array_equal(read(frame), read(kept[-1]))
    if differing > len(kept) // 4:
        raise MRSynthError(f"{name} is 4D: it has different images of the same place. Export one time point.")
    return kept, differing


def _refuse_mixed_stacks(frames: list[Frame], name: str) -> None:
    """Two scans whose headers an anonymiser made equal show in their numbers: each comes twice, in no order."""
    numbers = [frame.number for frame in frames if frame.number is not None]
    repeats, jumps = len(numbers) - len(set(numbers)), np.diff(numbers)
    out_of_order = min((jumps <= 0).sum(), (jumps >= 0).sum())
    if len(set(numbers)) > max(2, len(numbers) // 4) and min(repeats, out_of_order) > len(numbers) / 5:
        raise MRSynthError(
            f"{name} mixes the slices of several scans under one series UID. Put each scan in a folder of its own, "
            "and give one of them."
        )


def _refuse_gaps(frames: list[Frame], name: str) -> None:
    steps = np.diff(heights_of(frames, frames[0].axes[2]))
    gaps = find_gaps(steps, np.array([frame.number or 0 for frame in frames]))
    if gaps.any():
        at = int(np.argmax(gaps))
        raise MRSynthError(
            f"{name} is missing a slice: there is a gap of {steps[at]:.3g} mm between {frames[at].path.name} and "
            f"{frames[at + 1].path.name}. Copy the whole series again."
        )


def _common_grid(frames: list[Frame]) -> tuple[Frame, np.ndarray]:
    """A frame with the most usual pixel grid, and where each slice's first pixel lies on such a grid, in LPS mm.

    A slice with another field of view keeps its height, and is put in line with the usual ones.
    """
    ((grid, _),) = Counter((frame.shape, frame.spacing) for frame in frames).most_common(1)
    usual = next(frame for frame in frames if (frame.shape, frame.spacing) == grid)
    positions, normal = np.array([frame.position for frame in frames]), usual.axes[2]
    alike = np.array([same_pixel_grid(frame, usual) for frame in frames])
    first, last = positions[alike][[0, -1]]
    per_mm = (last - first) / ((last - first) @ normal) if alike.sum() > 1 else normal
    positions[~alike] = first + np.outer((positions[~alike] - first) @ normal, per_mm)
    return usual, positions


def _on_pixel_grid(pixels: np.ndarray, frame: Frame, usual: Frame, position: np.ndarray, air: float) -> np.ndarray:
    """Resample a frame's pixels, within its own plane, to the grid of `usual` that starts at `position`."""
    plane = sitk.GetImageFromArray(pixels)
    plane.SetSpacing(frame.spacing[::-1])
    plane.SetOrigin((frame.axes[:2] @ (frame.position - position)).tolist())
    canvas = sitk.Image(usual.shape[::-1], sitk.sitkUInt8)
    canvas.SetSpacing(usual.spacing[::-1])
    resampled = sitk.Resample(plane, canvas, defaultPixelValue=air, outputPixelType=sitk.sitkFloat32)
    values = sitk.GetArrayFromImage(resampled)
    return np.rint(values).astype(np.int16) if pixels.dtype == np.int16 else values


def _air_dark(image: sitk.Image) -> sitk.Image:
    """MONOCHROME1 may be a negative stored to look right, or a positive to be shown as a negative. The edges tell."""
    voxels = sitk.GetArrayViewFromImage(image)
    if np.median(voxels[:, :, [0, -1]]) <= voxels.mean():
        return image
    return float(voxels.max()) - sitk.Cast(image, sitk.sitkFloat32)
