"""Windows, colours and legends."""

import numpy as np
import slicer

from mrsynth.core.contrasts import CT
from mrsynth.core.scales import CT_WINDOW_HU
from mrsynth.volumes.provenance import Provenance
from MRSynthesisLib.scene import tags
from MRSynthesisLib.scene.head import SAMPLES, Head
from MRSynthesisLib.scene.placement import Placement

BRAIN_WINDOW_HU = (0, CT_WINDOW_HU)
BONE_WINDOW_HU = (-300, 1200)  # a CT made from MR is read for bone and air: it cannot resolve the brain's few HU
MR_WHITE = 1.75  # times the brain's median: white matter on T1 is light grey, and fat is beyond white
MR_BRIGHT_SHARE = 0.01  # of the brain may be beyond white, so that fluid on T2 sets that window
# In pixels. Slicer scales a legend's text to fill its box, and draws the title above that.
LEGEND_DIGIT, LEGEND_HEIGHT, LEGEND_TITLE = 9, 96, 32
ROUND_STEPS = (1, 2, 3, 4, 5, 6, 8, 10)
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
    """A synthetic CT in Hounsfield units gets the bone window. Any other image gets one that suits its brain."""
    if made and made.unit == CT.unit:
        set_window(node, *BONE_WINDOW_HU)
        return
    brain, low = Head.of(node).interior(), min(0.0, float(np.nanmin(Placement.of(node).thinned(SAMPLES).voxels)))
    median, bright = np.quantile(brain, [0.5, 1 - MR_BRIGHT_SHARE])
    set_window(node, low, max(low + MR_WHITE * (median - low), bright, low + 1e-6))


def round_up(value: float) -> float:
    """To a number whose half is round too, for a legend's ticks."""
    power = 10 ** np.floor(np.log10(value))
    return float(power * next(step for step in ROUND_STEPS if step * power >= value))


def show_as_map(node: slicer.vtkMRMLScalarVolumeNode, title: str, unit: str, top: float, signed: bool = False) -> None:
    """Colour from zero, or if `signed` from `-top`, to `top`, with a legend that gives the `title` and `unit`."""
    set_window(node, -top if signed else 0, top)
    node.GetDisplayNode().SetAndObserveColorNodeID(_colour_node("signed" if signed else "heat").GetID())
    legend = slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(node)
    legend.SetTitleText(f"{title}\n({unit})")
    legend.SetLabelFormat("%.0f")
    for text in (legend.GetTitleTextProperty(), legend.GetLabelTextProperty()):
        text.SetFontFamilyToArial()
    legend.SetNumberOfLabels(3)
    legend.SetVisibility(True)


def fit_legend(node: slicer.vtkMRMLVolumeNode, view: slicer.vtkMRMLSliceNode) -> None:
    """Into the top right corner of the view, which a head leaves free. Slicer gives sizes as shares of the view."""
    if tags.is_map(node) and (legend := slicer.vtkSlicerColorLogic.GetColorLegendDisplayNode(node)):
        digits = max(3, *(len(f"{end:.0f}") for end in window_of(node)))
        width, height = np.minimum(np.divide((LEGEND_DIGIT * digits, LEGEND_HEIGHT), view.GetDimensions()[:2]), 0.4)
        legend.SetSize(width, height)
        legend.SetPosition(0.98, max(0, 1 - LEGEND_TITLE / (view.GetDimensions()[1] * (1 - height))))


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
