"""Table and plot nodes."""

import math
from collections.abc import Sequence
from typing import Any

import slicer
import vtk
from slicer.i18n import tr as _

MOST_REGION_COLUMNS = 6


def new_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> slicer.vtkMRMLTableNode:
    """Not yet in the scene. A column without text holds numbers, with NaN for None."""
    node = slicer.vtkMRMLTableNode()
    for index, name in enumerate(header):
        values = [row[index] for row in rows]
        is_text = any(isinstance(value, str) for value in values)
        column = vtk.vtkStringArray() if is_text else vtk.vtkDoubleArray()
        column.SetName(name)
        for value in values:
            column.InsertNextValue(str(value) if is_text else math.nan if value is None else value)
        node.GetTable().AddColumn(column)
    node.SetUseColumnTitleAsColumnHeader(True)
    node.SetLocked(True)
    return node


def add_table(name: str, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> slicer.vtkMRMLTableNode:
    node = new_table(header, rows)
    node.SetName(slicer.mrmlScene.GenerateUniqueName(name))
    return slicer.mrmlScene.AddNode(node)


def of_figures(header: Sequence[str], rows: Sequence[Sequence[str | int]]) -> slicer.vtkMRMLTableNode:
    """From a row for each region. A few regions become columns, so that it fits a narrow view.

    All is text: Slicer shows a million as 1e+06.
    """
    cells = [[f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in (header, *rows)]
    if len(rows) <= MOST_REGION_COLUMNS:
        cells = [list(column) for column in zip(*cells, strict=True)]
        cells[0][0] = _("Measure")
    table = new_table(cells[0], cells[1:])
    table.SetUseFirstColumnAsRowHeader(True)
    return table


def add_line_plot(table: slicer.vtkMRMLTableNode, title: str) -> slicer.vtkMRMLPlotChartNode:
    """The table's second column against its first."""
    scene, (x, y) = slicer.mrmlScene, map(table.GetColumnName, (0, 1))
    series = scene.AddNewNodeByClass("vtkMRMLPlotSeriesNode", y)
    series.SetAndObserveTableNodeID(table.GetID())
    series.SetXColumnName(x)
    series.SetYColumnName(y)
    series.SetPlotType(series.PlotTypeScatter)  # the type whose X axis is a number
    series.SetColor(0.85, 0.25, 0.05)
    chart = scene.AddNewNodeByClass("vtkMRMLPlotChartNode", title)
    chart.AddAndObservePlotSeriesNodeID(series.GetID())
    chart.SetTitle(title)
    chart.SetXAxisTitle(x)
    chart.SetYAxisTitle(y)
    chart.SetLegendVisibility(False)
    return chart
