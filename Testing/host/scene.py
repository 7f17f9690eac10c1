"""The real MRML scene and logics, assembled as the application assembles them, and a layout manager over them."""

import atexit

import slicer
import vtk
from PySide6 import QtCore

from Testing.host.controllers import SliceController, watch_figures
from Testing.host.strict_qt import proxy_class
from Testing.host.window import SliceWidget

# Modules/Scripted/DICOM/DICOM.py
DICOM_BROWSER = slicer.vtkMRMLLayoutNode.SlicerLayoutDicomBrowserView
DICOM_BROWSER_DESCRIPTION = '<layout type="horizontal"><item><dicombrowser></dicombrowser></item></layout>'
LOGICS = {
    "Colors": "vtkSlicerColorLogic",
    "Data": "vtkSlicerDataModuleLogic",
    "Volumes": "vtkSlicerVolumesLogic",
    "Transforms": "vtkSlicerTransformLogic",
    "Segmentations": "vtkSlicerSegmentationsModuleLogic",
    "Tables": "vtkSlicerTablesLogic",
    "Plots": "vtkSlicerPlotsLogic",
}


class Scene:
    """Holds every logic, since the scene does not."""

    def __init__(self, folder):
        self.scene = slicer.vtkMRMLScene()
        self.application_logic = slicer.vtkSlicerApplicationLogic()
        self.application_logic.SetMRMLScene(self.scene)
        self.application_logic.SetTemporaryPath(str(folder))
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(self.scene, True)
        self._remote = slicer.vtkMRMLRemoteIOLogic()
        self._remote.SetMRMLScene(self.scene)
        self._remote.GetCacheManager().SetRemoteCacheDirectory(str(folder / "cache"))
        self._remote.AddDataIOToScene()
        self.logics = {name: getattr(slicer, class_name)() for name, class_name in LOGICS.items()}
        for name, logic in self.logics.items():
            logic.SetMRMLApplicationLogic(self.application_logic)
            logic.SetMRMLScene(self.scene)
            self.application_logic.SetModuleLogic(name, logic)
            atexit.register(_detach, logic)
        self.scene.GetSubjectHierarchyNode()
        self.scene.AddObserver(self.scene.NodeAddedEvent, _add_item)
        self.scene.AddObserver(self.scene.NodeAboutToBeRemovedEvent, _remove_item)
        # Slicer keeps items by their node's address, and would take a later node at that address for a closed one.
        self.scene.AddObserver(
            self.scene.StartCloseEvent, lambda scene, _: scene.GetSubjectHierarchyNode().RemoveAllItems(False), -1
        )


def _detach(logic):
    """At exit, last made first. VTK would destroy them in any order, and a logic that still listens then crashes."""
    logic.SetMRMLScene(None)


# Modules/Loadable/SubjectHierarchy/Widgets/qSlicerSubjectHierarchyPluginLogic.cxx: onNodeAdded, onNodeAboutToBeRemoved
@vtk.calldata_type(vtk.VTK_OBJECT)
def _add_item(scene, _event, node):
    if node.IsA("vtkMRMLStorableNode") and not node.GetHideFromEditors() and not scene.IsImporting():
        hierarchy = scene.GetSubjectHierarchyNode()
        hierarchy.CreateItem(hierarchy.GetSceneItemID(), node)


@vtk.calldata_type(vtk.VTK_OBJECT)
def _remove_item(scene, _event, node):
    if node.IsA("vtkMRMLStorableNode") and not scene.IsClosing():
        hierarchy = scene.GetSubjectHierarchyNode()
        if item := hierarchy.GetItemByDataNode(node):
            hierarchy.RemoveItem(item, False, False)


class _Legends:
    """The real manager of a view's colour legends, in a window that is never drawn."""

    def __init__(self, view, application_logic):
        self._window, renderer = vtk.vtkGenericOpenGLRenderWindow(), vtk.vtkRenderer()
        self._window.AddRenderer(renderer)
        self._interactor = vtk.vtkGenericRenderWindowInteractor()
        self._interactor.SetRenderWindow(self._window)
        self.manager = slicer.vtkMRMLColorLegendDisplayableManager()
        self.manager.SetMRMLApplicationLogic(application_logic)
        self._group = slicer.vtkMRMLDisplayableManagerGroup()
        self._group.SetRenderer(renderer)
        self._group.AddDisplayableManager(self.manager)
        self._group.SetMRMLDisplayableNode(view)
        atexit.register(_detach, self.manager)


class LayoutManager(QtCore.QObject):
    """Libs/MRML/Widgets/qMRMLLayoutManager.h, over the real layout logic and one real slice logic a view."""

    layoutChanged = QtCore.Signal(int)
    layout = QtCore.Property(int, lambda self: self._layout_logic.GetLayoutNode().GetViewArrangement())

    def __init__(self, scene, window):
        super().__init__()
        self._scene, self._window, self._slice_logics, self._legends, self._shown = scene, window, {}, {}, None
        self.controllers = {}  # for tests alone, by the view's name
        self._layout_logic = slicer.vtkMRMLLayoutLogic()
        self._layout_logic.SetMRMLScene(scene.scene)
        atexit.register(_detach, self._layout_logic)
        scene.application_logic.SetSliceLogics(vtk.vtkCollection())
        self._layout_logic.GetLayoutNode().AddObserver(vtk.vtkCommand.ModifiedEvent, self._follow, -1)
        scene.scene.AddObserver(scene.scene.EndBatchProcessEvent, self._follow, -1)
        watch_figures(scene.scene)
        self._layout_logic.GetLayoutNode().AddLayoutDescription(DICOM_BROWSER, DICOM_BROWSER_DESCRIPTION)
        self.setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)

    def layoutLogic(self):  # Q_INVOKABLE
        return self._layout_logic

    def setLayout(self, layout, /):  # slot
        self._layout_logic.GetLayoutNode().SetViewArrangement(layout)

    def _follow(self, *_event):
        """The views are made once a scene has finished loading or closing."""
        if self._scene.scene.IsBatchProcessing() or self._shown == self.layout:
            return
        self._shown = self.layout
        for node in self._scene.scene.GetNodesByClass("vtkMRMLSliceNode"):
            if (name := node.GetLayoutName()) not in self._slice_logics:
                self._slice_logics[name] = logic = slicer.vtkMRMLSliceLogic()
                logic.SetMRMLApplicationLogic(self._scene.application_logic)
                logic.SetMRMLScene(self._scene.scene)
                logic.SetSliceNode(node)
                self._scene.application_logic.GetSliceLogics().AddItem(logic)
                atexit.register(_detach, logic)
                self._legends[name] = _Legends(node, self._scene.application_logic)
                self.controllers[name] = SliceController(logic)
                self._window.views[name] = SliceWidget(logic, self.controllers[name])
        self._window.arrange(self._layout_logic.GetLayoutNode().GetLayoutDescription(self._shown))
        self._window.label_layout_button(self._shown)
        self.layoutChanged.emit(self._shown)

    def sliceWidget(self, name, /):  # Q_INVOKABLE; None for a view that no layout has shown yet
        return self._window.views[name] if name in self._slice_logics else None

    def legends(self, name):
        """For tests alone: the actors of the legends that a view shows."""
        nodes = slicer.util.getNodesByClass("vtkMRMLColorLegendDisplayNode")
        return [
            actor
            for actor in map(self._legends[name].manager.GetColorLegendActor, nodes)
            if actor and actor.GetVisibility()
        ]


proxy_class(LayoutManager, "layoutLogic setLayout sliceWidget layoutChanged(int)")
