"""Slicer's own Save, Export to file, Export to DICOM and right-click menu, on the module's nodes and on others."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
import slicer
from slicer.util import arrayFromVolume

from mrsynth.core.notices import Notice
from mrsynth.testing.phantom import head_phantom
from mrsynth.volumes.files import read_provenance, read_volume, write_volume
from mrsynth.volumes.provenance import Provenance, mark_synthetic
from MRSynthesisLib.scene import tags
from MRSynthesisLib.scene.placement import matrix_of
from Testing.host import loading
from Testing.host.plugins import export_to_database, export_to_dicom
from Testing.host.user import settle, shown
from Testing.support import dicom_series
from Testing.support.models import phantom_image

SHAPE, SPACING = (10, 72, 60), (10.0, 3.2, 3.2)


@pytest.fixture
def ct(host, tmp_path):
    dicom_series.write_series(tmp_path / "ct", head_phantom("ct", SHAPE, SPACING), np.arange(10) * 10.0, 0, SPACING[1:])
    return loading.load_dicom(host, tmp_path / "ct")


@pytest.fixture
def result(logic, model, ct):
    return logic.synthesize(ct, model, show=False).wait()


@pytest.mark.parametrize("route", [slicer.util.saveNode, slicer.util.exportNode])
def test_files_keep_the_mark(host, ct, result, tmp_path, route):
    """The exported copy has the ID that the CT has in the user's scene."""
    tags.mark(result, made := replace(tags.provenance(result), warnings=('A "b" \\n c\\ é\nd',)))
    for ending in (".nrrd", ".nii.gz", ".nii", ".mha"):
        path = tmp_path / f"é{ending}"
        assert route(result, str(path), {})
        loaded = loading.load_file(host, path)
        assert read_provenance(path) == made == tags.provenance(loaded)
        np.testing.assert_array_equal(arrayFromVolume(loaded), arrayFromVolume(result))
        np.testing.assert_allclose(matrix_of(loaded), matrix_of(result), atol=1e-4)
    assert len(list(tmp_path.iterdir())) == 5
    assert (result.GetStorageNode().GetFileName() == str(path)) == (route is slicer.util.saveNode)


@pytest.mark.parametrize("ending", [".nrrd", ".nii.gz", ".mha"])
def test_a_file_that_is_loaded_and_saved_again_keeps_the_mark(host, tmp_path, ending):
    made = Provenance("m", "i", "t2", warnings=(Notice("odd", 'A "b" \\n c\\ é\nd'),))
    mark_synthetic(image := phantom_image("t2", SHAPE, SPACING), made)
    write_volume(image, tmp_path / f"t2{ending}")
    assert slicer.util.saveNode(loading.load_file(host, tmp_path / f"t2{ending}"), str(tmp_path / "again.nrrd"), {})
    assert read_provenance(tmp_path / "again.nrrd") == made


def test_a_format_with_no_room_for_the_mark_is_refused(result, tmp_path, caplog):
    assert not slicer.util.saveNode(result, str(tmp_path / "t2.vtk"), {})
    assert "could not hold the mark" in caplog.text and not (tmp_path / "t2.vtk").exists()


def test_other_nodes_are_left_to_slicer(ct, result, tmp_path):
    ct.SetName("SYNTHETIC by name alone")
    assert slicer.util.saveNode(result, str(tmp_path / "t2.nrrd"), {})
    assert slicer.util.saveNode(ct, str(tmp_path / "ct.nrrd"), {}) and not read_provenance(tmp_path / "ct.nrrd")
    assert export_to_dicom(ct, tmp_path) == "" and list(tmp_path.glob("ScalarVolume_*/IMG0001.dcm"))


def test_a_scene_saved_file_by_file_opens_as_it_was(warm_worker, result, tmp_path):
    moved = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(moved, np.eye(4) + 30 * np.eye(4, k=3))
    result.SetAndObserveTransformNodeID(moved.GetID())
    before, scene = (arrayFromVolume(result).copy(), matrix_of(result), tags.provenance(result)), slicer.mrmlScene
    scene.SetRootDirectory(str(tmp_path))
    for node in slicer.util.getNodesByClass("vtkMRMLStorableNode"):
        if node.GetSaveWithScene() and node.AddDefaultStorageNode() and (storage := node.GetStorageNode()):
            assert slicer.util.saveNode(node, f"{tmp_path / node.GetID()}.{storage.GetDefaultWriteFileExtension()}", {})
    assert not result.GetModifiedSinceRead() and scene.Commit(str(tmp_path / "scene.mrml"))
    scene.SetURL(str(tmp_path / "scene.mrml"))
    assert scene.Connect()
    result = slicer.util.getNode(result.GetName())
    np.testing.assert_array_equal(arrayFromVolume(result), before[0])
    np.testing.assert_allclose(matrix_of(result), before[1], atol=1e-9)
    assert tags.provenance(result) == before[2] and result.GetParentTransformNode()


def test_export_to_dicom_keeps_the_mark(result, tmp_path):
    assert export_to_dicom(result, tmp_path, StudyDescription="Edited") == ""
    header = pydicom.dcmread(next((tmp_path / "synthetic-t2").iterdir()))
    assert (header.ImageType[0], header.Modality, header.StudyDescription) == ("DERIVED", "MR", "Edited")
    assert (header.StudyInstanceUID, header.FrameOfReferenceUID) == (
        dicom_series.STUDY,
        dicom_series.FRAME_OF_REFERENCE,
    )
    assert read_volume(tmp_path / "synthetic-t2").GetSize() == SHAPE[::-1]
    assert "Cannot write" in export_to_dicom(result, tmp_path / "ct" / min((tmp_path / "ct").iterdir()).name)


def test_export_into_the_database_leaves_no_copy_of_the_patient(host, result, tmp_path):
    (temporary := tmp_path / "Slicer").mkdir()
    assert export_to_database(result, temporary) == ""
    assert len(host.imported) == SHAPE[0] and not list(temporary.iterdir())


def test_slicers_plain_exporter_keeps_the_mark_too(result, tmp_path):
    (folder := tmp_path / "out").mkdir()
    assert export_to_dicom(result, folder, "Scalar Volume") == ""
    assert [pydicom.dcmread(path).ImageType[0] for path in folder.rglob("*.dcm")] == ["DERIVED"] * SHAPE[0]


def test_a_patient_edited_in_the_dialog_leaves_no_trace_of_the_old_one(result, tmp_path):
    assert export_to_dicom(result, tmp_path, PatientName="Case^One", PatientID="C1") == ""
    content = b"".join(path.read_bytes() for path in (tmp_path / "synthetic-t2").iterdir())
    assert b"Case^One" in content
    assert not any(old.encode() in content for old in ("Test^Phantom", "PHANTOM-1", dicom_series.STUDY + "\0"))


def test_synthesize_from_the_data_module(host, panel, ct):
    panel.synthesis.select_model("tiny")
    host.select_module("Data")
    other = loading.add_phantom("ct", SHAPE, SPACING)
    host.data_module.menu_of(other)["Synthesize MR"].trigger()
    settle(host)
    result = panel.result.selector.currentNode()
    assert shown(2) == [other, result] and host.module == "MRSynthesis"
    assert not host.data_module.menu_of(result)
    assert not host.data_module.menu_of(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTableNode"))
