import logging
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import encapsulate, generate_frames
from pydicom.fileset import FileSet

import mrsynth
from mrsynth.core.errors import MRSynthError
from mrsynth.volumes.dicom.reading import read_dicom
from mrsynth.volumes.dicom.series import list_series
from mrsynth.volumes.files import read_volume
from Testing.support.dicom_series import edit, scanned, slice_corners, write_series

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

VALUES = np.random.default_rng(0).integers(-1000, 2000, (8, 24, 20)).astype(np.int16)
UNEVEN = np.cumsum([-32] + [2.1] * 12 + [0.6] + [3.7] * 12)


def voxels(path, *arguments):
    return sitk.GetArrayFromImage(read_volume(path, *arguments))


def blob(centre):
    return lambda points: 2000 * np.exp(-((points - centre) ** 2).sum(axis=-1) / 32) - 1000


def centroid(image):
    weights = sitk.GetArrayFromImage(image) + 1000.0
    index = [(axis * weights).sum() / weights.sum() for axis in np.indices(weights.shape)]
    return np.array(image.TransformContinuousIndexToPhysicalPoint(index[::-1]))


@pytest.mark.parametrize("tilt", [20, -20])
@pytest.mark.parametrize("centre", [(8, -12, -14), (-5, 14, -4), (3, 9, 17)])
def test_a_marker_keeps_its_place_through_convert(tmp_path, tilt, centre):
    values = scanned(blob(centre), (64, 56), UNEVEN, tilt, (1.0, 0.9))
    write_series(tmp_path / "ct", values, UNEVEN, tilt, (1.0, 0.9), GantryDetectorTilt=20)
    image = sitk.ReadImage(mrsynth.convert(tmp_path / "ct", tmp_path / "ct.nii.gz"))
    assert np.linalg.norm(centroid(image) - centre) < 0.2
    assert image.GetDepth() < 1.5 * len(UNEVEN)


@given(st.floats(-30, 30), st.lists(st.floats(1.5, 4), min_size=24, max_size=24), st.booleans())
def test_a_marker_keeps_its_place_at_any_tilt_and_steps(tilt, steps, downwards):
    table = (np.cumsum(steps) - sum(steps) / 2)[:: -1 if downwards else 1]
    with tempfile.TemporaryDirectory() as folder:
        write_series(Path(folder), scanned(blob((2, -3, 1)), (40, 36), table, tilt), table, tilt)
        assert np.linalg.norm(centroid(read_volume(Path(folder))) - (2, -3, 1)) < 0.5


def test_a_regular_series_is_not_resampled(tmp_path):
    write_series(tmp_path, VALUES, spacing=(0.5, 0.7))
    image = read_volume(tmp_path)
    assert np.array_equal(sitk.GetArrayFromImage(image), VALUES)
    assert image.GetSpacing() == pytest.approx((0.7, 0.5, 4))
    assert image.GetOrigin() == pytest.approx(slice_corners((24, 20), [0], 0, (0.5, 0.7))[0])
    assert {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()} == {"0008|0060": "CT", "0018|0015": ""}


def test_positions_rounded_to_one_decimal_are_still_regular(tmp_path):
    write_series(tmp_path, VALUES, np.round(np.arange(8) * 0.625, 1))
    assert np.array_equal(voxels(tmp_path), VALUES)


def test_tilt_keeps_the_planes_fills_with_air_and_casts_no_rim(tmp_path):
    values = np.full((8, 24, 20), 30)
    values[:, 10:14] = 1500
    write_series(tmp_path, values, tilt=20)
    result = voxels(tmp_path)
    assert len(result) == 8
    assert set(np.unique(result[result < 30])) == {-1000}
    assert ((result > -1000).sum(axis=1) == 24).all()


def test_the_finest_block_of_an_uneven_series_is_untouched(tmp_path):
    write_series(tmp_path, VALUES, [0, 7, 14, 15, 19, 23, 27, 31])
    assert np.array_equal(voxels(tmp_path)[-5:], VALUES[-5:])


def test_one_file_is_one_slice(tmp_path):
    paths = write_series(tmp_path, VALUES)
    assert np.array_equal(voxels(paths[3]), VALUES[3:4])
    assert read_volume(paths[3]).GetSpacing()[2] == 4


def test_a_list_of_files_is_read_without_its_neighbours(tmp_path):
    paths = write_series(tmp_path, VALUES)
    assert np.array_equal(sitk.GetArrayFromImage(read_dicom(paths[5:1:-1])), VALUES[2:6])


@pytest.mark.parametrize("numbers", [range(8, 0, -1), [5, 2, 7, 1, 8, 3, 6, 4], [1] * 8, [None] * 8, range(2, 18, 2)])
def test_instance_numbers_do_not_decide_the_order(tmp_path, numbers):
    for path, number in zip(write_series(tmp_path, VALUES), numbers, strict=True):
        edit(path, InstanceNumber=number)
    assert np.array_equal(voxels(tmp_path), VALUES)


def test_a_messy_cd_gives_its_one_volume(tmp_path, caplog):
    cd = tmp_path / "Müller CD 1"
    paths = write_series(cd / "a" / "b", VALUES, SeriesDescription="Schädel", SpecificCharacterSet="ISO_IR 100")
    same = {"SeriesInstanceUID": pydicom.dcmread(paths[0]).SeriesInstanceUID}
    paths[2].rename(cd / "moved é.jpg")
    shutil.copy(paths[4], cd / "copy (2).dcm")
    (cd / "cut copy").write_bytes(paths[5].read_bytes()[:-100])
    edit(shutil.copy(paths[6], cd / "exported twice"), SOPInstanceUID=uid.generate_uid())
    write_series(cd, VALUES[:1], prefix="scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], **same)
    write_series(cd, VALUES[:1], prefix="reference", tilt=90, **same)
    write_series(cd, VALUES[:1, :9], prefix="odd", **same)
    write_series(cd, VALUES[:2], prefix="topogram", SeriesNumber=1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_series(cd, VALUES[:3], prefix="dose", SeriesNumber=99, ImagePositionPatient=None)
    for name, content in {
        "README.txt": b"hello",
        "empty": b"",
        "._IM0001": b"\0\5\26\7",
        "a.exe": b"\2\0" * 99,
    }.items():
        (cd / name).write_bytes(content)
    with caplog.at_level(logging.INFO, "mrsynth"):
        assert np.array_equal(voxels(cd), VALUES)
    assert "taking series 2 (CT, Schädel, 8 slices of 4 mm, axial, original)" in caplog.text


def test_a_dicomdir_stands_for_its_folder(tmp_path):
    disc = FileSet()
    for path in write_series(tmp_path / "loose", VALUES, StudyTime="120000", StudyID="1"):
        disc.add(path)
    disc.write(tmp_path / "cd")
    assert np.array_equal(voxels(tmp_path / "cd"), VALUES)
    assert np.array_equal(voxels(tmp_path / "cd" / "DICOMDIR"), VALUES)


def test_several_series_are_listed_and_one_can_be_named(tmp_path):
    write_series(tmp_path, VALUES, SeriesDescription="Brain")
    write_series(tmp_path, -VALUES, prefix="B", SeriesNumber=3, SeriesDescription="Again", SeriesInstanceUID="2.25.7")
    rest = "8 slices of 4 mm, axial, original"
    with pytest.raises(MRSynthError, match=rf"series:\n  2  CT, Brain, {rest}\n  3  CT, Again, {rest}\nTo choose"):
        read_volume(tmp_path)
    assert np.array_equal(voxels(tmp_path, "2"), VALUES)
    assert np.array_equal(voxels(tmp_path, "2.25.7"), -VALUES)
    with pytest.raises(MRSynthError, match="no series 4"):
        read_volume(tmp_path, "4")


def test_the_contrast_picks_the_modality_but_never_the_patient(tmp_path):
    write_series(tmp_path, VALUES)
    others = write_series(tmp_path, -VALUES, prefix="M", Modality="MR", SeriesNumber=3)
    assert np.array_equal(voxels(tmp_path, None, "ct"), VALUES)
    assert np.array_equal(voxels(tmp_path, None, "t1"), -VALUES)
    for path in others:
        edit(path, PatientID="SECRET")
    with pytest.raises(MRSynthError, match="patient 2") as refusal:
        read_volume(tmp_path, None, "ct")
    assert "SECRET" not in str(refusal.value)


def test_two_echoes_of_one_series_can_be_told_apart(tmp_path):
    same = {"Modality": "MR", "SeriesInstanceUID": "2.25.5"}
    write_series(tmp_path, VALUES, EchoTime=12, SOPInstanceUID="2.25.1", **same)
    write_series(tmp_path, -VALUES, prefix="E", EchoTime=95, SOPInstanceUID="2.25.2", **same)
    with pytest.raises(MRSynthError, match=r"2\.1  MR, TE 12 ms, 8 slices.*\n  2\.2  MR, TE 95 ms"):
        read_volume(tmp_path)
    assert np.array_equal(voxels(tmp_path, "2.2"), -VALUES)


def test_two_blocks_that_share_a_slice_are_one_volume(tmp_path):
    write_series(tmp_path, VALUES[:5], SeriesInstanceUID="2.25.5", AcquisitionNumber=1)
    upper = np.concatenate([VALUES[4:5] + 1, VALUES[5:]])
    paths = write_series(tmp_path, upper, [16, 20, 24, 28], prefix="U", SeriesInstanceUID="2.25.5", AcquisitionNumber=2)
    for number, path in enumerate(paths, 6):
        edit(path, InstanceNumber=number)
    assert np.array_equal(voxels(tmp_path), VALUES)


def test_listing_reads_names_in_any_character_set_and_no_pixels(tmp_path):
    name = "Yamada^Tarou=山田^太郎"
    for path in write_series(tmp_path, VALUES, SpecificCharacterSet=["", "ISO 2022 IR 87"], PatientName=name):
        path.write_bytes(path.read_bytes()[:-500])
    (series,) = list_series(tmp_path)
    assert (series.patient[2], series.date, series.modality, series.slices) == (name, "20200102", "CT", 8)


def test_an_unknown_character_set_and_missing_uids_do_not_matter(tmp_path):
    blank = dict.fromkeys(["SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID", "PatientID"])
    for path in write_series(tmp_path, VALUES, SpecificCharacterSet="ISO_IR 100", SOPInstanceUID="2.25.1", **blank):
        path.write_bytes(path.read_bytes().replace(b"ISO_IR 100", b"WINDOWS-42"))
    assert np.array_equal(voxels(tmp_path), VALUES)


def test_each_slice_has_its_own_rescale(tmp_path):
    slopes = np.array([1, 1, 2, 0.5, 1, 40, 1, 1])
    for index, path in enumerate(write_series(tmp_path, VALUES)):
        edit(path, RescaleSlope=str(slopes[index]), RescaleIntercept=-index)
    assert np.array_equal(voxels(tmp_path), (VALUES.T * slopes - np.arange(8)).T)


@pytest.mark.parametrize("padding", [-2000, 0, 32767])
def test_padding_becomes_air_but_equal_tissue_stays(tmp_path, padding):
    values = np.full((3, 9, 9), padding)
    values[:, 2:7, 2:7] = 30
    values[:, 4, 4] = padding
    for path in write_series(tmp_path, values):
        dataset = pydicom.dcmread(path)
        dataset.add_new("PixelPaddingValue", "US", padding % 2**16)
        dataset.save_as(path)
    assert voxels(tmp_path)[1, 4].tolist() == [-1000, -1000, 30, 30, padding, 30, 30, -1000, -1000]


@pytest.mark.parametrize(("modality", "negative"), [("CT", False), ("MR", False), ("MR", True)])
def test_monochrome1_has_dark_air(tmp_path, modality, negative):
    head = np.pad(np.abs(VALUES), ((0, 0), (4, 4), (4, 4)))
    write_series(
        tmp_path, 4095 - head if negative else head, Modality=modality, PhotometricInterpretation="MONOCHROME1"
    )
    assert np.array_equal(voxels(tmp_path), head)


@pytest.mark.parametrize("encoding", ["implicit", "no preamble", "deflated", "RLE", "big endian"])
def test_plain_transfer_syntaxes(tmp_path, encoding):
    for path, plane in zip(write_series(tmp_path, VALUES), VALUES, strict=True):
        dataset = pydicom.dcmread(path)
        if encoding == "RLE":
            dataset.compress(uid.RLELossless)
        elif encoding == "big endian":
            dataset.PixelData = plane.astype(">i2").tobytes()
            dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
        elif encoding == "deflated":
            dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
        else:
            dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        if encoding == "no preamble":
            dataset.preamble = None
            del dataset.file_meta
        pydicom.dcmwrite(path, dataset, implicit_vr=encoding in ("implicit", "no preamble"))
    assert np.array_equal(voxels(tmp_path), VALUES)


def compress(path, planes, compressor):
    """Replace a file's pixels with frames that GDCM has compressed."""
    dataset, frames = pydicom.dcmread(path), []
    for plane in planes:
        sitk.WriteImage(sitk.GetImageFromArray(plane), f"{path}.dcm", True, -1, compressor=compressor)
        packed = pydicom.dcmread(f"{path}.dcm")
        frames += generate_frames(packed.PixelData, number_of_frames=1)
    Path(f"{path}.dcm").unlink()
    dataset.file_meta.TransferSyntaxUID = packed.file_meta.TransferSyntaxUID
    assert dataset.file_meta.TransferSyntaxUID.is_compressed
    dataset.PixelData = encapsulate(frames)
    dataset.save_as(path)


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


@pytest.mark.parametrize("compressor", [None, "JPEG", "JPEG2000"])
def test_enhanced_frames_have_their_own_place_and_rescale(tmp_path, compressor):
    order = [3, 0, 7, 1, 6, 2, 5, 4]
    measures = item(PixelMeasuresSequence=[item(PixelSpacing=[0.5, 0.7])])
    measures.PlaneOrientationSequence = [item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])]
    each = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[1, 2, 3 * level])],
            PixelValueTransformationSequence=[item(RescaleSlope=level + 1, RescaleIntercept=0)],
        )
        for level in order
    ]
    (path,) = write_series(
        tmp_path,
        VALUES[:1],
        SOPClassUID=uid.EnhancedCTImageStorage,
        NumberOfFrames=8,
        PixelData=VALUES[order].tobytes(),
        SharedFunctionalGroupsSequence=[measures],
        PerFrameFunctionalGroupsSequence=each,
        **dict.fromkeys(["ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"]),
    )
    if compressor:
        compress(path, VALUES[order], compressor)
    image = read_volume(path)
    assert np.array_equal(sitk.GetArrayFromImage(image), (VALUES.T * np.arange(1, 9)).T)
    assert (image.GetOrigin(), image.GetSpacing()) == ((1, 2, 0), (0.7, 0.5, 3))


def test_corrupt_jpeg_data_is_refused_quietly(tmp_path, capfd):
    (path,) = write_series(tmp_path, VALUES[:1])
    compress(path, VALUES[:1], "JPEG")
    content = path.read_bytes()
    path.write_bytes(content[:-400] + bytes(200) + content[-200:])
    with pytest.raises(MRSynthError, match="IM0000 is cut short or damaged"):
        read_volume(path)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("index", [0, 4, 7])
@pytest.mark.parametrize("length", [140, 300, 420, 600, 700, -100])
def test_a_cut_slice_is_named(tmp_path, index, length):
    path = write_series(tmp_path, VALUES)[index]
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(MRSynthError, match=f"{path.name} is cut short"):
        read_volume(tmp_path)


@pytest.mark.parametrize("index", [0, 4])
def test_an_emptied_slice_is_named(tmp_path, index):
    write_series(tmp_path, VALUES)[index].write_bytes(b"")
    with pytest.raises(MRSynthError, match=f"IM000{index} is cut short"):
        read_volume(tmp_path)


@pytest.mark.parametrize("lost", [[1], [4], [6], [3, 4], [2, 4]])
@pytest.mark.parametrize("numbers", [range(1, 9), [8, 2, 7, 5, 3, 4, 6, 1], [None] * 8])
def test_a_missing_slice_is_refused(tmp_path, lost, numbers):
    for index, path in enumerate(write_series(tmp_path, VALUES)):
        path.unlink() if index in lost else edit(path, InstanceNumber=numbers[index])
    with pytest.raises(MRSynthError, match=r"missing a slice: there is a gap of (8|12) mm between IM"):
        read_volume(tmp_path)


@pytest.mark.parametrize("lost", [5, 12, 13, 14, 20])
def test_a_missing_slice_is_told_from_uneven_steps(tmp_path, lost):
    write_series(tmp_path, scanned(blob((0, 0, 0)), (8, 8), UNEVEN), UNEVEN, 20)[lost].unlink()
    with pytest.raises(MRSynthError, match="missing a slice"):
        read_volume(tmp_path)


def test_a_gap_is_refused_even_after_renumbering(tmp_path):
    write_series(tmp_path, VALUES, [0, 4, 8, 12, 20, 24, 28, 32])
    with pytest.raises(MRSynthError, match="missing a slice"):
        read_volume(tmp_path)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"SamplesPerPixel": 3, "PhotometricInterpretation": "RGB"}, "colour"),
        ({"ImagePositionPatient": None}, "no slice positions"),
        ({"ImagePositionPatient": [0, 0, 0]}, "4D"),
        ({"ImageOrientationPatient": [0] * 6}, "damaged"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "localizer"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"]}, "mosaic"),
        ({"Rows": 65535, "Columns": 65535}, "over the limit"),
        ({"PixelData": bytes(960)}, "every voxel is 0"),
    ],
)
def test_what_is_no_volume_is_refused(tmp_path, attributes, cause):
    write_series(tmp_path, VALUES, **attributes)
    with pytest.raises(MRSynthError, match=cause):
        read_volume(tmp_path)


def test_what_is_not_dicom_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    for name, cause in {"": "holds no DICOM", "notes.txt": "not a DICOM", "absent": "does not exist"}.items():
        with pytest.raises(MRSynthError, match=cause):
            read_volume(tmp_path / name)


def test_numbers_may_jump_where_the_step_changes(tmp_path):
    paths = write_series(tmp_path, VALUES, [0, 4, 8, 12, 19, 26, 33, 40])
    for number, path in enumerate(paths[4:], 101):
        edit(path, InstanceNumber=number)
    assert np.array_equal(voxels(tmp_path)[:4], VALUES[:4])
