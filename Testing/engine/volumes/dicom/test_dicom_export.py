import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from mrsynth.core.errors import MRSynthError
from mrsynth.volumes.dicom.export import write_dicom
from mrsynth.volumes.files import read_provenance, read_volume
from mrsynth.volumes.provenance import UNKNOWN, Provenance, mark_synthetic, provenance_of
from Testing.support.dicom_series import FRAME_OF_REFERENCE, STUDY, write_series
from Testing.support.file_limit import little_room

VALUES = np.random.default_rng(0).uniform(0, 3000, (5, 24, 20)).astype(np.float32)
MARK = Provenance("mödel\\one", "0123456789abcdef", "t2", warnings=("Thick slices.",), fingerprint="abc")
CT_MARK = replace(MARK, contrast="ct", unit="HU")


def synthetic(values=VALUES, direction=(1, 0, 0, 0, 1, 0, 0, 0, 1), mark=MARK):
    image = sitk.GetImageFromArray(values)
    image.SetSpacing((0.4882812345678, 0.7, 4))
    image.SetOrigin((-100.123456789012345, 20, 0))
    image.SetDirection(direction)
    mark_synthetic(image, mark)
    return image


def headers(folder):
    return [pydicom.dcmread(path) for path in sorted(folder.iterdir())]


@pytest.fixture
def source(tmp_path):
    return write_series(tmp_path / "ct", VALUES, KVP=120, InstitutionName="Secret Hospital", PatientPosition="HFS")


@pytest.mark.parametrize(
    ("values", "step"), [(VALUES, 1), (VALUES - 1500, 1), (VALUES * 100, 5), (VALUES / 3000, 2e-5), (VALUES[:1], 1)]
)
def test_reading_back_gives_the_same_volume(tmp_path, values, step):
    image = synthetic(values, sitk.Euler3DTransform((0, 0, 0), 0.3, 1.2, -2).GetMatrix())
    write_dicom(image, tmp_path / "mr")
    ours = read_volume(tmp_path / "mr")
    for back in (ours, sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(tmp_path / "mr"))):
        assert np.abs(sitk.GetArrayFromImage(back) - values).max() <= step / 2
        for part in ("GetOrigin", "GetSpacing", "GetDirection"):
            assert getattr(back, part)() == pytest.approx(getattr(image, part)(), abs=1e-6)
    assert provenance_of(ours) == MARK


@pytest.mark.parametrize("direction", [(1, 0, 0, 0, 0.8, 0, 0, -0.6, 1), (1, 0, 0, 0, 1, 0, 0, 0, -1)])
def test_tilted_and_mirrored_grids_keep_each_slice_in_place(tmp_path, direction):
    image = synthetic(direction=direction)
    write_dicom(image, tmp_path)
    for index, header in enumerate(headers(tmp_path)):
        along, down = np.reshape(header.ImageOrientationPatient, (2, 3)) * np.c_[header.PixelSpacing[::-1]]
        point = header.ImagePositionPatient + 3 * along + 7 * down
        assert point == pytest.approx(image.TransformIndexToPhysicalPoint((3, 7, index)))
        assert header.pixel_array[7, 3] == round(VALUES[index, 7, 3])


def test_an_export_joins_its_source_and_is_marked(tmp_path, source):
    write_dicom(synthetic(), tmp_path / "a", source)
    write_dicom(synthetic(), tmp_path / "b", source[:1])
    slices, originals = headers(tmp_path / "a") + headers(tmp_path / "b"), headers(tmp_path / "ct")
    for header in slices:
        assert (header.PatientName, header.PatientID, header.StudyDate) == ("Test^Phantom", "PHANTOM-1", "20200102")
        assert (header.StudyInstanceUID, header.FrameOfReferenceUID) == (STUDY, FRAME_OF_REFERENCE)
        assert (header.Modality, header.SyntheticData, header.SeriesNumber) == ("MR", "YES", 1002)
        assert header.ImageType == ["DERIVED", "SECONDARY", "OTHER", "SYNTHETIC"]
        assert header.SeriesDescription == "SYNTHETIC T2 (m?del?one)"
        assert MARK.identity in header.DerivationDescription
        assert header.file_meta.MediaStorageSOPInstanceUID == header.SOPInstanceUID
        assert not {"KVP", "InstitutionName", "RescaleSlope"} & set(header.dir())
    assert len({header.SeriesInstanceUID for header in slices + originals}) == 3
    assert len({header.SOPInstanceUID for header in slices + originals}) == 15
    assert [item.ReferencedSOPInstanceUID for item in slices[2].SourceImageSequence] == [originals[2].SOPInstanceUID]


def test_a_moved_volume_gets_its_own_frame_of_reference(tmp_path, source):
    write_dicom(synthetic(), tmp_path / "mr", source, moved=True)
    header = headers(tmp_path / "mr")[0]
    assert header.StudyInstanceUID == STUDY
    assert header.FrameOfReferenceUID != FRAME_OF_REFERENCE


def test_without_a_source_the_patient_is_empty_and_the_study_new(tmp_path):
    for name in "ab":
        write_dicom(synthetic(), tmp_path / name)
    one, other = headers(tmp_path / "a")[0], headers(tmp_path / "b")[0]
    assert (one.PatientName, one.PatientID) == ("", "")
    assert one.StudyInstanceUID != other.StudyInstanceUID


@pytest.mark.parametrize(
    ("character_set", "name"),
    [("ISO_IR 100", "Müller^Jörg"), ("ISO_IR 192", "Ψ^李"), (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎")],
)
def test_names_keep_their_character_set(tmp_path, character_set, name):
    text = {"PatientName": name, "StudyDescription": name}
    write_dicom(
        synthetic(), tmp_path / "mr", write_series(tmp_path, VALUES, SpecificCharacterSet=character_set, **text)
    )
    header = headers(tmp_path / "mr")[-1]
    assert (header.PatientName, header.StudyDescription) == (name, name)


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")
@pytest.mark.parametrize("case", ["ct", "anonymised", "not dicom", "difference"])
@pytest.mark.parametrize("mark", [MARK, CT_MARK], ids=["MR", "CT"])
def test_dciodvfy_finds_no_error(tmp_path, source, case, mark):
    blank = dict.fromkeys(["FrameOfReferenceUID", "StudyInstanceUID", "PatientName", "PatientID", "SeriesNumber"])
    sources = {"anonymised": write_series(tmp_path / "anonymous", VALUES, **blank), "not dicom": []}
    image = synthetic(mark=mark)
    if case == "difference":
        image = synthetic((VALUES - 1500) / 999, mark=replace(mark, kind=case))
    write_dicom(image, tmp_path / "mr", sources.get(case, source))
    report = subprocess.run(["dciodvfy", tmp_path / "mr" / "synthetic-0002.dcm"], capture_output=True, text=True).stderr
    assert ("CTImage" if mark is CT_MARK else "MRImage") in report
    # Builds from before 2023 do not know Synthetic Data.
    assert [line for line in report.splitlines() if "Error" in line and "0x001c" not in line] == []


def test_the_mark_outlives_an_anonymiser(tmp_path):
    write_dicom(synthetic(), tmp_path)
    header = headers(tmp_path)[0]
    header.remove_private_tags()
    header.save_as(tmp_path / "stripped")
    assert read_provenance(tmp_path / "stripped") == UNKNOWN


def test_an_export_beside_its_source_does_not_confuse_the_next_read(tmp_path):
    write_dicom(synthetic(), tmp_path / "synthetic", write_series(tmp_path, VALUES, Modality="MR"))
    assert provenance_of(read_volume(tmp_path)) is None


def test_refusals_write_nothing(tmp_path, source):
    stranger = write_series(tmp_path / "other", VALUES, PatientID="2")
    for cause, image, folder, files in [
        ("not marked", sitk.GetImageFromArray(VALUES), "mr", source),
        ("holds", synthetic(), "ct", source),
        ("one patient", synthetic(), "mr", source + stranger),
        ("sheared", synthetic(direction=(1, 0.6, 0, 0, 0.8, 0, 0, 0, 1)), "mr", source),
        ("windowed CT", synthetic(mark=replace(MARK, contrast="ct")), "mr", source),
        ("NaN", synthetic(VALUES * np.nan), "mr", source),
    ]:
        with pytest.raises(MRSynthError, match=cause):
            write_dicom(image, tmp_path / folder, files)
    assert len(list(tmp_path.rglob("*"))) == 12


def test_a_full_disk_leaves_no_part_and_keeps_the_earlier_export(tmp_path):
    write_dicom(synthetic(), tmp_path / "old")
    before = {path: path.read_bytes() for path in (tmp_path / "old").iterdir()}
    for name in ("old", "new"):
        with little_room(1000), pytest.raises(MRSynthError, match=rf"^Cannot write \S+{name}: File too large\.$"):
            write_dicom(synthetic(), tmp_path / name, overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.name != "old"} == before


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_source_that_bends_the_rules_still_exports(tmp_path):
    odd = {"PatientBirthDate": "1950-01-01", "PatientSex": "male", "PatientID": "é" * 70, "StudyInstanceUID": "1.02.x"}
    with pydicom.config.disable_value_validation():
        source = write_series(tmp_path, VALUES, SpecificCharacterSet="ISO_IR 100", FrameOfReferenceUID="a1", **odd)
    source[0].write_bytes(source[0].read_bytes().replace(b"ISO_IR 100", b"WINDOWS-42"))
    write_dicom(synthetic(), tmp_path / "mr", source)
    assert {name: headers(tmp_path / "mr")[-1].get(name) for name in odd} == odd


def test_a_ct_is_stored_as_ct_in_hounsfield_units_and_its_error_map_is_not(tmp_path):
    write_dicom(synthetic(VALUES - 1000, mark=CT_MARK), tmp_path / "ct")
    write_dicom(synthetic(mark=replace(CT_MARK, kind="expected error")), tmp_path / "error")
    header = headers(tmp_path / "ct")[0]
    assert (header.SOPClassUID.name, header.Modality, header.SyntheticData) == ("CT Image Storage", "CT", "YES")
    assert (header.RescaleType, headers(tmp_path / "error")[0].RescaleType) == ("HU", "US")
    assert header.SeriesDescription.startswith("SYNTHETIC CT")
    assert np.abs(pydicom.pixels.apply_rescale(header.pixel_array, header) - (VALUES[0] - 1000)).max() <= 0.5
    assert provenance_of(read_volume(tmp_path / "ct")) == CT_MARK


def test_an_export_is_replaced_only_if_asked_and_then_whole(tmp_path, source):
    write_dicom(synthetic(), tmp_path / "mr", source)
    with pytest.raises(MRSynthError, match="already holds"):
        write_dicom(synthetic(VALUES[:2]), tmp_path / "mr", source)
    assert len(headers(tmp_path / "mr")) == len(VALUES)
    write_dicom(synthetic(VALUES[:2]), tmp_path / "mr", source, overwrite=True)
    assert len(headers(tmp_path / "mr")) == 2


def test_the_user_can_change_the_patient_and_study(tmp_path):
    names = {"SpecificCharacterSet": "ISO_IR 100", "ReferringPhysicianName": "Müller", "StudyDescription": "Schädel"}
    source = write_series(tmp_path / "ct", VALUES, **names)
    write_dicom(synthetic(), tmp_path / "mr", source, changes={"PatientName": "李^Ψ", "StudyDate": ""})
    header = headers(tmp_path / "mr")[-1]
    assert (header.PatientName, header.StudyDate) == ("李^Ψ", "")
    assert (header.ReferringPhysicianName, header.StudyDescription) == ("Müller", "Schädel")
    for keyword, value in [("StudyDate", "2020-01-02"), ("PatientID", "a\\b"), ("PatientSex", "X"), ("Modality", "CT")]:
        with pytest.raises(MRSynthError, match=keyword):
            write_dicom(synthetic(), tmp_path / "new", source, changes={keyword: value})
