"""Keeps the module's views true, whoever changes the scene, and whether or not the panel has been opened.

A scene stores titles and layers, but neither observers nor the flags that are set here.
"""

import functools

import qt
import slicer
import vtk

from MRSynthesisLib.scene import anatomy, display, layouts, nodes, tags, titles, views

FIRST = 1.0  # an observer's priority: before Slicer's widgets and its logic for linked views
LAST = -1.0

_active_id: str | None = None  # the volume that Slicer last showed in all views
_loaded_in_browser = False
_backgrounds: dict[str, str | None] = {}  # the ID of each view's volume, by the view's name


@functools.cache
def start() -> None:
    scene = slicer.mrmlScene
    layouts.register()  # a scene that was saved in one of them may be opened before the panel is
    layouts.remember()
    for node in scene.GetNodes():
        _observe(scene, "", node)
    scene.AddObserver(scene.NodeAddedEvent, _observe)
    scene.AddObserver(scene.NodeAboutToBeRemovedEvent, _take_out_of_views, FIRST)
    scene.AddObserver(scene.NodeAboutToBeRemovedEvent, _remove_expected_error, FIRST)
    scene.AddObserver(scene.EndBatchProcessEvent, _on_layout_changed, LAST)
    scene.AddObserver(scene.StartCloseEvent, _on_scene_closing, FIRST)
    if manager := slicer.app.layoutManager():
        manager.connect("layoutChanged(int)", _on_layout_changed)
        slicer.app.connect("aboutToQuit()", layouts.restore_for_next_start)
    _on_layout_changed()


@vtk.calldata_type(vtk.VTK_OBJECT)
def _observe(_scene: vtk.vtkObject, _event: str, node: slicer.vtkMRMLNode) -> None:
    modified = vtk.vtkCommand.ModifiedEvent
    if node.IsA("vtkMRMLVolumeNode"):  # any may be shown, and then renamed
        node.AddObserver(modified, _retitle)
    elif node.IsA("vtkMRMLScalarVolumeDisplayNode"):
        node.AddObserver(modified, display.share_window)
    elif node.IsA("vtkMRMLSliceCompositeNode"):
        node.AddObserver(modified, _place_anatomy, FIRST)
        if node.GetSingletonTag() in layouts.VIEWS:
            node.AddObserver(modified, _on_layers_changed, FIRST)
            node.SetDoPropagateVolumeSelection(False)
    elif node.IsA("vtkMRMLSliceNode") and node.GetSingletonTag() in layouts.VIEWS:
        node.AddObserver(modified, _on_slice_moved, FIRST)
    elif node.IsA("vtkMRMLSelectionNode"):
        node.AddObserver(modified, _on_selection_changed)


def _retitle(*_event: object) -> None:
    if not slicer.mrmlScene.IsBatchProcessing():
        titles.update()


def _on_layout_changed(*_event: object) -> None:
    global _loaded_in_browser
    if _loaded_in_browser and layouts.current() != layouts.BROWSER:  # it returns to the layout that it found
        _loaded_in_browser = False
        qt.QTimer.singleShot(0, layouts.restore)
    layouts.remember()
    for index in range(len(layouts.VIEWS)):
        views.keep_scrolling(index)
    titles.update()
    titles.make_legible()


def _on_scene_closing(*_event: object) -> None:
    """Slicer keeps the layout that it has at this moment for the empty scene."""
    layouts.restore()


def _on_layers_changed(composite: slicer.vtkMRMLSliceCompositeNode, _event: str) -> None:
    """Linked views would also copy each other's volumes and opacity. Ours share only their slice and zoom."""
    composite.SetInteractionFlagsModifier(0)
    composite.SetDoPropagateVolumeSelection(False)  # or a loaded scan would fill them all
    if not slicer.mrmlScene.IsBatchProcessing():
        views.keep_scrolling(layouts.VIEWS.index(composite.GetSingletonTag()))
        titles.update()


def _place_anatomy(composite: slicer.vtkMRMLSliceCompositeNode, _event: str) -> None:
    """Only when a view gets another volume, so that the user can add a segmentation to any view by hand."""
    name, volume_id = composite.GetSingletonTag(), composite.GetBackgroundVolumeID()
    before, _backgrounds[name] = _backgrounds.get(name), volume_id
    if volume_id != before and not slicer.mrmlScene.IsImporting():
        anatomy.place_in_view(composite)


def _on_selection_changed(selection: slicer.vtkMRMLSelectionNode, _event: str) -> None:
    """A volume has been loaded, or another module has made one. The user expects to see it, in their own layout."""
    global _active_id, _loaded_in_browser
    before, _active_id = _active_id, selection.GetActiveVolumeID()
    volume = slicer.mrmlScene.GetNodeByID(_active_id or "")
    if _active_id != before and volume and not slicer.mrmlScene.IsImporting():
        _loaded_in_browser = layouts.current() == layouts.BROWSER
        layouts.restore()


def _on_slice_moved(view: slicer.vtkMRMLSliceNode, _event: str) -> None:
    """Let linked views follow during a drag. Slicer's own "hot link" would spread to all of the user's views."""
    composite = views.layers(index := layouts.VIEWS.index(view.GetSingletonTag()))
    if not slicer.mrmlScene.IsBatchProcessing():
        views.keep_scrolling(index)
    if view.GetInteractionFlags() and composite and composite.GetLinkedControl():
        view.InteractingOn()  # the slice logic turns it off when the drag ends


@vtk.calldata_type(vtk.VTK_OBJECT)
def _take_out_of_views(scene: slicer.vtkMRMLScene, _event: str, node: slicer.vtkMRMLNode) -> None:
    """Otherwise the selector in the view's bar moves on to a neighbouring node, and the view shows that."""
    if scene.IsClosing():
        return
    if node.IsA("vtkMRMLVolumeNode"):
        may_be_synthetic = any(map(tags.is_own_volume, slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")))
        for composite in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
            if may_be_synthetic or tags.is_derived(node) or composite.GetSingletonTag() in layouts.VIEWS:
                _take_out(composite, node.GetID())
    elif node.IsA("vtkMRMLTableNode"):
        view = scene.GetSingletonNode(layouts.TABLE_VIEW, "vtkMRMLTableViewNode")
        if view and view.GetTableNodeID() == node.GetID():
            view.SetTableNodeID(None)
    elif node.IsA("vtkMRMLPlotChartNode"):
        view = scene.GetSingletonNode(layouts.PLOT_VIEW, "vtkMRMLPlotViewNode")
        if view and view.GetPlotChartNodeID() == node.GetID():
            view.SetPlotChartNodeID(None)


@vtk.calldata_type(vtk.VTK_OBJECT)
def _remove_expected_error(scene: slicer.vtkMRMLScene, _event: str, node: slicer.vtkMRMLNode) -> None:
    """With its result, but a moment later: the Data module may be going through a list that holds both."""
    error = node.GetNodeReference(tags.EXPECTED_ERROR)
    if error and error.GetNodeReference(tags.OWNER) is node and not scene.IsClosing():
        qt.QTimer.singleShot(0, lambda: nodes.remove(error))


def _take_out(composite: slicer.vtkMRMLSliceCompositeNode, volume_id: str) -> None:
    if composite.GetForegroundVolumeID() == volume_id:
        composite.SetForegroundVolumeID(None)
        views.announce(composite)
    if composite.GetBackgroundVolumeID() == volume_id:
        composite.SetBackgroundVolumeID(None)
        views.announce(composite)
