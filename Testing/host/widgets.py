"""The CTK and qMRML widgets that the extension uses, with only the members that it uses."""

import slicer
import vtk
from PySide6 import QtCore, QtWidgets

from Testing.host.strict_qt import proxy_class


def _declare(kind, name):
    """A Q_PROPERTY that is kept in `_<name>`, with the setter that Qt would name; a change calls `refresh`."""

    def write(self, value):
        setattr(self, f"_{name}", value)
        self.refresh()

    return QtCore.Property(kind, lambda self: getattr(self, f"_{name}"), write), write


class CollapsibleButton(QtWidgets.QAbstractButton):
    """commontk/CTK Libs/Widgets/ctkCollapsibleButton.h: a QAbstractButton whose layout holds the contents."""

    HEADER = 24
    collapsed, setCollapsed = _declare(bool, "collapsed")  # Q_PROPERTY(bool collapsed ...)

    def __init__(self):
        super().__init__()
        self._collapsed = False
        self.setSizePolicy(QtWidgets.QSizePolicy.Policy.Minimum, QtWidgets.QSizePolicy.Policy.Preferred)
        self.setContentsMargins(0, self.HEADER, 0, 0)

    def refresh(self):
        self.setMaximumHeight(self.HEADER if self._collapsed else 2**24 - 1)
        self.setMinimumHeight(self.HEADER if self._collapsed else 0)

    def paintEvent(self, _):
        option = QtWidgets.QStyleOptionButton()
        option.initFrom(self)
        option.rect.setHeight(self.HEADER)
        painter = QtWidgets.QStylePainter(self)
        painter.drawControl(QtWidgets.QStyle.ControlElement.CE_PushButtonBevel, option)
        caption = f"  {'▸' if self._collapsed else '▾'}  {self.text()}"
        painter.drawText(option.rect, QtCore.Qt.AlignmentFlag.AlignVCenter, caption)


class SortFilterProxyModel(QtCore.QObject):
    """Libs/MRML/Widgets/qMRMLSortFilterProxyModel.h"""

    hiddenNodeIDs, setHiddenNodeIDs = _declare("QStringList", "hiddenNodeIDs")  # Q_PROPERTY(QStringList hiddenNodeIDs)

    def __init__(self, box):
        super().__init__(box)
        self._hiddenNodeIDs, self.refresh = [], box.refresh


class NodeComboBox(QtWidgets.QWidget):
    """Libs/MRML/Widgets/qMRMLNodeComboBox.h, with the defaults of its .cxx. A QWidget, not a QComboBox."""

    currentNodeChanged = QtCore.Signal(object)  # signal currentNodeChanged(vtkMRMLNode*)
    nodeActivated = QtCore.Signal(object)  # signal nodeActivated(vtkMRMLNode*)
    # Each is a Q_PROPERTY of that name and type.
    nodeTypes, setNodeTypes = _declare("QStringList", "nodeTypes")
    showChildNodeTypes, setShowChildNodeTypes = _declare(bool, "showChildNodeTypes")
    noneEnabled, setNoneEnabled = _declare(bool, "noneEnabled")
    noneDisplay, setNoneDisplay = _declare(str, "noneDisplay")
    addEnabled, setAddEnabled = _declare(bool, "addEnabled")
    removeEnabled, setRemoveEnabled = _declare(bool, "removeEnabled")

    def __init__(self):
        super().__init__()
        self._nodeTypes, self._showChildNodeTypes, self._noneEnabled, self._noneDisplay = [], True, False, "None"
        self._addEnabled = self._removeEnabled = True
        self._scene, self._attributes, self._nodes, self._current = None, {}, [], None
        self._box, self._texts = QtWidgets.QComboBox(), []
        self._box.setPlaceholderText("Select a Volume")
        self._box.setSizeAdjustPolicy(QtWidgets.QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self._filter = SortFilterProxyModel(self)
        QtWidgets.QHBoxLayout(self).addWidget(self._box)
        self.layout().setContentsMargins(0, 0, 0, 0)
        self.setEnabled(False)

    def setMRMLScene(self, scene):  # slot; the widget is disabled until it has a scene
        self._scene = scene
        self.setEnabled(True)
        SCENE_WATCHERS.add(self)
        self.destroyed.connect(lambda: SCENE_WATCHERS.discard(self))
        self.refresh()

    def addAttribute(self, node_type, name, value=None):  # Q_INVOKABLE; ignored unless the type is already listed
        if node_type in self._nodeTypes:
            self._attributes[node_type] = name, value
            self.refresh()

    def sortFilterProxyModel(self):  # Q_INVOKABLE
        return self._filter

    def nodeCount(self):  # Q_INVOKABLE
        return len(self._nodes)

    def nodeFromIndex(self, index):  # Q_INVOKABLE
        return self._nodes[index]

    def currentNode(self):  # Q_INVOKABLE
        return self._current

    def setCurrentNode(self, node):  # slot; a node that is not offered selects nothing
        """setCurrentNodeIDInternal sends the list an Enter key, so a new node counts as the user's choice."""
        is_new = node is not self._current and node in self._nodes
        self._select(node)
        if is_new:
            self.nodeActivated.emit(node)

    def _select(self, node):
        node = node if node in self._nodes else None
        self._box.setCurrentIndex((self._nodes.index(node) if node else -1) + self._noneEnabled)
        if node is not self._current:
            self._current = node
            self.currentNodeChanged.emit(node)

    def pick(self, node):
        """For tests alone: the user chooses a node."""
        self._select(node)
        self.nodeActivated.emit(node)

    def refresh(self):
        """As in QComboBox, the first row to arrive is selected, and a neighbour takes over from a removed one."""
        if self._scene is None:
            return
        before, row = self._nodes, self._box.currentIndex() - self._noneEnabled
        self._nodes = [node for node in slicer.util.getNodesByClass("vtkMRMLStorableNode") if self._offers(node)]
        texts = [self._noneDisplay] * self._noneEnabled + [node.GetName() or "" for node in self._nodes]
        if texts != self._texts:
            self._texts = texts
            self._box.clear()
            self._box.addItems(texts)
        if self._current is not None and self._current not in self._nodes:
            self._select(self._nodes[min(row, len(self._nodes) - 1)] if self._nodes else None)
        else:
            self._select(self._current if before or self._noneEnabled else next(iter(self._nodes), None))

    def _offers(self, node):
        """qMRMLSortFilterProxyModel::filterAcceptsNode"""
        if node.GetHideFromEditors() or node.GetID() in self._filter._hiddenNodeIDs:
            return False
        for node_type in self._nodeTypes:
            if node.IsA(node_type) if self._showChildNodeTypes else node.GetClassName() == node_type:
                if node_type not in self._attributes:
                    return True
                name, value = self._attributes[node_type]
                return node.GetAttribute(name) is not None and value in (None, node.GetAttribute(name))
        return False


SCENE_WATCHERS = set()


def watch_scene(scene):
    """Keep the node selectors up to date, as qMRMLSceneModel does."""

    def refresh(node, _event=None):
        for box in list(SCENE_WATCHERS):
            if any(map(node.IsA, box._nodeTypes)):
                box.refresh()

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def on_added(_scene, _event, node):
        if node.IsA("vtkMRMLStorableNode") and not node.GetHideFromEditors():
            node.AddObserver(vtk.vtkCommand.ModifiedEvent, refresh)
            refresh(node)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def on_removed(_scene, _event, node):
        refresh(node)

    scene.AddObserver(slicer.vtkMRMLScene.NodeAddedEvent, on_added)
    scene.AddObserver(slicer.vtkMRMLScene.NodeRemovedEvent, on_removed)


class ModuleWidget(QtWidgets.QWidget):
    """Base/QTGUI/qSlicerScriptedLoadableModuleWidget.cxx: the `parent` of a panel, which has a QVBoxLayout."""

    entered = False
    isEntered = QtCore.Property(bool, lambda self: self.entered)  # qSlicerAbstractModuleWidget.h

    def __init__(self):
        super().__init__()
        QtWidgets.QVBoxLayout(self)


ctkCollapsibleButton = proxy_class(CollapsibleButton, "", "ctkCollapsibleButton")
qMRMLNodeComboBox = proxy_class(
    NodeComboBox,
    "setMRMLScene addAttribute sortFilterProxyModel nodeCount nodeFromIndex currentNode setCurrentNode "
    "currentNodeChanged(vtkMRMLNode*) nodeActivated(vtkMRMLNode*)",
    "qMRMLNodeComboBox",
)
qSlicerScriptedLoadableModuleWidget = proxy_class(ModuleWidget, "", "qSlicerScriptedLoadableModuleWidget")
proxy_class(SortFilterProxyModel, "", "qMRMLSortFilterProxyModel")
