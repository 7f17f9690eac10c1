"""DICOM as it leaves an archive or an anonymiser: which slices are one scan, and which scan is meant."""

import io
import logging
import sys
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.encaps import encapsulate

from mrsynth.core.errors import MRSynthError
from mrsynth.volumes.dicom import sources, stacks
from mrsynth.volumes.dicom.choice import choose_series
from mrsynth.volumes.dicom.quiet import quiet_pydicom
from mrsynth.volumes.dicom.reading import read_dicom
from mrsynth.volumes.dicom.series import list_series
from mrsynth.volumes.files import read_volume
from mrsynth.volumes.provenance import warnings_of
from Testing.support.dicom_series import edit, scanned, write_series

VALUES = np.random.default_rng(0).integers(-1000, 2000, (8, 12, 10)).astype(np.int16)
REFORMAT = {"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED"]}


def voxels(path, *arguments):
    return sitk.GetArrayFromImage(read_volume(path, *arguments))


def zipped(folder, packing=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(folder.with_suffix(".ZIP"), "w", packing) as archive:
        for path in sorted(folder.rglob("*")):
            archive.write(path, path.relative_to(folder))
    return folder.with_suffix(".ZIP")


def test_a_zip_is_read_as_its_folder_without_unpacking(tmp_path):
    write_series(tmp_path / "cd" / "a", VALUES)
    write_series(tmp_path / "cd" / "b", -VALUES, Modality="MR", SeriesNumber=3)
    (tmp_path / "cd" / "README").write_text("hello")
    archive, before = zipped(tmp_path / "cd"), set(tmp_path.rglob("*"))
    assert np.array_equal(voxels(archive, None, "ct"), VALUES)
    assert np.array_equal(sitk.GetArrayFromImage(read_dicom(choose_series(archive, "3").files)), -VALUES)
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.skipif(sys.platform != "linux", reason="it looks into /proc")
def test_no_zip_stays_open(tmp_path):
    write_series(tmp_path / "cd", VALUES)
    archive = zipped(tmp_path / "cd")
    (series,) = list_series(archive)
    assert np.array_equal(sitk.GetArrayFromImage(read_dicom(series.files)), VALUES)
    assert archive not in [link.resolve() for link in Path("/proc/self/fd").iterdir()]


@pytest.mark.parametrize("kept_bytes", [132, 400])
def test_a_slice_that_turns_to_zeros_is_given_up_early(tmp_path, kept_bytes):
    (path,) = write_series(tmp_path, VALUES[:1])
    file = io.BytesIO(path.read_bytes()[:kept_bytes] + bytes(2**20))
    with pytest.raises(ValueError, match="zeros"), quiet_pydicom():
        pydicom.dcmread(sources.Bounded(file), force=True)
    assert file.tell() < 2**14


def test_a_deflated_slice_is_not_inflated_past_the_limit(tmp_path, monkeypatch):
    paths = write_series(tmp_path, VALUES)
    dataset = pydicom.dcmread(paths[3])
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    dataset.DataSetTrailingPadding = bytes(2**20)
    dataset.save_as(paths[3])
    assert np.array_equal(voxels(tmp_path), VALUES)
    monkeypatch.setattr(sources, "MAX_INFLATED_BYTES", 2**19)
    with pytest.raises(MRSynthError, match="IM0003 is cut short, damaged or unreadable"):
        read_volume(tmp_path)


@pytest.mark.parametrize("seed", range(4))
def test_damage_anywhere_in_a_zip_is_refused_or_harmless(tmp_path, seed):
    write_series(tmp_path / "cd", VALUES[:3])
    archive, random = zipped(tmp_path / "cd"), np.random.default_rng(seed)
    whole = archive.read_bytes()
    archive.write_bytes(b"\0M000".join(whole.rsplit(b"IM000", 1)))
    with pytest.raises(MRSynthError, match="damaged"):
        read_volume(archive)
    for place in [*random.integers(len(whole), size=10), *range(whole.index(b"PK\1\2") + seed, len(whole), 4)]:
        archive.write_bytes(whole[:place] + bytes([random.choice([0, 255])]) + whole[place + 1 :])
        with suppress(MRSynthError):
            assert np.array_equal(voxels(archive), VALUES[:3]), place


def test_zips_that_cannot_be_read_say_why(tmp_path, monkeypatch):
    write_series(tmp_path / "cd", VALUES)
    with pytest.raises(MRSynthError, match="packed by a method"):
        read_volume(zipped(tmp_path / "cd", zipfile.ZIP_BZIP2))
    archive = zipped(tmp_path / "cd", zipfile.ZIP_STORED)
    content = archive.read_bytes()
    archive.write_bytes(content.replace(VALUES[7].tobytes(), VALUES[6].tobytes()))
    with pytest.raises(MRSynthError, match=r"IM0007 is cut short.* damaged"):
        read_volume(archive)
    monkeypatch.setattr(sources, "MAX_ARCHIVE_BYTES", 1000)
    with pytest.raises(MRSynthError, match="over the limit for a zip"):
        read_volume(archive)
    archive.write_bytes(content[:-100])
    with pytest.raises(MRSynthError, match="cut short"):
        read_volume(archive)


@pytest.mark.parametrize(
    "own", [["SeriesInstanceUID"], ["StudyInstanceUID"], ["SeriesInstanceUID", "StudyInstanceUID"]]
)
def test_slices_with_uids_of_their_own_are_put_together(tmp_path, own):
    paths = write_series(tmp_path, VALUES) + write_series(tmp_path, -VALUES, prefix="B", SeriesNumber=3)
    for index, path in enumerate(paths):
        edit(path, **{keyword: uid.generate_uid() for keyword in own})
        (tmp_path / str(index)).mkdir()
        path.rename(tmp_path / str(index) / "image")
    assert np.array_equal(voxels(tmp_path, "2"), VALUES)
    series = choose_series(tmp_path, "3")
    assert np.array_equal(sitk.GetArrayFromImage(read_dicom(series.files[::-1], series.full_label)), -VALUES)


def test_two_scans_with_a_uid_for_each_slice_are_not_mixed(tmp_path):
    for path in write_series(tmp_path / "a", VALUES) + write_series(tmp_path / "b", -VALUES, np.arange(8) * 4 + 2):
        edit(path, SeriesInstanceUID=uid.generate_uid())
    assert [series.slices for series in list_series(tmp_path)] == [8, 8]
    for path in (tmp_path / "b").iterdir():
        path.rename(tmp_path / "a" / f"B{path.name}")
    with pytest.raises(MRSynthError, match="each with its own series UID"):
        read_volume(tmp_path)


@pytest.mark.parametrize("keyword", ["PatientName", "PatientBirthDate", "IssuerOfPatientID", "StudyInstanceUID"])
def test_two_people_or_studies_under_one_series_uid_stay_apart(tmp_path, keyword):
    write_series(tmp_path, VALUES, SeriesInstanceUID="2.25.5", **{keyword: "19500101"})
    write_series(
        tmp_path, -VALUES, np.arange(8) * 4 + 2, prefix="Z", SeriesInstanceUID="2.25.5", **{keyword: "19600101"}
    )
    with pytest.raises(MRSynthError, match=r"several series(.|\n)*2\.1 (.|\n)*2\.2 ") as refusal:
        read_volume(tmp_path)
    assert "19500101" not in str(refusal.value)
    assert np.array_equal(voxels(tmp_path, "2.2"), -VALUES)
    second = list_series(tmp_path)[1]
    assert np.array_equal(sitk.GetArrayFromImage(read_dicom(second.files, second.full_label)), -VALUES)


@pytest.mark.parametrize("shift", [2, 11])
def test_two_scans_with_equal_headers_are_not_interleaved(tmp_path, shift):
    write_series(tmp_path / "a", VALUES, SeriesInstanceUID="2.25.5")
    write_series(tmp_path / "b", -VALUES, np.arange(8) * 4 + shift, SeriesInstanceUID="2.25.5")
    with pytest.raises(MRSynthError, match="mixes the slices of several scans"):
        read_volume(tmp_path)


def test_two_blocks_that_each_count_from_one_are_one_scan(tmp_path):
    write_series(tmp_path, VALUES[:4], SeriesInstanceUID="2.25.5")
    write_series(tmp_path, VALUES[4:], np.arange(4, 8) * 4, prefix="U", SeriesInstanceUID="2.25.5")
    assert np.array_equal(voxels(tmp_path), VALUES)


@pytest.mark.parametrize(
    "other",
    [
        {"ConvolutionKernel": "H70h"},
        {"ConvolutionKernel": ["Hr68s", "3"]},
        {"ConvolutionKernel": "BONEPLUS"},
        {"ConvolutionKernel": "FC30"},
        {"SeriesDescription": "Head 0.6 Bone"},
        {"WindowWidth": [3000, 80]},
        {"ContrastBolusAgent": "iohexol"},
        {"BodyPartExamined": "CSPINE"},
        {"tilt": 90, "ImageType": ["ORIGINAL", "PRIMARY"]},
        REFORMAT,
    ],
    ids=str,
)
def test_the_original_axial_soft_tissue_series_is_taken_and_named(tmp_path, caplog, other):
    write_series(tmp_path, VALUES[:4], np.arange(4) * 8, SeriesNumber=3, ConvolutionKernel="H31s", SliceThickness=8)
    paths = write_series(tmp_path, -VALUES, prefix="B", **other)
    for index, path in enumerate(paths if "tilt" in other else []):
        edit(path, ImagePositionPatient=[0, 4 * index, 0])
    assert np.array_equal(voxels(tmp_path), VALUES[:4])
    assert "taking series 3 (CT, 4 slices of 8 mm, axial, kernel H31s, original)." in caplog.text


def test_thin_slices_are_taken_over_thick_ones_but_not_over_another_place(tmp_path):
    write_series(tmp_path, VALUES, SeriesNumber=3)
    write_series(tmp_path, VALUES[::2], np.arange(4) * 8, prefix="B")
    assert np.array_equal(voxels(tmp_path), VALUES)
    write_series(tmp_path, VALUES[::2], np.arange(4) * 8 + 32, prefix="B")
    with pytest.raises(MRSynthError, match="several series"):
        read_volume(tmp_path)


def test_nothing_is_chosen_between_studies_or_mr_sequences(tmp_path):
    write_series(tmp_path / "ct", VALUES)
    write_series(tmp_path / "ct", VALUES, prefix="B", StudyInstanceUID="2.25.9", ConvolutionKernel="BONE", **REFORMAT)
    with pytest.raises(MRSynthError, match="kernel BONE, reformat"):
        read_volume(tmp_path / "ct")
    write_series(tmp_path / "mr", VALUES, Modality="MR")
    write_series(tmp_path / "mr", VALUES[:4], prefix="B", Modality="MR", SeriesNumber=3)
    with pytest.raises(MRSynthError, match="several series"):
        read_volume(tmp_path / "mr", None, "t1")


@pytest.mark.parametrize("tilt", [0, 15])
@pytest.mark.parametrize(("count", "shape", "spacing"), [(2, (40, 36), 0.98), (4, (60, 54), 0.6)])
def test_end_slices_with_another_field_of_view_are_kept(tmp_path, tilt, count, shape, spacing):
    def scene(points):
        return 500 * np.exp(-((points[..., :2] - (2, -3)) ** 2).sum(axis=-1) / 40) - 1000

    table, same = np.arange(10) * 4.0, {"SeriesInstanceUID": "2.25.5", "InstanceNumber": None}
    write_series(tmp_path / "whole", scanned(scene, (40, 36), table, tilt), table, tilt)
    for part, size, mm in ((table[:-count], (40, 36), 1.0), (table[-count:], shape, spacing)):
        values = scanned(scene, size, part, tilt, (mm, mm))
        write_series(tmp_path / "ct", values, part, tilt, (mm, mm), prefix=f"{mm}-", **same)
    assert np.abs(voxels(tmp_path / "ct") - voxels(tmp_path / "whole")).max() < 15


@pytest.mark.parametrize("change", [{"ImageOrientationPatient": [1, 0, 0, 0, 0.995, -0.1]}, {"PixelSpacing": None}])
def test_an_end_slice_that_does_not_fit_is_named(tmp_path, caplog, change):
    edit(write_series(tmp_path, VALUES)[-1], **change)
    assert np.array_equal(voxels(tmp_path), VALUES[:-1])
    assert "are left out: 1 of this series" in caplog.text
    assert [warning.code for warning in warnings_of(read_volume(tmp_path))] == ["slices-left-out"]


def test_sound_dicom_that_cannot_be_read_is_not_called_damaged(tmp_path):
    (path,) = write_series(tmp_path, VALUES[:1])
    dataset = pydicom.dcmread(path)
    dataset.file_meta.TransferSyntaxUID, dataset.PixelData = uid.MPEG2MPML, encapsulate([bytes(99)])
    dataset.save_as(path)
    with pytest.raises(MRSynthError, match=r"compressed in a way that cannot be read \(MPEG2"):
        read_volume(path)
    write_series(tmp_path, VALUES[:1], SOPClassUID=uid.RTStructureSetStorage, Rows=None, PixelData=None)
    with pytest.raises(MRSynthError, match="DICOM file without an image"):
        read_volume(path)


def test_tiny_slices_that_claim_gigabytes_are_refused(tmp_path):
    paths = write_series(tmp_path, VALUES[:3])
    edit(paths[2], ImagePositionPatient=[20_000, 20_000, 8])
    with pytest.raises(MRSynthError, match="not a stack"):
        read_volume(tmp_path)
    write_series(tmp_path, VALUES[:3], Rows=9000, Columns=9000)
    with pytest.raises(MRSynthError, match="cut short"):
        read_volume(tmp_path)


def test_linked_folders_are_followed_once_and_never_upward(tmp_path):
    write_series(tmp_path / "store", VALUES)
    write_series(tmp_path / "neighbour", VALUES, PatientID="OTHER")
    (tmp_path / "cd").mkdir()
    for name, target in {"series": "../store", "again": "../store", "here": ".", "up": "..", "loop": "loop"}.items():
        (tmp_path / "cd" / name).symlink_to(target)
    assert len(list(sources.files_under(tmp_path / "cd"))) == 8
    assert np.array_equal(voxels(tmp_path / "cd"), VALUES)


def test_the_work_grows_with_the_number_of_orientations_and_not_with_its_square(tmp_path, monkeypatch):
    (series,) = list_series(write_series(tmp_path, VALUES[:1]))
    angles = np.linspace(0, 6, 1000)
    frames = [
        stacks.Frame(**vars(series.frames[0]) | {"index": index, "orientation": (np.cos(a), np.sin(a), 0, 0, 0, 1)})
        for index, a in enumerate(angles)
    ]
    comparisons, close = [], stacks._close
    monkeypatch.setattr(stacks, "_close", lambda *pair: comparisons.append(1) or close(*pair))
    assert len(stacks.stacks_of(frames)[0]) == len(frames)
    assert len(comparisons) < 60 * len(frames)


def test_pydicom_is_quiet_while_we_read_and_only_then(tmp_path, caplog):
    paths = write_series(tmp_path, VALUES, SpecificCharacterSet="ISO_IR 100")
    for path in paths:
        path.write_bytes(path.read_bytes().replace(b"ISO_IR 100", b"SECRET-421"))
    with warnings.catch_warnings(record=True) as heard, caplog.at_level(logging.WARNING):
        warnings.simplefilter("always")
        read_volume(tmp_path)
        assert not heard
        assert not caplog.text
        pydicom.dcmread(paths[0])
    assert "SECRET" in str(heard[0].message)
    assert "SECRET" in caplog.text
