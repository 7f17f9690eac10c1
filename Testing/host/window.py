"""The main window: the module panel, the views' widgets and the layout button, laid out by Qt as in the application."""

from types import SimpleNamespace
from xml.etree import ElementTree

from PySide6 import QtCore, QtWidgets
from PySide6.QtWidgets import QSizePolicy

from Testing.host.strict_qt import proxy_class, wrap

SCREEN = (1366, 768)
# Measured in the application, in pixels.
ABOVE = 80  # the title, the menus and the toolbar
AROUND_MODULE = (80, 150)  # the logo and Help above it; the Data Probe below
PANEL_WIDTH = 420


class ModulePanel(QtWidgets.QScrollArea):
    """Base/QTGUI/qSlicerModulePanel.cxx. It grows to the width that a module asks for."""

    def __init__(self):
        super().__init__()
        self.setHorizontalScrollBarPolicy(QtCore.Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFrameShape(self.Shape.NoFrame)
        self.setWidgetResizable(True)
        self.setSizePolicy(QSizePolicy.Policy.Minimum, QSizePolicy.Policy.Expanding)
        self.setWidget(QtWidgets.QWidget())
        self._layout = QtWidgets.QVBoxLayout(self.widget())
        self._layout.setSizeConstraint(QtWidgets.QLayout.SizeConstraint.SetMinAndMaxSize)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._layout.addSpacerItem(QtWidgets.QSpacerItem(0, 0, vData=QSizePolicy.Policy.MinimumExpanding))
        self._taken = []

    def add(self, module):
        module.layout().setContentsMargins(0, 0, 0, 0)
        self._layout.insertWidget(0, module, 1)
        module.setSizePolicy(QSizePolicy.Policy.Minimum, module.sizePolicy().verticalPolicy())
        module.setVisible(True)
        module.installEventFilter(self)

    def remove(self, module):
        """Slicer never deletes the layout item. The module goes on telling that one when its height changes, and its
        next item keeps the first height that it found for each width."""
        module.removeEventFilter(self)
        self._taken.append(self._layout.takeAt(self._layout.indexOf(module)))
        module.setVisible(False)
        module.setParent(None)

    def eventFilter(self, watched, event):
        if event.type() == QtCore.QEvent.Type.Resize:
            self.updateGeometry()
        return super().eventFilter(watched, event)

    def sizeHint(self):
        width = self.widget().minimumSizeHint().width() + self.horizontalScrollBar().sizeHint().width()
        return QtCore.QSize(max(width, PANEL_WIDTH), 100)


class SliceWidget(QtWidgets.QWidget):
    """Libs/MRML/Widgets/qMRMLSliceWidget.h: a bar above the view, whose size the slice logic hears of."""

    def __init__(self, logic, controller):
        super().__init__()
        self._logic, self._controller = logic, controller
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        layout = QtWidgets.QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(controller.bar)
        layout.addStretch(1)

    def sliceLogic(self):  # Q_INVOKABLE
        return self._logic

    def sliceController(self):  # Q_INVOKABLE
        return self._controller

    def resizeEvent(self, _event):
        self._logic.ResizeSliceNode(self.width(), max(1, self.height() - self._controller.bar.height()))


proxy_class(SliceWidget, "sliceLogic sliceController", "qMRMLSliceWidget")


class MainWindow(QtWidgets.QWidget):
    """Base/QTApp/qSlicerMainWindow.cxx"""

    def __init__(self):
        super().__init__()
        self.module_panel, self.layout_menu, self.layout_button = ModulePanel(), QtWidgets.QMenu(), ""
        self.views = {}  # the widgets, by their node's singleton tag
        self._viewport, self._arranged = QtWidgets.QVBoxLayout(), QtWidgets.QWidget()
        dock, layout = QtWidgets.QVBoxLayout(), QtWidgets.QHBoxLayout(self)
        dock.setContentsMargins(0, AROUND_MODULE[0], 0, AROUND_MODULE[1])
        dock.addWidget(self.module_panel)
        layout.setContentsMargins(0, ABOVE, 0, 0)
        layout.addLayout(dock)
        layout.addLayout(self._viewport, 1)
        self.setFixedSize(*SCREEN)
        self.show()

    def as_seen_from_python(self):
        """The way to the layout menu in Docs/developer_guide/script_repository/gui.md."""
        button = SimpleNamespace(menu=lambda: wrap(self.layout_menu))
        bar = SimpleNamespace(actions=lambda: ("layout",), widgetForAction={"layout": button}.get)
        return SimpleNamespace(findChild=lambda kind, name, /: {("QToolBar", "ViewToolBar"): bar}[kind, name])

    def label_layout_button(self, layout):
        """onLayoutChanged: an action without data counts as layout 0, with which a fresh profile starts."""
        for action in self.layout_menu.actions():
            if not action.menu() and (action.data() or 0) == layout:
                self.layout_button = action.text()

    def arrange(self, description):
        """commontk/CTK Libs/Widgets/ctkLayoutManager.cxx"""
        for view in self.views.values():
            view.hide()
            view.setParent(self)
        self._viewport.removeWidget(self._arranged)
        self._arranged.hide()
        self._arranged.deleteLater()
        self._arranged = self._build(ElementTree.fromstring(description.strip() or "<empty/>"))
        self._viewport.addWidget(self._arranged)
        self._arranged.show()

    def _build(self, element):
        if element.tag != "layout":
            return self.views.setdefault(element.get("singletontag", element.tag), QtWidgets.QWidget())
        items, across = element.findall("item"), element.get("type") == "horizontal"
        if element.get("split") == "true":
            widget = box = QtWidgets.QSplitter(QtCore.Qt.Orientation["Horizontal" if across else "Vertical"])
        else:
            widget = QtWidgets.QWidget()
            box = (QtWidgets.QHBoxLayout if across else QtWidgets.QVBoxLayout)(widget)
            box.setContentsMargins(0, 0, 0, 0)
            box.setSpacing(1)
        for item in items:
            box.addWidget(child := self._build(item[0]))
            child.show()
        if widget is box:
            box.setSizes([int(item.get("splitSize", 1)) for item in items])
        return widget
