"""Results out of Slicer: DICOM, marked files, and batches from disk to disk."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicer

import mrsynth
from mrsynth.core.errors import MRSynthError
from mrsynth.testing.phantom import head_phantom
from mrsynth.volumes.files import read_volume
from mrsynth.volumes.provenance import provenance_of
from MRSynthesisLib.scene import tags
from MRSynthesisLib.scene.placement import Placement
from Testing.host import loading
from Testing.host.user import click, synthesize
from Testing.support import dicom_series
from Testing.support.models import phantom_image

SHAPE, PIXEL = (24, 128, 112), (1.8, 1.8)
EVEN, UNEVEN = np.arange(24) * 6.0, np.cumsum([0] + [4.0] * 11 + [7.5] * 12)


@pytest.fixture
def series(host, tmp_path):
    def load(table=EVEN, tilt=0):
        dicom_series.write_series(tmp_path / "ct", head_phantom("ct", SHAPE), table, tilt, PIXEL)
        return loading.load_dicom(host, tmp_path / "ct")

    return load


def export_dicom(host, panel, parent):
    host.dialogs.answers.append(parent)
    folder = click(panel.result.export_dicom, panel.result.activity).path
    return folder, pydicom.dcmread(next(folder.iterdir()))


@pytest.mark.parametrize(("table", "tilt"), [(EVEN, 0), (EVEN, 20), (UNEVEN, -20)])
def test_dicom_joins_its_source_with_anatomy_in_place(host, panel, series, tmp_path, table, tilt):
    result = synthesize(panel, series(table, tilt))
    voxels = slicer.util.arrayFromVolume(result)
    voxels[:] = 0
    voxels[16:19, 30:35, 80:85] = 2000
    marker = Placement.of(result).world(np.array([[82, 32, 17]]))[0] * (-1, -1, 1)  # where the views show it, in LPS
    folder, header = export_dicom(host, panel, tmp_path)
    assert (header.PatientID, header.StudyInstanceUID) == ("PHANTOM-1", dicom_series.STUDY)
    assert (header.FrameOfReferenceUID, header.Modality) == (dicom_series.FRAME_OF_REFERENCE, "MR")
    assert header.SeriesDescription.startswith("SYNTHETIC") and panel.result.activity.message.text.count("\n") == 0
    image = read_volume(folder)
    weights = sitk.GetArrayFromImage(image).astype(float)
    centre = [np.average(index, weights=weights) for index in np.indices(weights.shape)[::-1]]
    assert np.linalg.norm(image.TransformContinuousIndexToPhysicalPoint(centre) - marker) < 0.5
    assert provenance_of(image).identity == tags.provenance(result).identity
    assert export_dicom(host, panel, tmp_path)[0].name == "synthetic-t2-2"


@pytest.mark.parametrize("hardened", [False, True])
def test_a_moved_result_gets_its_own_frame_of_reference(host, panel, series, tmp_path, hardened):
    ct, move = series(), slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(move, np.eye(4) + 5 * np.eye(4, k=3))
    ct.SetAndObserveTransformNodeID(move.GetID())
    if hardened:
        ct.HardenTransform()
    synthesize(panel, ct)
    _, header = export_dicom(host, panel, tmp_path)
    assert header.PatientID == "PHANTOM-1" and header.FrameOfReferenceUID != dicom_series.FRAME_OF_REFERENCE
    assert "frame of reference is new" in panel.result.activity.message.text


def test_a_source_that_is_not_dicom_gives_an_empty_patient(host, panel, tmp_path):
    sitk.WriteImage(phantom_image(), tmp_path / "Jane Doe.nrrd")
    synthesize(panel, loading.load_file(host, tmp_path / "Jane Doe.nrrd"))
    folder, header = export_dicom(host, panel, tmp_path)
    assert not header.PatientID and "patient is empty" in panel.result.activity.message.text
    assert not any(b"Jane" in path.read_bytes() for path in folder.iterdir())


@pytest.mark.parametrize(("table", "tilt"), [(EVEN, 20), (UNEVEN, -20)])
def test_a_tilted_series_gives_the_commands_grid_and_voxels(host, panel, model, series, tmp_path, table, tilt):
    synthesize(panel, series(table, tilt))
    ours = read_volume(export_dicom(host, panel, tmp_path)[0])
    mrsynth.synthesize(tmp_path / "ct", tmp_path / "command", model=model, dicom=True)
    theirs = read_volume(next((tmp_path / "command").rglob("*.dcm")).parent)
    assert ours.GetSize() == theirs.GetSize() and ours.IsSameImageGeometryAs(theirs, 1e-3, 1e-5)
    np.testing.assert_allclose(sitk.GetArrayFromImage(ours), sitk.GetArrayFromImage(theirs), atol=1)


def test_into_the_dicom_database(host, panel, series):
    """A fresh Slicer has none yet."""
    synthesize(panel, series())
    layout = host.layout_manager.layout
    click(panel.result.export_database, panel.result.activity)
    assert (host.module, host.layout_manager.layout) == ("MRSynthesis", layout)
    assert len(host.imported) == 24 and panel.result.activity.message.text == "Added to the DICOM database."
    assert {(one.StudyInstanceUID, one.SyntheticData) for one in host.imported} == {(dicom_series.STUDY, "YES")}


def test_a_script_replaces_nothing_unasked(logic, model, tmp_path):
    result, scan = logic.synthesize(loading.add_phantom(), model).wait(), tmp_path / "t2.nrrd"
    sitk.WriteImage(phantom_image("t2"), scan)
    with pytest.raises(MRSynthError, match="exists"):
        logic.export(result, scan).wait()
    assert not provenance_of(read_volume(scan))
    logic.export(result, scan, overwrite=True).wait()
    assert provenance_of(read_volume(scan))
    with pytest.raises(MRSynthError, match="exists") as refusal:
        logic.export(result, scan).wait()
    assert refusal.value.hint.option == "overwrite"


def test_a_file_keeps_the_mark_and_never_replaces_the_source(host, panel, tmp_path):
    sitk.WriteImage(phantom_image(), tmp_path / "ct.nrrd")
    result = synthesize(panel, loading.load_file(host, tmp_path / "ct.nrrd"))
    host.dialogs.answers += [tmp_path / "é.nii.gz", tmp_path / "ct.nrrd", tmp_path / "t2.png"]
    image = read_volume(click(panel.result.export_file, panel.result.activity).path)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(image), slicer.util.arrayFromVolume(result))
    assert provenance_of(image).model == "tiny" and image.IsSameImageGeometryAs(phantom_image(), 1e-4)
    with pytest.raises(MRSynthError, match="is also an input"):
        click(panel.result.export_file, panel.result.activity)
    panel.result.export_file.click()
    assert "must end in" in panel.result.activity.message.text
    assert host.dialogs.offered == str(tmp_path / "synthetic-t2.nrrd")


def test_an_acquired_volume_is_not_exported(logic, tmp_path):
    with pytest.raises(MRSynthError, match="not marked as synthetic"):
        logic.export(loading.add_phantom(), tmp_path / "ct.nrrd").wait()


def test_a_cancelled_export_leaves_no_slices(host, logic, model, tmp_path):
    result = logic.synthesize(loading.add_phantom(), model).wait()
    slicer.util.updateVolumeFromArray(result, np.ones((5_000, 8, 8), np.float32))
    job = logic.export(result, tmp_path / "out" / "series")
    host.wait_until(lambda: any(tmp_path.rglob("*.dcm")))
    job.cancel()
    with pytest.raises(MRSynthError, match="Cancelled"):
        job.wait()
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_batch_in_one_call(logic, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs = [f"{subject}/ct.nrrd" for subject in ("a", "b", "c")]
    for seed, path in enumerate(inputs):
        (tmp_path / path).parent.mkdir()
        sitk.WriteImage(phantom_image(seed=seed), path)
    (tmp_path / inputs[1]).write_bytes(b"NRRD")
    first, bad, last = logic.synthesize_files(inputs, "results", model=model).wait()
    assert bad["output"] is None and str(tmp_path / inputs[1]) in bad["error"]
    assert first["output"] != last["output"] and len(list(tmp_path.glob("results/*.nrrd"))) == 2
    again = logic.synthesize_files(inputs, "results", model=model).wait()
    assert [case["skipped"] for case in again] == [True, False, True]
