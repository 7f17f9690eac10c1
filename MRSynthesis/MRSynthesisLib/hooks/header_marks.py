"""The synthetic mark in the files that Slicer itself writes and reads, where ITK would have put it.

ITK is not used, since SimpleITK stays out of Slicer's process.
"""

import shutil
from pathlib import Path

import slicer
import vtk

from mrsynth.volumes.formats import is_volume_file
from mrsynth.volumes.notes import Notes, copy_nifti, read_notes
from mrsynth.volumes.provenance import Provenance, mark_synthetic, provenance_of
from MRSynthesisLib.scene import tags


def copy_with_mark(plain: Path, marked: Path, provenance: Provenance) -> None:
    """Copy a .nrrd, .mha or .nii file. A name that ends in .gz gets it compressed."""
    mark_synthetic(notes := Notes(), provenance)
    if plain.suffix == ".nii":
        copy_nifti(plain, marked, notes)
        return
    if plain.suffix == ".nrrd":  # pairs may follow the first line, and have their backslashes escaped
        pairs = "".join(f"{key}:={value}\n".replace("\\", "\\\\") for key, value in notes.items())
    else:
        pairs = "".join(f"{key} = {value}\n" for key, value in notes.items())
    with plain.open("rb") as source, marked.open("wb") as copy:
        copy.write(source.readline() + pairs.encode())
        shutil.copyfileobj(source, copy)


def mark_what_is_loaded() -> None:
    """Slicer reads no mark from a file, so a synthetic volume that it has loaded would pass for an acquired scan."""
    slicer.mrmlScene.AddObserver(slicer.mrmlScene.NodeAddedEvent, _await_file)


@vtk.calldata_type(vtk.VTK_OBJECT)
def _await_file(scene: slicer.vtkMRMLScene, _event: str, node: slicer.vtkMRMLNode) -> None:
    """The loader adds a volume with its voxels, and then refers it to its storage node. A scene has its marks."""

    def on_reference(volume: slicer.vtkMRMLScalarVolumeNode, _event: str) -> None:
        if storage := volume.GetStorageNode():
            volume.RemoveObserver(observer)
            path = Path(storage.GetFullNameFromFileName() if storage.GetFileName() else "")
            if is_volume_file(path) and (made := provenance_of(read_notes(path))):
                tags.mark(volume, made)

    if node.GetClassName() == "vtkMRMLScalarVolumeNode" and node.GetImageData() and not scene.IsImporting():
        observer = node.AddObserver(node.ReferenceAddedEvent, on_reference)
