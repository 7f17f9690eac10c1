"""Pictures of the panel and the views. Slices and legends are Slicer's own; title bars, tables and plots imitate it.

Views and plots need offscreen OpenGL: on Debian, libegl1 and libegl-mesa0.
"""

import numpy as np
import slicer
import vtk
from PIL import Image, ImageDraw, ImageFont
from PySide6 import QtCore, QtGui, QtWidgets
from vtk.util.numpy_support import vtk_to_numpy

from Testing.host.strict_qt import native

BAR = 22


def draw_panel(widget, width=430):
    window = native(widget.parent)
    window.setFixedWidth(width)
    for _ in range(3):  # nested layouts settle one level a turn
        QtCore.QCoreApplication.processEvents()
        window.resize(width, window.layout().totalHeightForWidth(width))
    return _grab(window)


def draw_view(host, name):
    logic = slicer.app.layoutManager().sliceWidget(name).sliceLogic()
    view = logic.GetSliceNode()
    window, renderer, mapper, actor = vtk.vtkRenderWindow(), vtk.vtkRenderer(), vtk.vtkImageMapper(), vtk.vtkActor2D()
    window.SetOffScreenRendering(True)
    window.SetSize(view.GetDimensions()[:2])
    window.AddRenderer(renderer)
    mapper.SetInputConnection(logic.GetImageDataConnection())
    mapper.SetColorWindow(255)
    mapper.SetColorLevel(127.5)
    actor.SetMapper(mapper)
    renderer.AddViewProp(actor)
    for legend in host.layout_manager.legends(name):
        renderer.AddViewProp(legend)
    return titled(_render(window), view.GetLayoutLabel(), view.GetLayoutColor())


def draw_table(table, size):
    widget, columns = (
        QtWidgets.QTableWidget(table.GetNumberOfRows(), table.GetNumberOfColumns()),
        table.GetNumberOfColumns(),
    )
    widget.setHorizontalHeaderLabels([table.GetColumnName(column) for column in range(columns)])
    for row, column in np.ndindex(table.GetNumberOfRows(), columns):
        widget.setItem(row, column, QtWidgets.QTableWidgetItem(table.GetCellText(row, column)))
    widget.verticalHeader().hide()
    widget.resizeColumnsToContents()
    widget.resize(*size)
    return titled(_grab(widget), "T")


def draw_plot(chart_node, size):
    view, chart = vtk.vtkContextView(), vtk.vtkChartXY()
    view.GetRenderWindow().SetOffScreenRendering(True)
    view.GetRenderWindow().SetSize(size)
    view.GetScene().AddItem(chart)
    series = chart_node.GetPlotSeriesNode()
    line = chart.AddPlot(chart.LINE)
    line.SetInputData(series.GetTableNode().GetTable(), series.GetXColumnName(), series.GetYColumnName())
    line.SetColorF(*series.GetColor())
    chart.SetTitle(chart_node.GetTitle())
    chart.GetAxis(vtk.vtkAxis.BOTTOM).SetTitle(chart_node.GetXAxisTitle())
    chart.GetAxis(vtk.vtkAxis.LEFT).SetTitle(chart_node.GetYAxisTitle())
    chart.GetAxis(vtk.vtkAxis.LEFT).SetRange(chart_node.GetYAxisRange())
    chart.GetAxis(vtk.vtkAxis.LEFT).SetBehavior(vtk.vtkAxis.FIXED)
    return titled(_render(view.GetRenderWindow()), "P")


def titled(picture, title, colour=(0.8, 0.8, 0.8)):
    framed = Image.new("RGB", (picture.width, picture.height + BAR), tuple(round(255 * part) for part in colour))
    framed.paste(picture, (0, BAR))
    ImageDraw.Draw(framed).text((6, 3), title, fill="black", font=ImageFont.load_default(13))
    return framed


def tile(rows, gap=3):
    """Rows of pictures, on a light ground."""
    width = max(sum(picture.width + gap for picture in row) for row in rows) - gap
    heights = [max(picture.height for picture in row) + gap for row in rows]
    sheet = Image.new("RGB", (width, sum(heights) - gap), (239, 239, 239))
    for index, row in enumerate(rows):
        for place, picture in enumerate(row):
            sheet.paste(picture, (sum(before.width + gap for before in row[:place]), sum(heights[:index])))
    return sheet


def _grab(widget):
    picture = widget.grab().toImage().convertToFormat(QtGui.QImage.Format.Format_RGBX8888)
    return Image.frombytes("RGBX", (picture.width(), picture.height()), bytes(picture.constBits())).convert("RGB")


def _render(window):
    window.Render()
    grabber = vtk.vtkWindowToImageFilter()
    grabber.SetInput(window)
    grabber.ReadFrontBufferOff()
    grabber.Update()
    pixels = vtk_to_numpy(grabber.GetOutput().GetPointData().GetScalars())
    return Image.fromarray(pixels.reshape(*window.GetSize()[::-1], 3)[::-1].copy())
