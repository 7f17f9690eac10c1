"""One evaluation as a page, and as it shows in a notebook."""

from collections.abc import Sequence
from html import escape

import SimpleITK as sitk

from mrsynth.calibration import modality_of
from mrsynth.core.contrasts import CT
from mrsynth.evaluation.case.score import CaseScores
from mrsynth.evaluation.metrics.image import MAIN_METRICS
from mrsynth.evaluation.reports import tables
from mrsynth.registration.resampling import resample, same_grid
from mrsynth.reporting import html
from mrsynth.reporting.pictures import DIFFERENCE_COLOURS, SlicePictures, display_window
from mrsynth.reporting.plots import line_plot
from mrsynth.volumes.axial import AxialView
from mrsynth.volumes.provenance import provenance_of

SLICES = (40, 16, 16)  # axial, coronal, sagittal


def case_page(scores: CaseScores, source: sitk.Image | None) -> str:
    """The report of `mrsynth evaluate`. No file name or patient detail goes into it."""
    mark, planes = provenance_of(scores.synthetic), _planes(scores, source, SLICES)
    made_by = f"The model {mark.model} ({mark.identity}) made the synthetic image. " if mark else ""
    errors = {region: scores.slice_errors(region) for region in ("head", "brain")}
    return html.page(
        "Synthetic against acquired",
        scores.warnings,
        _main_metrics(scores),
        html.viewer(planes),
        _legend(scores, planes),
        html.heading("Each region"),
        html.table(tables.case_table(scores)),
        html.folded("All metrics", html.table(tables.case_table(scores, every_metric=True))),
        html.download("metrics.csv", tables.case_csv(scores)),
        *_lesions(scores),
        html.heading("Error in each slice"),
        line_plot(errors, "Height of the slice (mm superior)", f"MAE ({scores.unit})"),
        html.heading("Method"),
        html.paragraph(f"{made_by}Alignment: {scores.alignment}."),
        html.paragraph(tables.method_text(scores.scale)),
    )


def notebook_view(scores: CaseScores, source: sitk.Image | None) -> str:
    """A picture and a table, without a style or a script that could reach the rest of the notebook."""
    (axial,) = _planes(scores, source, (1, 0, 0))
    scale = html.paragraph(f"The scale is {scores.scale}. Alignment: {scores.alignment}.")
    return html.still(axial) + html.table(tables.case_table(scores)) + scale + html.cautions(scores.warnings)


def _planes(scores: CaseScores, source: sitk.Image | None, counts: Sequence[int]) -> list[html.Plane]:
    reference = scores.reference
    pictures = SlicePictures(reference.view, reference.head_and_brain, counts)
    if source is not None:
        view = AxialView.of(source if same_grid(source, scores.synthetic) else resample(source, scores.synthetic))
        pictures.add("source", view.voxels, display_window(view.voxels, modality_of(source) is CT))
    pictures.add("SYNTHETIC", scores.view.voxels, scores.window)
    pictures.add("acquired", reference.view.voxels, reference.shown_window(scores.scale))
    pictures.add_difference("synthetic minus acquired", scores.difference_in, scores.scale.colour_range)
    return pictures.planes()


def _main_metrics(scores: CaseScores) -> str:
    head = {name: tables.metric_text(getattr(scores.figures["head"], name), name) for name in MAIN_METRICS}
    names = {"mae": f"MAE ({scores.unit})", "psnr": "PSNR (dB)", "ssim": "SSIM"}
    cells = (f"<div><b>{text}</b>{names[name]} in the head</div>" for name, text in head.items())
    return f'<div class="figures">{"".join(cells)}</div>'


def _legend(scores: CaseScores, planes: Sequence[html.Plane]) -> str:
    colours = ", ".join(f"rgb{colour}" for colour in DIFFERENCE_COLOURS)
    bar = f'<span class="colours" style="background: linear-gradient(to right, {colours})"></span>'
    reach = f"{scores.scale.colour_range:g}"
    words = f"The synthetic and the acquired image share one window. {html.viewer_help(planes)}"
    return f"<p>Synthetic minus acquired: -{reach} {bar} +{reach} {scores.unit}.<br>{escape(words)}</p>"


def _lesions(scores: CaseScores) -> list[str]:
    if not (count := len(scores.lesions)):
        return []
    chosen = f" These are the {tables.MOST_LESIONS} largest of {count}." if count > tables.MOST_LESIONS else ""
    largest = html.table(tables.largest_lesions(scores))
    return [html.heading("Lesions in the masks"), html.paragraph(tables.LESION_CONTRAST + chosen), largest]
