"""Where a volume was loaded from, and whose it is."""

from collections.abc import Iterator

import slicer


def files(node: slicer.vtkMRMLVolumeNode) -> Iterator[str]:
    """The files in the DICOM database, or else those of the storage node: saving a scene replaces the latter."""
    uids = (node.GetAttribute("DICOM.instanceUIDs") or "").split()
    database = getattr(slicer, "dicomDatabase", None)
    if uids and database and database.fileForInstance(uids[0]):
        yield from filter(None, map(database.fileForInstance, uids))
    elif (storage := node.GetStorageNode()) and storage.GetFileName():
        yield storage.GetFullNameFromFileName()
        yield from map(storage.GetFullNameFromNthFileName, range(storage.GetNumberOfFileNames()))


def are_different_patients(one: slicer.vtkMRMLNode, other: slicer.vtkMRMLNode) -> bool:
    """False also if it cannot be told, as for volumes from plain files."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    patients = [hierarchy.GetItemAncestorAtLevel(hierarchy.GetItemByDataNode(node), "Patient") for node in (one, other)]
    return all(patients) and patients[0] != patients[1]
