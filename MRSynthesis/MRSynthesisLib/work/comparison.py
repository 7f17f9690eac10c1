"""A result against an acquired scan, or against its own source after a way there and back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import slicer
from slicer.i18n import tr as _

from mrsynth.core.errors import MRSynthError
from mrsynth.models.catalogue import find_model, list_models
from mrsynth.models.description import ModelInfo
from mrsynth.outputs.scratch import scratch_folder
from mrsynth.volumes.provenance import UNKNOWN
from MRSynthesisLib.scene import display, nodes, results, tables, tags, transfer
from MRSynthesisLib.scene.placement import Placement, matrix_of
from MRSynthesisLib.scene.regions import drawn_on, masks
from MRSynthesisLib.steps import Request, Steps
from MRSynthesisLib.work.synthesis import add_synthetic, check_unchanged, patients_of, sweep_drafts

VolumeNode: TypeAlias = slicer.vtkMRMLScalarVolumeNode


@dataclass(frozen=True)
class Comparison:
    """The nodes and figures of a comparison.

    Attributes:
        synthetic: The result that was scored.
        acquired: The acquired scan, aligned, and on the synthetic volume's scale.
        difference: Synthetic minus acquired, in `unit`.
        table: The measures of each region, rounded for reading.
        plot: The error of each slice.
        figures: By region, the measures in full: "mae", "psnr", "ssim" and others.
        unit: "grey levels", of which there are 255, or "HU".
        alignment: How the two were aligned, in words.
        scale: How their intensities were matched, in words.
        warnings: What the user should know.
    """

    synthetic: VolumeNode
    acquired: VolumeNode
    difference: VolumeNode
    table: slicer.vtkMRMLTableNode
    plot: slicer.vtkMRMLPlotChartNode
    figures: dict[str, dict[str, float | None]]
    unit: str
    alignment: str
    scale: str
    warnings: tuple[str, ...]

    @property
    def head(self) -> dict[str, float | None]:
        """The figures over the head."""
        return self.figures["head"]


def compare(
    result: VolumeNode,
    acquired: VolumeNode,
    alignment: str | slicer.vtkMRMLTransformNode,
    regions: slicer.vtkMRMLNode | None,
    options: dict[str, Any],
) -> Steps[Comparison]:
    """The `options` are those of `mrsynth.evaluate`."""
    given = None if isinstance(alignment, str) else alignment
    how = "aligned" if given else alignment
    before, moved = Placement.of(result), Placement.of(acquired, given)
    with scratch_folder() as folder:
        arguments = yield from _send_pair(result, acquired, given, regions, folder)
        if (how != "aligned" or options["report"]) and (source := results.overlying_source(result)):
            arguments["source"] = yield from transfer.send_node(source, folder)
        try:
            answer = yield Request("review.compare", {**arguments, **options, "alignment": how}, folder)
        finally:
            if options["report"]:
                sweep_drafts(options["report"])
        aligned, difference = yield from transfer.receive_all([answer["acquired"], answer["difference"]])
    check_unchanged(result, before)
    check_unchanged(acquired, moved)
    answer["alignment"] = _("by the given transform") if given else answer["alignment"]
    name = _("{name} matched").format(name=acquired.GetName())
    replaced, matched = nodes.images_of(result), nodes.add_resampled(aligned, name, acquired)
    found = _add_comparison(result, matched, difference, answer, same_grid=False)
    nodes.rename(matched, name)  # the earlier copy, which had that name, is gone now
    # Comparing with the matched copy of an earlier comparison has just removed that copy.
    result.SetNodeReferenceID(tags.COMPARED_WITH, acquired.GetID() if acquired.GetScene() else None)
    result.SetNodeReferenceID(tags.GIVEN_TRANSFORM, given and given.GetID())
    result.SetAttribute(tags.ALIGNMENT, how)
    yield from nodes.release(replaced)
    return found


def _send_pair(
    result: VolumeNode,
    acquired: VolumeNode,
    given: slicer.vtkMRMLTransformNode | None,
    regions: slicer.vtkMRMLNode | None,
    folder: Path,
) -> Steps[dict[str, Any]]:
    on_acquired, sent = bool(regions) and drawn_on(regions, acquired), {}
    for name, mask in masks(regions, given if on_acquired else None) if regions else ():
        sent[name] = yield from transfer.send(mask, folder, is_mask=True)
    return {
        "synthetic": (yield from transfer.send_node(result, folder)),
        "acquired": (yield from transfer.send_node(acquired, folder, Placement.of(acquired, given))),
        "patients": patients_of(result, acquired),
        "masks": sent,
        "masks_on_acquired": on_acquired,
    }


def reverse_model(result: VolumeNode | None, models: list[ModelInfo]) -> ModelInfo | None:
    """The model that made `result`, if it is among `models` and has a reverse generator."""
    model = results.model_of(result, models)
    return model if model and model.description.has_reverse else None


def check_cycle(result: VolumeNode, model: str | Path | None, device: str) -> Steps[Comparison]:
    before = Placement.of(result)
    if not (info := reverse_model(result, [find_model(model)] if model else list_models())):
        raise MRSynthError(_("The cycle check needs the model that made this result, with a reverse generator."))
    if not (source := results.overlying_source(result)):
        raise MRSynthError(_("The cycle check needs this result's source, lying where the result does."))
    with scratch_folder() as folder:
        sent = yield from transfer.send_node(result, folder, own_slices=True)
        arguments = {"source": (yield from transfer.send_node(source, folder, own_slices=True)), "synthetic": sent}
        options = {"model": info.path.absolute(), "device": device}
        answer = yield Request("review.check_cycle", {**arguments, **options}, folder)
        image, aligned, difference = yield from transfer.receive_all(
            answer[name] for name in ("rebuilt", "acquired", "difference")
        )
    check_unchanged(result, before)
    same_grid = not sent.is_resampled
    nodes.remove_attached(result, (tags.CYCLE,))
    nodes.attach(result, tags.CYCLE, rebuilt := add_synthetic(image, result, same_grid))
    display.show_as_image(rebuilt, image.provenance)
    matched = nodes.add_volume(aligned, _("{name} matched").format(name=source.GetName()), result, same_grid=same_grid)
    return _add_comparison(rebuilt, matched, difference, answer, same_grid)


def _add_comparison(
    result: VolumeNode, acquired: VolumeNode, received: transfer.Received, answer: dict[str, Any], same_grid: bool
) -> Comparison:
    nodes.remove_attached(result, tags.COMPARISON_ROLES)
    difference = nodes.add_volume(received, tags.title(received.provenance or UNKNOWN), result, same_grid=same_grid)
    difference.SetAttribute(tags.UNIT, answer["unit"])
    display.show_as_map(difference, _("Difference"), answer["unit"], answer["colour_range"], signed=True)
    display.set_window(acquired, *display.window_of(result))
    header, rows = answer["main_table"]  # it ends with the count of voxels, whose digits need the most room
    table, main = tables.of_figures(*answer["table"]), tables.of_figures(header[:-1], [row[:-1] for row in rows])
    table.SetDescription("\n".join([answer["alignment"], answer["scale"], *answer["warnings"]]))
    measure = _("MAE over the head ({unit})").format(unit=answer["unit"])
    errors = tables.new_table([_("Superior (mm)"), measure], answer["slice_errors"])
    nodes.add_beside(table, _("Metrics of {name}").format(name=result.GetName()), result)
    nodes.add_beside(main, _("Main metrics of {name}").format(name=result.GetName()), result)
    nodes.add_beside(errors, _("Slice errors of {name}").format(name=result.GetName()), result)
    plot = tables.add_line_plot(errors, _("Error per slice"))
    plot.SetYAxisRangeAuto(False)
    plot.SetYAxisRange(0, 1.1 * max((mae for _height, mae in answer["slice_errors"]), default=0) or 1)
    for role, node in (
        (tags.ACQUIRED, acquired),
        (tags.DIFFERENCE, difference),
        (tags.METRICS, table),
        (tags.MAIN_METRICS, main),
        (tags.PLOT, plot),
        (tags.PLOT_SERIES, plot.GetPlotSeriesNode()),
        (tags.SLICE_ERRORS, errors),
    ):
        nodes.attach(result, role, node)
    words = answer["unit"], answer["alignment"], answer["scale"], tuple(answer["warnings"])
    return Comparison(result, acquired, difference, table, plot, answer["figures"], *words)


def add_absolute_difference(result: VolumeNode) -> Steps[VolumeNode]:
    signed = result.GetNodeReference(tags.DIFFERENCE)
    before = Placement.of(signed)
    image, voxels = transfer.new_image(before.voxels.shape, before.voxels.dtype)
    for slab in transfer.slabs(voxels):
        np.abs(before.voxels[slab], out=voxels[slab])
        yield None
    check_unchanged(signed, before)
    received = transfer.Received(image, matrix_of(signed), tags.provenance(signed))
    absolute = nodes.add_volume(received, _("absolute difference"), signed, same_grid=True)
    unit = signed.GetAttribute(tags.UNIT) or _("grey levels")
    display.show_as_map(absolute, _("Absolute"), unit, display.window_of(signed)[1])
    nodes.attach(result, tags.ABSOLUTE_DIFFERENCE, absolute)
    return absolute
