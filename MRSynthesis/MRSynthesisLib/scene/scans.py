"""The user's own scans: which of them are on show, and putting one there."""

import slicer

from MRSynthesisLib.scene import tags


def is_scan(node: slicer.vtkMRMLNode | None) -> bool:
    """Whether this is a grey volume that the module has not made."""
    if node is None or node.GetClassName() != "vtkMRMLScalarVolumeNode" or node.GetHideFromEditors():
        return False
    return not tags.is_own_volume(node) and not tags.is_derived(node)


def volumes_on_show() -> list[slicer.vtkMRMLVolumeNode]:
    """What the slice views of the present layout show, from the first view on. A result stands for its source."""
    manager, scene, volumes = slicer.app.layoutManager(), slicer.mrmlScene, []
    for view in manager.layoutLogic().GetViewNodes() if manager else ():
        layers = view.IsA("vtkMRMLSliceNode") and scene.GetSingletonNode(
            view.GetSingletonTag(), "vtkMRMLSliceCompositeNode"
        )
        if layers and (volume := scene.GetNodeByID(layers.GetBackgroundVolumeID() or "")):
            volumes.append(volume.GetNodeReference(tags.SOURCE) or volume)
    return volumes


def show_in_users_views(scan: slicer.vtkMRMLVolumeNode) -> None:
    """As Slicer shows a scan that it has loaded."""
    logic = slicer.app.applicationLogic()
    logic.GetSelectionNode().SetActiveVolumeID(scan.GetID())
    logic.PropagateBackgroundVolumeSelection(0)
    logic.FitSliceToBackground(True, False)  # without turning them, which fails under an acquisition transform
