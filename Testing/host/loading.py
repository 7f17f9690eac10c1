"""Volumes into the scene, in the shapes in which Slicer's loaders leave them."""

import numpy as np
import pydicom
import slicer
import vtk

from mrsynth.testing.phantom import head_phantom

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def add_phantom(contrast="ct", shape=(24, 128, 112), spacing=(6.0, 1.8, 1.8), seed=0, tilt_degrees=0):
    """The phantom, centred on the origin. A gantry tilt gives it a sheared matrix."""
    matrix = np.diag([*spacing[::-1], 1.0])
    matrix[2, 1] = -np.sin(np.radians(tilt_degrees)) * spacing[1]
    matrix[1, 1] *= np.cos(np.radians(tilt_degrees))
    matrix[:3, 3] = -matrix[:3, :3] @ (np.array(shape[::-1]) - 1) / 2
    return slicer.util.addVolumeFromArray(
        head_phantom(contrast, shape, spacing, seed), LPS_TO_RAS @ matrix, contrast.upper()
    )


def show_loaded(node):
    """How Slicer's loaders end: Modules/Loadable/Volumes/qSlicerVolumesReader.cxx."""
    slicer.app.applicationLogic().GetSelectionNode().SetActiveVolumeID(node.GetID())
    slicer.app.applicationLogic().PropagateVolumeSelection()
    return node


def load_file(host, path):
    return show_loaded(host.scene.logics["Volumes"].AddArchetypeVolume(str(path), path.name.partition(".")[0]))


def load_dicom(host, folder):
    """One single-frame series, as Modules/Scripted/DICOMPlugins/DICOMScalarVolumePlugin.py loads it: a regular
    unsheared volume, under an acquisition transform if its slices are tilted or uneven."""
    slices = [pydicom.dcmread(path) for path in sorted(folder.iterdir())]
    along, down = np.reshape(np.array(slices[0].ImageOrientationPatient, float), (2, 3))
    normal = np.cross(along, down)
    slices.sort(key=lambda one: np.array(one.ImagePositionPatient, float) @ normal)
    positions = np.array([one.ImagePositionPatient for one in slices], float)
    step = (positions[-1] - positions[0]) @ normal / (len(slices) - 1)
    matrix, (row_mm, column_mm) = np.eye(4), map(float, slices[0].PixelSpacing)
    matrix[:3] = np.column_stack([along * column_mm, down * row_mm, normal * step, positions[0]])
    voxels = np.stack([pydicom.pixels.apply_rescale(one.pixel_array, one) for one in slices]).astype(np.int16)
    name = f"{slices[0].get('SeriesNumber')}: {slices[0].get('SeriesDescription') or slices[0].Modality}"
    node = slicer.util.addVolumeFromArray(voxels, LPS_TO_RAS @ matrix, name)
    node.SetAttribute("DICOM.instanceUIDs", " ".join(one.SOPInstanceUID for one in slices))
    host.dicom_files.update({one.SOPInstanceUID: one.filename for one in slices})
    file_under(node, slices[0].get("PatientID", ""), slices[0].Modality, slices[0])
    show_loaded(node)
    shifts = (positions - positions[0] - np.outer(np.arange(len(slices)), normal * step)) * (-1, -1, 1)
    if np.abs(shifts).max() > 1e-3:
        add_acquisition_transform(node, shifts)
    return node


def file_under(node, patient_id, modality, header=None):
    """Modules/Scripted/DICOMLib/DICOMPlugin.py: addSeriesInSubjectHierarchy, with a new study."""
    hierarchy, header = slicer.mrmlScene.GetSubjectHierarchyNode(), header or {}

    def describe(item, **defaults):
        for keyword, default in defaults.items():
            hierarchy.SetItemAttribute(item, f"DICOM.{keyword}", str(header.get(keyword) or default))

    if not (patient := hierarchy.GetItemByUID("DICOM", patient_id)):
        patient = hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "Patient")
        hierarchy.SetItemUID(patient, "DICOM", patient_id)
        describe(patient, PatientID=patient_id, PatientName="No name", PatientSex="", PatientBirthDate="")
    study = hierarchy.CreateStudyItem(patient, "Study")
    describe(study, StudyDescription="No study description", StudyID="", StudyDate="", StudyTime="")
    item = hierarchy.CreateItem(study, node)
    hierarchy.SetItemUID(item, "DICOM", pydicom.uid.generate_uid())
    hierarchy.SetItemAttribute(item, "DICOM.Modality", modality)
    hierarchy.SetItemAttribute(item, "DICOM.SeriesNumber", "2")


def add_acquisition_transform(node, shifts):
    """A grid transform with one vector at each slice corner, which moves slice k by `shifts[k]`, in RAS mm."""
    columns, rows, slices = node.GetImageData().GetDimensions()
    grid, directions = vtk.vtkImageData(), vtk.vtkMatrix4x4()
    grid.SetOrigin(node.GetOrigin())
    grid.SetDimensions(2, 2, slices)
    grid.SetSpacing(np.array(node.GetSpacing()) * (columns, rows, 1))
    grid.AllocateScalars(vtk.VTK_DOUBLE, 3)
    node.GetIJKToRASDirectionMatrix(directions)
    transform = slicer.vtkOrientedGridTransform()
    transform.SetGridDirectionMatrix(directions)
    transform.SetDisplacementGridData(grid)
    parent = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLGridTransformNode", f"{node.GetName()} acquisition transform")
    parent.SetAndObserveTransformToParent(transform)
    slicer.util.arrayFromGridTransform(parent)[:] = np.reshape(shifts, (slices, 1, 1, 3))
    node.SetAndObserveTransformNodeID(parent.GetID())
    return parent
