"""NIfTI-1 and NIfTI-2, their .hdr/.img pairs, Analyze and FreeSurfer's MGH, with headers read by nibabel.

ITK would accept a file that is cut short, read NaN as 0 (water, on CT), refuse a sheared sform, and prefer the qform
where other programs follow the sform. nibabel takes 0.1 s to import, so this module is imported only for these files.
"""

import gzip
import logging
import math
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import SimpleITK as sitk
from nibabel.freesurfer.mghformat import MGHError, MGHHeader
from nibabel.spatialimages import HeaderDataError

from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import Notice
from mrsynth.volumes.checks import NO_ORIENTATION, check_header
from mrsynth.volumes.formats import FORMATS, MGH, volume_suffix
from mrsynth.volumes.payload import MOST_INFLATION, files_of, opened
from mrsynth.volumes.provenance import keep_warnings

MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
FORMS_DIFFER_MM = 1.0
HEADER_BYTES = 540  # of NIfTI-2, the longest

_unheard = logging.Logger("nibabel's repairs", logging.CRITICAL + 1)


def read_image(path: Path) -> sitk.Image:
    """Read a scalar volume. A damaged file raises EOFError or ValueError, or an error of gzip's."""
    header = _read_header(path)
    try:
        voxels = _read_voxels(path, header)
        to_ras, warnings = _affine(path, header)
    except (HeaderDataError, MGHError, KeyError) as error:
        raise ValueError(error) from error
    to_lps = RAS_TO_LPS @ to_ras
    if not _is_usable(to_lps):
        raise MRSynthError(f"{path} has no usable voxel size or orientation in its header. Export it again.")
    spacing = np.linalg.norm(to_lps[:3, :3], axis=0)
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((to_lps[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(to_lps[:3, 3].tolist())
    keep_warnings(image, warnings)
    return image


def _read_header(path: Path) -> Any:
    with opened(path) as file:
        block = file.read(HEADER_BYTES)
    stated = {int.from_bytes(block[:4], order) for order in ("little", "big")}
    kind: Any
    if FORMATS[volume_suffix(path)] == MGH:
        kind = MGHHeader if 1 in stated else None  # it starts with its version, and the others with their length
    elif 348 in stated:
        kind = nibabel.Nifti1Header if block[344:347] in (b"n+1", b"ni1") else nibabel.Spm2AnalyzeHeader
    else:
        kind = nibabel.Nifti2Header if 540 in stated else None
    if kind is None:
        raise MRSynthError(f"{path} is not in the format that its name says. Convert it to NIfTI or NRRD.")
    if len(block) < (length := kind.template_dtype.itemsize):
        raise EOFError
    header = kind(block[:length], check=False)
    if kind is not MGHHeader:
        header.check_fix(_unheard, error_level=logging.CRITICAL)  # mends what nibabel mends, such as a qfac of 0
    return header


def _read_voxels(path: Path, header: Any) -> np.ndarray:
    """Scaled values, indexed (k, j, i).

    nibabel's own reader takes twice the memory, and stops before gzip's checksum, so it passes damaged voxels.
    """
    size, dtype = [int(length) for length in header.get_data_shape()], header.get_data_dtype()
    check_header(size[:4], math.prod(size[4:]) if dtype.kind in "iuf" else len(dtype.names or "re"), path)
    if dtype.itemsize > 8:
        raise MRSynthError(f"{path} holds {8 * dtype.itemsize}-bit numbers, which cannot be read. Save it as float32.")
    data_file, start = files_of(path)[-1], header.get_data_offset()
    if data_file == path and isinstance(header, nibabel.AnalyzeHeader):
        start = max(start, header.sizeof_hdr)  # some writers leave the offset at 0
    with opened(data_file) as file:
        room = data_file.stat().st_size * (MOST_INFLATION if isinstance(file, gzip.GzipFile) else 1)
        if start + math.prod(size) * dtype.itemsize > room:
            raise EOFError
        voxels = np.empty((*size, 1, 1)[2::-1], dtype)  # takes memory only as it is filled
        file.seek(start)
        for plane in voxels:
            if file.readinto(plane.data.cast("B")) < plane.nbytes:
                raise EOFError
        file.read(2**16)  # gzip tests its checksum on reaching the end, which in MGH comes after a few notes
    voxels = voxels.astype(dtype.newbyteorder("="), copy=False)
    slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept or 0) != (1, 0):
        voxels = voxels.astype(np.float32, copy=False)
        voxels *= slope
        voxels += intercept or 0
    return voxels


def _affine(path: Path, header: Any) -> tuple[np.ndarray, list[Notice]]:
    """From voxel indices to RAS mm: the sform, or else the qform, as nibabel, FSL and dcm2niix have it."""
    if isinstance(header, MGHHeader):
        return np.asarray(header.get_affine(), float), []
    if not isinstance(header, nibabel.Nifti1Header):
        if _has_spm_position(path):
            return np.asarray(nibabel.Spm2AnalyzeImage.from_filename(path).affine), []
        return np.asarray(header.get_best_affine()), [NO_ORIENTATION]
    in_mm = np.diag([*[MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1.0)] * 3, 1.0])
    forms = [in_mm @ form for form in _stated_forms(header) if _is_usable(form)]
    if not forms:
        return np.asarray(header.get_base_affine()), [NO_ORIENTATION]
    corners = np.array(list(product(*([0, length - 1] for length in (*header.get_data_shape(), 1, 1)[:3]), [1]))).T
    if (apart := np.linalg.norm((forms[0] - forms[-1]) @ corners, axis=0).max()) <= FORMS_DIFFER_MM:
        return forms[0], []
    text = (
        f"The scan's file has an sform and a qform that lie up to {apart:.0f} mm apart. The sform is used, as FSL and "
        "nibabel do; Slicer may show that file by its qform."
    )
    return forms[0], [Notice("two-positions", text)]


def _has_spm_position(path: Path) -> bool:
    """SPM keeps an Analyze file's position in a MATLAB file beside it. FSL gives its text matrices the same ending."""
    beside = path.with_suffix(".mat")
    if not beside.is_file():
        return False
    with beside.open("rb") as file:
        return b"\0" in file.read(128)  # in the header of every MATLAB version, and in no text


def _stated_forms(header: Any) -> Iterator[np.ndarray]:
    if header["sform_code"]:
        yield header.get_sform()
    if header["qform_code"]:
        quaternion = np.array([header[f"quatern_{part}"] for part in "bcd"], float)
        length = np.linalg.norm(quaternion)
        if length > 1:  # by rounding, in a turn of 180 degrees, which nibabel would refuse
            header["quatern_b"], header["quatern_c"], header["quatern_d"] = quaternion / length
        yield header.get_qform()


def _is_usable(affine: np.ndarray) -> bool:
    axes = affine[:3, :3]
    return bool(np.isfinite(affine).all() and abs(np.linalg.det(axes)) > 1e-3 * np.linalg.norm(axes, axis=0).prod())
