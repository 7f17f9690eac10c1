"""One evaluation as a page, and as it shows in a notebook."""

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from mrsynth.calibration import modality_of
from mrsynth.core.contrasts import CT
from mrsynth.evaluation.case.pair import shown_window
from mrsynth.evaluation.metrics.image import MAIN_METRICS
from mrsynth.evaluation.reports.figures_text import (
    LESION_CONTRAST,
    figure_text,
    lesion_table,
    method_text,
    metric_heading,
)
from mrsynth.registration.resampling import resample, same_grid
from mrsynth.reporting import html
from mrsynth.reporting.pictures import DIFFERENCE_COLOURS, Plane, SlicePictures, display_window
from mrsynth.reporting.plots import line_plot
from mrsynth.reporting.tables import Table
from mrsynth.volumes.axial import AxialView
from mrsynth.volumes.provenance import provenance_of

if TYPE_CHECKING:
    from mrsynth.evaluation.case.score import Evaluation

SLICES = (40, 16, 16)  # axial, coronal, sagittal
MOST_LESIONS = 20  # that a table shows


def case_page(evaluation: "Evaluation") -> str:
    """The report of `mrsynth evaluate`."""
    mark, planes = provenance_of(evaluation.synthetic), _planes(evaluation, SLICES)
    made_by = f"The model {mark.model} ({mark.identity}) made the synthetic image. " if mark else ""
    errors = {region: evaluation.slice_errors(region) for region in ("head", "brain")}
    return html.page(
        "Synthetic against acquired",
        evaluation.warnings,
        _main_figures(evaluation),
        html.viewer(planes),
        _legend(evaluation, planes),
        html.heading("All figures"),
        html.table(readable_table(evaluation)),
        html.download("metrics.csv", evaluation.table()),
        *_lesions(evaluation),
        html.heading("Error in each slice"),
        line_plot(errors, "Height of the slice (mm superior)", f"MAE ({evaluation.unit})"),
        html.heading("Method"),
        html.paragraph(f"{made_by}Alignment: {evaluation.alignment}."),
        html.paragraph(method_text(evaluation.pair.scale)),
    )


def notebook_view(evaluation: "Evaluation") -> str:
    """A picture and a table, without a style or a script that could reach the rest of the notebook."""
    (axial,) = _planes(evaluation, (1, 0, 0))
    picture = html.picture(axial.pictures[axial.first], "Axial slice")
    scale = html.paragraph(f"The scale is {evaluation.scale}. Alignment: {evaluation.alignment}.")
    return picture + html.table(readable_table(evaluation)) + scale + html.cautions(evaluation.warnings)


def readable_table(evaluation: "Evaluation") -> Table:
    """One row for each region, rounded for reading."""
    metrics = evaluation.metrics
    return ["Region", *(metric_heading(name, evaluation.pair.scale) for name in metrics), "Voxels"], [
        [region, *(figure_text(getattr(figures, name), name) for name in metrics), figures.voxels]
        for region, figures in evaluation.figures.items()
    ]


def _planes(evaluation: "Evaluation", counts: Sequence[int]) -> list[Plane]:
    pair, source = evaluation.pair, evaluation.source
    pictures = SlicePictures(pair.acquired.view, pair.acquired.head_and_brain, counts)
    if source is not None:
        view = AxialView.of(
            source if same_grid(source, evaluation.synthetic) else resample(source, evaluation.synthetic)
        )
        pictures.add("source", view.voxels, display_window(view.voxels, modality_of(source) is CT))
    pictures.add("SYNTHETIC", pair.synthetic, pair.window)
    pictures.add("acquired", pair.acquired.view.voxels, shown_window(pair.acquired, pair.scale))
    pictures.add_difference("synthetic minus acquired", pair.difference, pair.scale.colour_range)
    return pictures.planes()


def _main_figures(evaluation: "Evaluation") -> str:
    head = evaluation.figures["head"].metrics()
    names = {"mae": f"MAE ({evaluation.unit})", "psnr": "PSNR (dB)", "ssim": "SSIM"}
    cells = (f"<div><b>{figure_text(head[name], name)}</b>{names[name]} in the head</div>" for name in MAIN_METRICS)
    return f'<div class="figures">{"".join(cells)}</div>'


def _legend(evaluation: "Evaluation", planes: Sequence[Plane]) -> str:
    colours = ", ".join(f"rgb{colour}" for colour in DIFFERENCE_COLOURS)
    bar = f'<span class="colours" style="background: linear-gradient(to right, {colours})"></span>'
    reach = f"{evaluation.colour_range:g}"
    words = f"The synthetic and the acquired image share one window. {html.viewer_help(planes)}"
    return f"<p>Synthetic minus acquired: -{reach} {bar} +{reach} {evaluation.unit}.<br>{escape(words)}</p>"


def _lesions(evaluation: "Evaluation") -> list[str]:
    if not (count := len(evaluation.lesions)):
        return []
    chosen = f" These are the {MOST_LESIONS} largest of {count}." * (count > MOST_LESIONS)
    largest = lesion_table(evaluation.lesions[:MOST_LESIONS])
    return [html.heading("Lesions in the masks"), html.paragraph(LESION_CONTRAST + chosen), html.table(largest)]
