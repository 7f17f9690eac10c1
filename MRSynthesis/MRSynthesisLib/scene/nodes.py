"""Puts results into the scene."""

import numpy as np
import slicer
import vtk

from MRSynthesisLib.scene import tags
from MRSynthesisLib.scene.placement import matrix_of
from MRSynthesisLib.scene.transfer import Received
from MRSynthesisLib.steps import Steps


def add_volume(
    received: Received,
    name: str,
    beside: slicer.vtkMRMLVolumeNode,
    *,
    same_grid: bool = False,
    node: slicer.vtkMRMLScalarVolumeNode | None = None,
) -> slicer.vtkMRMLScalarVolumeNode:
    """Add a volume, or refill `node`. With `same_grid` it takes the matrix and parent transform of `beside`;
    otherwise it lies in world coordinates."""
    node = node or slicer.vtkMRMLScalarVolumeNode()
    with slicer.util.NodeModify(node):
        if received.provenance:
            tags.mark(node, received.provenance)
        node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(matrix_of(beside) if same_grid else received.ijk_to_ras))
    add_beside(node, name, beside)
    node.SetAndObserveTransformNodeID(beside.GetTransformNodeID() if same_grid else None)
    # The voxels come last: with an automatic window, their histogram would hold up the application.
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetAutoWindowLevel(False)
    node.SetAndObserveImageData(received.image)
    if received.provenance:
        tags.describe_series(node, received.provenance)
    return node


def add_resampled(received: Received, name: str, original: slicer.vtkMRMLVolumeNode) -> slicer.vtkMRMLScalarVolumeNode:
    """Add a moved copy of a volume, in its study. It keeps the modality, or Slicer's export would call it a CT."""
    node, hierarchy = add_volume(received, name, original), slicer.mrmlScene.GetSubjectHierarchyNode()
    if modality := hierarchy.GetItemAttribute(hierarchy.GetItemByDataNode(original), "DICOM.Modality"):
        hierarchy.SetItemAttribute(hierarchy.GetItemByDataNode(node), "DICOM.Modality", modality)
    return node


def add_beside(node: slicer.vtkMRMLNode, name: str, sibling: slicer.vtkMRMLNode) -> slicer.vtkMRMLNode:
    """Add a node to the scene, in the study or folder of `sibling`."""
    scene = slicer.mrmlScene
    rename(node, name)
    if not node.GetScene():
        scene.AddNode(node)
    hierarchy = scene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(sibling)
    hierarchy.CreateItem(hierarchy.GetItemParent(item) if item else hierarchy.GetSceneItemID(), node)
    return node


def rename(node: slicer.vtkMRMLNode, name: str) -> None:
    """A name that another node has gets a number, and that of a synthetic volume begins by saying so."""
    scene = slicer.mrmlScene
    if node.GetAttribute(tags.PROVENANCE) and not name.startswith(tags.PREFIX):
        name = f"{tags.PREFIX} {name}"
    if node.GetName() != name:
        node.SetName(scene.GenerateUniqueName(name) if scene.GetFirstNodeByName(name) else name)


def remove_attached(node: slicer.vtkMRMLNode, roles: tuple[str, ...]) -> None:
    """Remove what was derived from an earlier state of `node`."""
    for role in roles:
        attached = node.GetNodeReference(role)
        node.RemoveNodeReferenceIDs(role)
        # A copy of a result keeps its references, but does not own what they point to.
        if attached and attached.GetNodeReference(tags.OWNER) is node:
            remove_attached(attached, tags.ALL_ROLES)
            remove(attached)


def remove(node: slicer.vtkMRMLNode) -> None:
    """With its display nodes, of which Slicer would leave a legend. One that is gone already is passed over."""
    displays = [node.GetNthNodeReference("display", at) for at in range(node.GetNumberOfNodeReferences("display"))]
    # The volume goes first: a view that lost only its display node would make another, from a histogram.
    for removed in (node, *displays):
        if removed and slicer.mrmlScene.IsNodePresent(removed):
            slicer.mrmlScene.RemoveNode(removed)


def images_of(node: slicer.vtkMRMLNode | None) -> list[vtk.vtkImageData]:
    """The voxels of a result and of all that is attached to it. Hold them while those are replaced, then `release`."""
    if node is None or not node.IsA("vtkMRMLVolumeNode"):
        return []
    attached = [other for other in map(node.GetNodeReference, tags.ALL_ROLES) if other]
    owned = [other for other in attached if other.GetNodeReference(tags.OWNER) is node]
    return [node.GetImageData(), *(image for other in owned for image in images_of(other))]


def release(images: list[vtk.vtkImageData]) -> Steps[None]:
    """One a turn of the event loop: giving a gigabyte back to the system takes a tenth of a second."""
    while images:
        yield None
        images.pop()


def attach(node: slicer.vtkMRMLNode, role: str, attached: slicer.vtkMRMLNode) -> None:
    node.SetNodeReferenceID(role, attached.GetID())
    attached.SetNodeReferenceID(tags.OWNER, node.GetID())
    attached.SetAttribute(tags.DERIVED, "1")


def bright_level(node: slicer.vtkMRMLVolumeNode, quantile: float) -> float:
    """A quantile of the magnitudes that are not zero, from a sample."""
    voxels = slicer.util.arrayFromVolume(node)
    sample = np.abs(voxels[tuple(slice(length // 96, None, -(-length // 48)) for length in voxels.shape)])
    return float(np.quantile(sample[sample > 0], quantile)) if (sample > 0).any() else 1.0
