"""What the header of a series adds to voxels that another program has loaded from it."""

import numpy as np
import SimpleITK as sitk
from pydicom.dataset import Dataset

from mrsynth.core.contrasts import CT
from mrsynth.volumes.dicom.headers import read_header
from mrsynth.volumes.dicom.pixels import LOWEST_HU, padding_of
from mrsynth.volumes.dicom.quiet import quiet_pydicom
from mrsynth.volumes.dicom.series import Series
from mrsynth.volumes.provenance import mark_synthetic


def note_header(image: sitk.Image, series: Series) -> None:
    """Give `image` the mark of a synthetic series, or else its modality and body part."""
    if series.provenance:
        mark_synthetic(image, series.provenance)
    else:  # under ITK's keys, where calibration looks for them
        image.SetMetaData("0008|0060", series.modality)
        image.SetMetaData("0018|0015", series.traits.body_part)


@quiet_pydicom()
def without_padding(voxels: np.ndarray, series: Series) -> np.ndarray:
    """A CT's (slice, row, column) `voxels` in HU, with air outside the scanned circle, as `read_series` gives them."""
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
