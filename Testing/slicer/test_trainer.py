"""MRSynthesisTrainer, on the host."""

import runpy
import shutil
import sys
from collections import defaultdict
from itertools import pairwise

import numpy as np
import pydicom
import pytest
import slicer

from mrsynth.core.errors import MRSynthError
from mrsynth.testing.phantom import head_phantom
from mrsynth.training.run.journal import read_rows
from MRSynthesisLib.steps import Cancelled
from Testing.host import loading
from Testing.host.extension import ROOT
from Testing.support.dataset_files import find_cases
from Testing.support.dicom_series import write_series
from Testing.support.models import identity_model
from Testing.support.training_data import SMALL, write_dataset

SHAPE, SPACING = (10, 72, 60), (10.0, 3.2, 3.2)


class Database:
    """commontk/CTK Libs/DICOM/Core/ctkDICOMDatabase.h. PythonQt gives a QStringList as a tuple."""

    isOpen = True  # Q_PROPERTY

    def __init__(self, folder):
        self._children, self._patients = defaultdict(dict), {}
        for path in sorted(folder.rglob("IM*")):
            header = pydicom.dcmread(path, stop_before_pixels=True)
            patient = self._patients.setdefault(
                (header.PatientID, str(header.PatientName)), str(len(self._patients) + 1)
            )
            chain = (patient, header.StudyInstanceUID, header.SeriesInstanceUID, str(path))
            for parent, child in pairwise(chain):
                self._children[parent][child] = None

    def patients(self):  # Q_INVOKABLE, like those below
        return tuple(self._patients.values())

    def fieldForPatient(self, field, patient, /):
        return list(self._patients)[int(patient) - 1][("PatientID", "PatientsName").index(field)]

    def studiesForPatient(self, parent, /):
        return tuple(self._children[parent])

    seriesForStudy = filesForSeries = studiesForPatient


def add_series(folder, patient, contrast, date, description, **attributes):
    header = {"PatientID": patient, "StudyDate": date, "SeriesDescription": description}
    header |= {"Modality": "CT" if contrast == "ct" else "MR", "StudyInstanceUID": pydicom.uid.generate_uid()}
    place = folder / f"{len(list(folder.glob('*')))}"
    write_series(
        place, head_phantom(contrast, SHAPE, SPACING), np.arange(10) * 10.0, 0, SPACING[1:], **header | attributes
    )
    return place


@pytest.fixture
def trainer(host):
    assert host.load_module("MRSynthesisTrainer").parent.hidden
    return sys.modules["MRSynthesisTrainer"].MRSynthesisTrainerLogic()


def test_the_example_script_without_a_main_window(host, trainer, tmp_path, monkeypatch, user_models, capsys):
    images = tmp_path / "images"
    add_series(images, "A", "ct", "20200101", "Head")
    add_series(images, "A", "t2", "20200105", "t2_tse")
    add_series(images, "A", "t2", "20200101", "T2 FLAIR")
    add_series(images, "A", "t2", "20200101", "t2 of a namesake", PatientName="Other^Person")
    add_series(images, "ANON", "ct", "20200101", "Head", PatientName="")
    add_series(images, "ANON", "t2", "20200101", "t2_tse", PatientName="")
    gone = add_series(images, "B", "ct", "20200101", "Head")
    monkeypatch.setattr(slicer, "dicomDatabase", Database(images))
    for path in gone.iterdir():
        path.unlink()
    monkeypatch.setattr(host.application, "layout_manager", None)
    run, start = tmp_path / "my clinic é", identity_model(tmp_path / "start.safetensors", size=64, pixel_mm=3.5)
    options = [f"--from={start}", "--iterations=2", "--set=registration=none", "--device=cpu"]
    monkeypatch.setattr(sys, "argv", ["train_in_slicer.py", str(run), *options])
    runpy.run_path(ROOT / "docs/examples/train_in_slicer.py")
    assert host.application.exit_code == 0, capsys.readouterr().err
    assert [path.stem for path in user_models.iterdir()] == ["my clinic é"]
    pairs = [case for case in find_cases([run / "database.csv"], "ct", "t2") if case.has("ct", "t2")]
    assert [(case.subject, case.scans["t2"].name) for case in pairs] == [("A", "t2_tse")]
    assert slicer.util.getNode("Training pairs").GetNumberOfRows() == 7


def test_a_dataset_from_the_scene(host, trainer, tmp_path):
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    for contrasts in (("ct", "t2"), ("ct",), ("t2",)):
        study = hierarchy.CreateStudyItem(hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "Subject"), "Study")
        for contrast in contrasts:
            hierarchy.CreateItem(study, node := loading.add_phantom(contrast, SHAPE, SPACING))
    node.SetName("SYNTHETIC T2")
    loading.add_phantom("ct", SHAPE, SPACING)
    for contrast, date, description in (("ct", "20200101", "Head"), ("t2", "20200111", "Ax T2")):
        loading.load_dicom(host, add_series(tmp_path / "images", "D", contrast, date, description))
    moved = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(moved, np.eye(4) + np.eye(4, k=3) * 40)
    slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")[0].SetAndObserveTransformNodeID(moved.GetID())
    manifest = trainer.dataset_from_scene(tmp_path / "dataset", "ct", "t2").wait()
    cases = find_cases([manifest], "ct", "t2")
    assert [sorted(case.scans) for case in cases] == [["ct", "t2"], ["ct"], ["ct", "t2"]]
    ct, t2 = (cases[0].scans[contrast].read() for contrast in ("ct", "t2"))
    assert np.subtract(ct.GetOrigin(), t2.GetOrigin()) == pytest.approx([-40, 0, 0])
    assert all(text in manifest.read_text("utf-8") for text in ("not under a subject", "synthetic", "10 days apart"))
    with pytest.raises(MRSynthError, match="already holds"):
        trainer.dataset_from_scene(tmp_path / "dataset", "ct", "t2").wait()
    assert trainer.dataset_from_scene(tmp_path / "dataset", "ct", "t2", overwrite=True).wait() == manifest
    loading.load_file(host, cases[0].scans["ct"].path)
    with pytest.raises(MRSynthError, match="is also an input"):
        trainer.dataset_from_scene(tmp_path / "dataset", "ct", "t2", overwrite=True).wait()


def test_a_run_leaves_a_folder_of_scans_alone(trainer, tmp_path):
    (tmp_path / "t2.nii.gz").write_bytes(b"a scan")
    with pytest.raises(MRSynthError, match="Choose another output"):
        trainer.train(tmp_path / "data", tmp_path).wait()
    assert [path.name for path in tmp_path.iterdir()] == ["t2.nii.gz"]


def test_folds_with_two_sources_against_another_tools_images(trainer, tmp_path, user_models):
    data, other = write_dataset(tmp_path / "data", "abc"), tmp_path / "other"
    other.mkdir()
    for subject in "abc":
        shutil.copy(data / subject / "t2.nii.gz", other / f"{subject}.nii.gz")
    settings = {"source": "ct+t1", "target": "t2", "recipe": "unet", "changes": SMALL["unet"], "device": "cpu"}
    run = trainer.train(data, tmp_path / "run", folds=3, iterations=2, **settings)
    assert run.wait() == tmp_path / "run" and not list(user_models.iterdir())
    assert run.losses.table.GetName() == "Losses of run/fold-3" and run.losses.table.GetNumberOfRows()
    options = {"alignment": "aligned", "lesions": False, "latex": tmp_path / "table.tex"}
    summary = trainer.compare(data, run.wait(), results={"oracle": other}, **options).wait().tables[0]
    cells = {summary.GetCellText(*at) for at in np.ndindex(summary.GetNumberOfRows(), summary.GetNumberOfColumns())}
    assert {"run", "oracle"} <= cells and "oracle" in (tmp_path / "table.tex").read_text("utf-8")


def test_runs_go_one_after_another_and_can_be_cancelled(host, trainer, panel, logic, tmp_path):
    data = write_dataset(tmp_path / "data", "ab")
    settings = {"recipe": "mrgan-paired", "changes": SMALL["mrgan"], "device": "cpu"}
    endless = trainer.train(data, tmp_path / "endless", iterations=20_000, **settings)
    dropped = trainer.train(data, tmp_path / "dropped", **settings)
    refused = trainer.train(data, tmp_path / "refused", recipe="nonesuch")
    short = trainer.train(data, tmp_path / "short", iterations=3, **settings)
    dropped.cancel()
    host.wait_until(lambda: endless.done or (endless.losses.table and endless.losses.table.GetNumberOfRows() > 1))
    assert "left" in endless.step and not (tmp_path / "short").exists()
    assert endless.losses.chart.GetNumberOfPlotSeriesNodes() == 6
    endless.cancel()
    for run in (endless, dropped):
        with pytest.raises(Cancelled):
            run.wait()
    assert (tmp_path / "endless/checkpoint.safetensors").exists() and not (tmp_path / "dropped").exists()
    with pytest.raises(MRSynthError, match=r"^There is no recipe 'nonesuch'"):
        refused.wait()
    assert short.wait().name == "short"
    table, rows = short.losses.table, read_rows(tmp_path / "short/losses.csv")
    assert table.GetTable().GetValueByName(2, "paired_voxel").ToDouble() == rows[2]["paired_voxel"]
    box = panel.synthesis.model
    host.wait_until(lambda: "short" in map(box.itemData, range(box.count)))
    assert logic.synthesize(loading.add_phantom(), "short").wait().GetName().startswith("SYNTHETIC")
