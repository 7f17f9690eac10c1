"""A volume from Slicer's scene arrives as reading its files would give it."""

import numpy as np
import pydicom
import SimpleITK as sitk

from mrsynth.core.notices import Notice
from mrsynth.volumes.files import read_volume, write_volume
from mrsynth.volumes.provenance import keep_warnings, warnings_of
from mrsynth.worker.images import load
from mrsynth.worker.messages import Volume
from Testing.support.dicom_series import write_series

VALUES = np.random.default_rng(0).integers(-900, 900, (3, 8, 8)).astype(np.int16)


def arrived(voxels, loaded_from):
    raw = loaded_from.parent.parent / "voxels.raw"
    voxels.tofile(raw)
    return load(Volume(str(raw), voxels.dtype.str, voxels.shape, np.eye(4).tolist(), loaded_from=str(loaded_from)))


def test_a_series_loses_its_padding_and_keeps_its_modality_and_body_part(tmp_path):
    stored = VALUES.copy()
    stored[:, :, :2] = stored[:, 4, 4] = -2000  # the single pixel is not padding, since it does not reach the edge
    paths = write_series(tmp_path / "ct", stored, BodyPartExamined="HEAD")
    for path in paths:
        dataset = pydicom.dcmread(path)
        dataset.add_new("PixelPaddingValue", "SS", int(dataset.pixel_array[0, 0]))
        dataset.save_as(path)
    image, read = arrived(stored, paths[0]), read_volume(tmp_path / "ct")
    assert np.array_equal(sitk.GetArrayFromImage(image), sitk.GetArrayFromImage(read))
    assert (image[0, 0, 0], image[4, 4, 0]) == (-1000, -2000)
    assert [image.GetMetaData(key) for key in ("0008|0060", "0018|0015")] == ["CT", "HEAD"]


def test_a_file_keeps_its_warnings(tmp_path):
    image = sitk.GetImageFromArray(VALUES)
    keep_warnings(image, [Notice("odd", "Odd.")])
    write_volume(image, tmp_path / "scans" / "ct.nii")
    assert warnings_of(arrived(VALUES, tmp_path / "scans" / "ct.nii")) == ("Odd.",)
