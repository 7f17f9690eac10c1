"""What a user does in the MRSynthesis panel, and sees in its views."""

import numpy as np
import slicer
from PySide6 import QtCore
from vtk.util.numpy_support import vtk_to_numpy

from Testing.host.strict_qt import native

VIEWS = tuple(f"MRSynthesis{number}" for number in range(1, 5))


def pick(box, value):
    """Choose an entry of a combo box."""
    assert box.enabled and box.findData(value) >= 0, value
    box.currentIndex = box.findData(value)
    native(box).activated.emit(box.currentIndex)


def settle(host):
    """Wait for the work that has begun, and for the panel to catch up."""
    from MRSynthesisLib.jobs import shared_runner

    for _ in range(2):
        host.wait_until(lambda: not shared_runner().busy)
    lay_out()


def lay_out():
    """Nested layouts settle one level a turn of the event loop."""
    for _ in range(10):
        QtCore.QCoreApplication.processEvents()


def is_in_sight(widget):
    """Whether all of a control is on the screen, with the height that its text needs."""
    widget = native(widget)
    is_whole = widget.visibleRegion().boundingRect() == widget.rect()
    return widget.isVisible() and is_whole and widget.height() >= widget.heightForWidth(widget.width())


def slice_node(view):
    return slicer.mrmlScene.GetSingletonNode(view, "vtkMRMLSliceNode")


def drawn(view):
    """The grey values that a view shows, as rows from the top."""
    blend = slicer.app.layoutManager().sliceWidget(view).sliceLogic().GetBlend()
    blend.Update()
    pixels = vtk_to_numpy(blend.GetOutput().GetPointData().GetScalars())[:, 0]
    return np.reshape(pixels, slice_node(view).GetDimensions()[1::-1])[::-1].astype(float)


def layers(view):
    return slicer.mrmlScene.GetSingletonNode(view, "vtkMRMLSliceCompositeNode")


def shown(count=4):
    """The volume of each of the module's first views."""
    ids = [layers(view) and layers(view).GetBackgroundVolumeID() for view in VIEWS[:count]]
    return [slicer.mrmlScene.GetNodeByID(name or "") for name in ids]


def overlaid(view):
    """The volume that can be seen over a view's own."""
    seen = layers(view).GetForegroundOpacity() and layers(view).GetForegroundVolumeID()
    return slicer.mrmlScene.GetNodeByID(seen or "")


def title(view):
    return slice_node(view).GetLayoutLabel()


def table_in_view():
    view = slicer.mrmlScene.GetSingletonNode("MRSynthesisTable", "vtkMRMLTableViewNode")
    return view and view.GetTableNode()


def click(button, activity):
    """Click, wait for the job, and return its result or raise its error."""
    assert button.widget.enabled and button.widget.visible, button.widget.toolTip
    button.click()
    assert activity.job, activity.message.text
    return activity.job.wait()


def synthesize(panel, source, model="tiny"):
    panel.synthesis.input.setCurrentNode(source)
    panel.synthesis.select_model(model)
    panel.refresh()
    return click(panel.synthesis.button, panel.synthesis.activity)


def compare(panel, acquired, alignment=None):
    section = panel.compare
    section.acquired.setCurrentNode(acquired)
    if alignment:
        pick(section.alignment, alignment)
    return click(section.button, section.activity)
