"""Windows, colours and legends."""

import numpy as np
import slicer
import vtk

from MRSynthesisLib.scene import tags
from MRSynthesisLib.scene.nodes import bright_level

BRAIN_WINDOW_HU = (0, 80)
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


def show_as_image(node: slicer.vtkMRMLScalarVolumeNode, contrast: str) -> None:
    set_window(node, *(BRAIN_WINDOW_HU if contrast == "ct" else (0, bright_level(node, 0.995))))


def show_as_map(node: slicer.vtkMRMLScalarVolumeNode, title: str, top: float, signed: bool = False) -> None:
    """Colour from zero, or from `-top`, to `top`, with a legend."""
    set_window(node, -top if signed else 0, top)
    node.GetDisplayNode().SetAndObserveColorNodeID(_colour_node("signed" if signed else "heat").GetID())
    legend = slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(node)
    legend.SetTitleText(title)
    legend.SetLabelFormat("%.0f")
    for text in (legend.GetTitleTextProperty(), legend.GetLabelTextProperty()):
        text.SetFontFamilyToArial()
        text.SetFontSize(LEGEND_FONT_SIZE)
    legend.SetSize(0.1, 0.4)
    legend.SetPosition(0.98, 0.88)  # the corners of a head's slice are empty
    legend.SetVisibility(True)


def share_window(synthetic: slicer.vtkMRMLScalarVolumeNode, acquired: slicer.vtkMRMLScalarVolumeNode) -> None:
    """From now on, a change of either's window changes the other's."""
    for node in (synthetic, acquired):
        node.GetDisplayNode().AddObserver(vtk.vtkCommand.ModifiedEvent, _pass_window_on)


def _pass_window_on(changed: slicer.vtkMRMLScalarVolumeDisplayNode, _event: str) -> None:
    if node := changed.GetDisplayableNode():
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
