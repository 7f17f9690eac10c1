"""A run's losses in the scene."""

import math
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _

from mrsynth.models.catalogue import fold_count, fold_folder
from mrsynth.training.run.journal import LOSSES, read_rows
from MRSynthesisLib.scene import tables


class LossPlot:
    """The nodes appear with the first line, and again if the scene is closed meanwhile. Each fold gets its own."""

    def __init__(self, run: Path) -> None:
        self.table: slicer.vtkMRMLTableNode | None = None
        self.chart: slicer.vtkMRMLPlotChartNode | None = None
        self._run, self._path, self._shown = run, run / LOSSES, 0

    def refresh(self) -> None:
        folds = [fold_folder(self._run, number + 1) / LOSSES for number in range(fold_count(self._run))]
        if (newest := next(filter(Path.exists, reversed(folds)), self._path)) != self._path:
            self._update()  # the last rows of the fold before
            self._path, self._shown, self.table = newest, 0, None
        self._update()

    def _update(self) -> None:
        version = self._path.stat().st_mtime_ns if self._path.exists() else 0
        if version == self._shown or len(rows := read_rows(self._path)) < 2:  # VTK cannot draw a line of one point
            return
        self._shown = version
        fresh = tables.new_table(list(rows[0]), [list(row.values()) for row in rows])
        if self.table and slicer.mrmlScene.IsNodePresent(self.table):
            self.table.GetTable().DeepCopy(fresh.GetTable())
            self.table.GetTable().Modified()
        else:
            self._add_nodes(fresh, list(rows[0])[2:])
        self._fit_axes([list(row.values()) for row in rows])

    def _fit_axes(self, rows: list[list[Any]]) -> None:
        """A plot view fits automatic axes only once."""
        losses = [loss for row in rows for loss in row[1:] if loss is not None and math.isfinite(loss)]
        assert self.chart is not None
        with slicer.util.NodeModify(self.chart):
            self.chart.SetXAxisRangeAuto(False)
            self.chart.SetYAxisRangeAuto(False)
            self.chart.SetXAxisRange(0, rows[-1][0])
            self.chart.SetYAxisRange(min([0, *losses]), 1.05 * max([0, *losses]) or 1)

    def _add_nodes(self, fresh: slicer.vtkMRMLTableNode, further_losses: list[str]) -> None:
        title = _("Losses of {run}").format(run=self._path.parent.relative_to(self._run.parent).as_posix())
        fresh.SetName(slicer.mrmlScene.GenerateUniqueName(title))
        self.table = slicer.mrmlScene.AddNode(fresh)
        self.chart = tables.add_line_plot(fresh, title)
        first = self.chart.GetPlotSeriesNode()
        first.SetMarkerStyle(first.MarkerStyleNone)
        for name in further_losses:
            series = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLPlotSeriesNode", name)
            series.CopyContent(first)
            series.SetAndObserveTableNodeID(fresh.GetID())
            series.SetYColumnName(name)
            series.SetUniqueColor()
            self.chart.AddAndObservePlotSeriesNodeID(series.GetID())
        self.chart.SetYAxisTitle(_("loss"))
        self.chart.SetLegendVisibility(True)
