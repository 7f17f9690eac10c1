"""Registration from and to files."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from mrsynth.calibration import calibrate
from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import Notice, allowed_codes, enforce
from mrsynth.core.progress import Progress, part, silent
from mrsynth.outputs import Outputs, PathName, as_path
from mrsynth.registration.align import Kind, find_registration
from mrsynth.registration.resampling import resample
from mrsynth.volumes.files import Source, check_format, check_scans, read_scan, write_volume
from mrsynth.volumes.itk import name_for_itk
from mrsynth.volumes.payload import files_of
from mrsynth.volumes.provenance import keep_warnings, provenance_of

TRANSFORM_SUFFIXES = (".tfm", ".txt", ".h5", ".mat")
LARGEST_TRANSFORM_BYTES = 2**15  # an affine one in HDF5 takes about 10,000


class RegisteredTransform(sitk.AffineTransform):
    """A SimpleITK transform with the `warnings` of its registration.

    It is an affine one even if it is rigid, since FreeSurfer and nitransforms read no other kind.
    """

    def __init__(self, found: sitk.Transform, warnings: tuple[Notice, ...]) -> None:
        super().__init__(found.GetMatrix(), found.GetTranslation())
        self.warnings = warnings


def register(
    fixed: Source,
    moving: Source,
    output: PathName | None = None,
    *,
    kind: Kind = "rigid",
    brain: bool = False,
    resampled: PathName | None = None,
    fixed_series: str | None = None,
    moving_series: str | None = None,
    allow: str | Iterable[str] = (),
    force: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> RegisteredTransform:
    """Register two scans of one head, and return the transform from fixed points to moving points, in LPS mm.

    Args:
        fixed: The scan that stays: a volume file, DICOM, or a SimpleITK image.
        moving: The scan that is laid over it, given in any of the same ways.
        output: A .tfm, .txt, .h5 or .mat file for the transform.
        kind: "rigid", or "affine", which also finds scale and shear.
        brain: Go by the brain alone, without the skull.
        resampled: A volume file for the moving scan on the fixed one's grid.
        fixed_series: The DICOM series in `fixed`, by number or UID.
        moving_series: The same for `moving`.
        allow: The codes of checks to go on past, such as "two-patients". Each leaves a warning.
        force: Allow them all.
        overwrite: Replace files that exist.
        progress: Hears how far the work is.
    """
    if output is not None and as_path(output, "output").suffix not in TRANSFORM_SUFFIXES:
        raise MRSynthError(f"Cannot write {output}: the name must end in one of {', '.join(TRANSFORM_SUFFIXES)}.")
    outputs = Outputs(
        [(output, "transform"), (resampled, "resampled scan")],
        inputs=[*_files(fixed), *_files(moving)],
        overwrite=overwrite,
    )
    allow = allowed_codes(allow, force)
    fixed_scan = read_scan(fixed, fixed_series, name="fixed")
    if resampled is not None:
        check_format(Path(resampled), fixed_scan.image)
    moving_scan = read_scan(moving, moving_series, name="moving")
    warnings = enforce(check_scans({"the fixed scan": fixed_scan, "the moving scan": moving_scan}), allow)
    fixed_image, moving_image = fixed_scan.image, moving_scan.image
    found = find_registration(fixed_image, moving_image, kind, brain, part(progress, 0.2, 0.8))
    if provenance_of(fixed_image) or provenance_of(moving_image):
        found = found.of_synthetic()
    transform = RegisteredTransform(found.transform, warnings + enforce(found.notices, allow))
    with outputs.writing() as draft:
        if output is not None:
            _write_transform(transform, draft(output))
        if resampled is not None:
            image = resample(moving_image, fixed_image, transform, zero=calibrate(moving_image).zero)
            keep_warnings(image, transform.warnings)
            write_volume(image, draft(resampled))
    return transform


def read_transform(path: Path) -> sitk.Transform:
    """Read a 3D transform from one of ITK's transform files."""
    path.stat()  # names a missing file better than ITK does
    try:
        with name_for_itk(path) as name:
            transform = sitk.ReadTransform(name)
    except RuntimeError as error:
        raise MRSynthError(f"{path} is not an ITK transform file. `mrsynth register` writes one.") from error
    if transform.GetDimension() != 3:
        raise MRSynthError(f"{path} is not a 3D transform. `mrsynth register` writes one.")
    return transform


def _files(scan: Source) -> list[Path]:
    return files_of(Path(scan)) if isinstance(scan, str | os.PathLike) else []


def _write_transform(transform: sitk.Transform, path: Path) -> None:
    # On a full disk, HDF5 aborts the process and ITK's other writers say nothing. So the room is tried first.
    path.write_bytes(bytes(LARGEST_TRANSFORM_BYTES))
    path.unlink()
    try:
        with name_for_itk(path) as name:
            sitk.WriteTransform(transform, name)
        whole = np.allclose(read_transform(path).GetParameters(), transform.GetParameters())
    except (RuntimeError, ValueError, MRSynthError):
        whole = False
    if not whole:
        raise OSError("the write was cut short")
