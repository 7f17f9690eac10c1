"""The bar above each view. Its controls follow the view's nodes, and write back to them as the real ones do."""

import slicer
import vtk
from PySide6 import QtCore, QtWidgets

from Testing.host.strict_qt import proxy_class, wrap

# Libs/MRML/Widgets/qMRMLSceneModel.cxx: a selector loses the row of a removed node after other observers have run.
SELECTOR_PRIORITY = -10.0
LAYERS = ("Background", "Foreground")
BAR_HEIGHT, BUTTONS_AND_SLIDER, OFFSET_BOX = 28, 186, 110  # pixels, as measured in the application


def _on_removal(scene, class_name, jump):
    """Call `jump(node, neighbour)` before a listed node goes. As in QComboBox, the next row takes over, or the last."""

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def observer(_scene, _event, node):
        if node.IsA(class_name) and not scene.IsBatchProcessing():
            rows = [None, *(row for row in slicer.util.getNodesByClass(class_name) if not row.GetHideFromEditors())]
            if node in rows:
                rows.pop(row := rows.index(node))
                jump(node, rows[min(row, len(rows) - 1)])

    scene.AddObserver(scene.NodeAboutToBeRemovedEvent, observer, SELECTOR_PRIORITY)


class OffsetSlider(QtWidgets.QWidget):
    """commontk/CTK Libs/Widgets/ctkSliderWidget.h, with the width of the bar's buttons added."""

    def __init__(self):
        super().__init__()
        self.setSpinBoxVisible(True)

    def setSpinBoxVisible(self, visible):
        self.setMinimumWidth(BUTTONS_AND_SLIDER + (OFFSET_BOX if visible else 0))

    spinBoxVisible = QtCore.Property(bool, lambda self: self.minimumWidth() > BUTTONS_AND_SLIDER, setSpinBoxVisible)


proxy_class(OffsetSlider, "", "qMRMLSliderWidget")


class SliceController:
    """Libs/MRML/Widgets/qMRMLSliceControllerWidget.cxx: the layer selectors, the opacity slider and "Hot linked"."""

    def __init__(self, logic):
        self._logic, self._layers, self._scene = logic, logic.GetSliceCompositeNode(), logic.GetMRMLScene()
        self._opacity, self._hot_linked = 0.0, False
        # qMRMLViewControllerBar.cxx: centred, and as narrow as two letters when the bar has no room.
        self.label = QtWidgets.QLabel()
        self.label.setAlignment(QtCore.Qt.AlignmentFlag.AlignCenter)
        self.label.setMinimumWidth(self.label.fontMetrics().horizontalAdvance("XX"))
        self.bar, self._slider = QtWidgets.QWidget(), OffsetSlider()
        self.bar.setFixedHeight(BAR_HEIGHT)
        layout = QtWidgets.QHBoxLayout(self.bar)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.label)
        layout.addWidget(self._slider, 1)
        logic.GetSliceNode().AddObserver(vtk.vtkCommand.ModifiedEvent, self._relabel)
        self._layers.AddObserver(vtk.vtkCommand.ModifiedEvent, self._follow)
        self._scene.AddObserver(self._scene.EndBatchProcessEvent, self._follow)
        _on_removal(self._scene, "vtkMRMLScalarVolumeNode", self._jump)

    def viewLabel(self):  # qMRMLViewControllerBar.h: Q_INVOKABLE
        return wrap(self.label)

    def sliceOffsetSlider(self):  # Q_INVOKABLE
        return wrap(self._slider)

    def turn_wheel(self):
        """One notch: MoveSlice of Libs/MRML/DisplayableManager/vtkMRMLSliceIntersectionWidget.cxx."""
        self._logic.StartSliceOffsetInteraction()
        self._logic.SetSliceOffset(self._logic.GetSliceOffset() + self._logic.GetLowestVolumeSliceSpacing()[2])
        self._logic.EndSliceOffsetInteraction()

    def choose(self, layer, volume):
        """What picking a volume in the selector of one of LAYERS does: onBackgroundLayerNodeSelected."""
        self._logic.StartSliceCompositeNodeInteraction(getattr(self._layers, f"{layer}VolumeFlag"))
        getattr(self._layers, f"Set{layer}VolumeID")(volume and volume.GetID())
        self._logic.EndSliceCompositeNodeInteraction()

    def legible_title(self):
        """The letters of the title that are whole in the narrowest view."""
        text, metrics = self._logic.GetSliceNode().GetLayoutLabel(), self.label.fontMetrics()
        spare = self.label.minimumWidth() - metrics.horizontalAdvance(text)
        start = 0 if self.label.alignment() & QtCore.Qt.AlignmentFlag.AlignLeft else spare / 2
        edges = [start + metrics.horizontalAdvance(text[:length]) for length in range(len(text) + 1)]
        return "".join(
            letter for at, letter in enumerate(text) if edges[at] >= 0 and edges[at + 1] <= self.label.minimumWidth()
        )

    def _relabel(self, view, _event):
        self.label.setText(view.GetLayoutLabel())

    def _jump(self, removed, neighbour):
        for layer in LAYERS:
            if getattr(self._layers, f"Get{layer}VolumeID")() == removed.GetID():
                self.choose(layer, neighbour)

    def _follow(self, *_event):
        """updateWidgetFromMRMLSliceCompositeNode sets these two controls without blocking their signals."""
        if self._scene.IsBatchProcessing():
            return
        if self._hot_linked != bool(self._layers.GetHotLinkedControl()):  # setHotLinked
            self._hot_linked = not self._hot_linked
            for layers in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
                layers.SetHotLinkedControl(self._hot_linked)
        if self._opacity != self._layers.GetForegroundOpacity():  # setForegroundOpacity
            self._opacity = self._layers.GetForegroundOpacity()
            self._logic.StartSliceCompositeNodeInteraction(self._layers.ForegroundOpacityFlag)
            self._layers.SetForegroundOpacity(self._opacity)
            self._logic.EndSliceCompositeNodeInteraction()


class PlotView:
    """Libs/MRML/Widgets/qMRMLPlotView.cxx: an automatic axis is fitted only when its chart comes into view."""

    def __init__(self, chart):
        self._chart, series = chart, chart.GetPlotSeriesNode()
        assert series.GetTableNode().GetNumberOfRows() > 1, "VTK logs errors for a line of one point."
        self._fitted = series.GetTableNode().GetTable().GetColumnByName(series.GetXColumnName()).GetRange()

    def x_range(self):
        return self._fitted if self._chart.GetXAxisRangeAuto() else self._chart.GetXAxisRange()


def watch_figures(scene):
    """The selectors of qMRMLTableViewControllerWidget and qMRMLPlotViewControllerWidget, in every such view."""

    def jump_table(removed, neighbour):
        for view in slicer.util.getNodesByClass("vtkMRMLTableViewNode"):
            if view.GetTableNodeID() == removed.GetID():
                view.SetTableNodeID(neighbour and neighbour.GetID())

    def jump_plot(removed, neighbour):
        for view in slicer.util.getNodesByClass("vtkMRMLPlotViewNode"):
            if view.GetPlotChartNodeID() == removed.GetID():
                view.SetPlotChartNodeID(neighbour and neighbour.GetID())

    _on_removal(scene, "vtkMRMLTableNode", jump_table)
    _on_removal(scene, "vtkMRMLPlotChartNode", jump_plot)
