"""A run's losses, in a plot view that behaves as Slicer's does."""

import os

from mrsynth.training.run.journal import LOSSES
from MRSynthesisTrainerLib.loss_plot import LossPlot
from Testing.host.controllers import PlotView


def test_the_axes_grow_with_the_run(tmp_path):
    plot, view, lines = LossPlot(tmp_path), None, ["step,voxel,edge"]
    for step in range(1, 6):
        lines.append(f"{100 * step},{1 / step},{step}")
        (tmp_path / LOSSES).write_text("\n".join(lines) + "\n")
        os.utime(tmp_path / LOSSES, (step, step))
        plot.refresh()
        view = view or (plot.chart and PlotView(plot.chart))
    assert view.x_range()[1] >= 500
    low, high = plot.chart.GetYAxisRange()
    assert low <= 0.2 and high >= 5 and not plot.chart.GetYAxisRangeAuto()
