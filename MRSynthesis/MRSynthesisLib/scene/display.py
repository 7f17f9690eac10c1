"""Windows, colours and legends."""

import numpy as np
import slicer

from mrsynth.core.contrasts import CT
from mrsynth.core.windows import CT_WINDOW_HU
from mrsynth.volumes.provenance import Provenance
from MRSynthesisLib.scene import tags
from MRSynthesisLib.scene.nodes import bright_level

BRAIN_WINDOW_HU = (0, CT_WINDOW_HU)
BONE_WINDOW_HU = (-300, 1200)  # a CT made from MR is read for bone and air: it cannot resolve the brain's few HU
LEGEND_FONT_SIZE = 10
COLOURS_ATTRIBUTE = "MRSynthesis.Colours"
# Evenly spaced RGB stops. Zero is black, like the background of the views beside it.
COLOURS = {
    "signed": ((0.6, 0.9, 1), (0.1, 0.35, 0.9), (0, 0, 0), (0.85, 0.25, 0.05), (1, 0.9, 0.4)),
    "heat": ((0, 0, 0), (0.85, 0.25, 0.05), (1, 0.9, 0.4)),
}


def set_window(node: slicer.vtkMRMLScalarVolumeNode, low: float, high: float) -> None:
    node.CreateDefaultDisplayNodes()
    display = node.GetDisplayNode()
    with slicer.util.NodeModify(display):
        display.SetAutoWindowLevel(False)
        display.SetWindowLevelMinMax(low, high)


def window_of(node: slicer.vtkMRMLScalarVolumeNode) -> tuple[float, float]:
    return node.GetDisplayNode().GetWindowLevelMin(), node.GetDisplayNode().GetWindowLevelMax()


def show_as_image(node: slicer.vtkMRMLScalarVolumeNode, made: Provenance | None) -> None:
    """A synthetic CT in Hounsfield units gets the bone window. Any other image is shown from 0 to its brightest."""
    set_window(node, *(BONE_WINDOW_HU if made and made.unit == CT.unit else (0, bright_level(node, 0.995))))


def show_as_map(node: slicer.vtkMRMLScalarVolumeNode, title: str, unit: str, top: float, signed: bool = False) -> None:
    """Colour from zero, or if `signed` from `-top`, to `top`, with a legend that gives the `title` and `unit`."""
    set_window(node, -top if signed else 0, top)
    node.GetDisplayNode().SetAndObserveColorNodeID(_colour_node("signed" if signed else "heat").GetID())
    legend = slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(node)
    legend.SetTitleText(f"{title}\n({unit})")
    legend.SetLabelFormat("%.0f")
    for text in (legend.GetTitleTextProperty(), legend.GetLabelTextProperty()):
        text.SetFontFamilyToArial()
        text.SetFontSize(LEGEND_FONT_SIZE)
    legend.SetSize(0.1, 0.4)
    legend.SetPosition(0.98, 0.78)  # near an empty corner of the slice, with room for two lines of title
    legend.SetVisibility(True)


def share_window(changed: slicer.vtkMRMLScalarVolumeDisplayNode, _event: str) -> None:
    """An observer that gives a result and the scan matched to it one window, whichever of the two has changed."""
    if not slicer.mrmlScene.IsBatchProcessing() and (node := changed.GetDisplayableNode()):
        owner = node.GetNodeReference(tags.OWNER)
        is_acquired = owner and owner.GetNodeReference(tags.ACQUIRED) is node
        other = owner if is_acquired else node.GetNodeReference(tags.ACQUIRED)
        if other and other.GetDisplayNode() and not np.allclose(window_of(other), window_of(node)):
            set_window(other, *window_of(node))


def _colour_node(name: str) -> slicer.vtkMRMLProceduralColorNode:
    for node in slicer.util.getNodesByClass("vtkMRMLProceduralColorNode"):
        if node.GetAttribute(COLOURS_ATTRIBUTE) == name:
            return node
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLProceduralColorNode", f"MRSynthesis {name} colours")
    node.SetAttribute(COLOURS_ATTRIBUTE, name)
    node.SetType(node.User)
    for index, colour in enumerate(COLOURS[name]):
        # A volume's window maps its values to 0 to 255 before they are coloured.
        node.GetColorTransferFunction().AddRGBPoint(255 * index / (len(COLOURS[name]) - 1), *colour)
    return node
