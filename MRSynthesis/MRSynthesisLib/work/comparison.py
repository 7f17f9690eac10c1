"""A result against an acquired scan, or against its own source after a way there and back."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import slicer
from slicer.i18n import tr as _

from mrsynth.errors import MRSynthError
from mrsynth.models.catalogue import find_model, list_models
from mrsynth.models.description import ModelInfo
from mrsynth.scratch import scratch_folder
from mrsynth.volumes.provenance import UNKNOWN
from mrsynth.worker.messages import Doubt
from MRSynthesisLib.scene import display, nodes, origins, tables, tags, transfer
from MRSynthesisLib.scene.placement import Placement, has_image, matrix_of
from MRSynthesisLib.scene.regions import drawn_on, masks
from MRSynthesisLib.steps import Request, Steps
from MRSynthesisLib.work.synthesis import add_on_grid, check_unchanged

VolumeNode: TypeAlias = slicer.vtkMRMLScalarVolumeNode


@dataclass(frozen=True)
class Comparison:
    synthetic: VolumeNode
    acquired: VolumeNode  # aligned, and on the synthetic volume's scale
    difference: VolumeNode  # synthetic minus acquired, in grey levels of 255
    table: slicer.vtkMRMLTableNode  # a row for each measure, a column for each region
    plot: slicer.vtkMRMLPlotChartNode
    head: dict[str, float | None]  # the figures over the head: "mae", "psnr", "ssim", ...
    alignment: str
    scale: str
    warnings: tuple[str, ...]


def compare(
    result: VolumeNode,
    acquired: VolumeNode,
    alignment: str | slicer.vtkMRMLTransformNode,
    regions: slicer.vtkMRMLNode | None,
    brain: bool,
    force: bool,
) -> Steps[Comparison]:
    given = None if isinstance(alignment, str) else alignment
    how = "aligned" if given else alignment
    before, moved, source = Placement.of(result), Placement.of(acquired, given), result.GetNodeReference(tags.SOURCE)
    doubts = [_("The two scans belong to different patients.")] * origins.are_different_patients(result, acquired)
    if doubts and not force:
        raise Doubt(doubts[0])
    with scratch_folder() as folder:
        on_acquired = bool(regions) and drawn_on(regions, acquired) and not drawn_on(regions, result)
        arguments: dict[str, Any] = {
            "synthetic": (yield from transfer.send_node(result, folder)),
            "acquired": (yield from transfer.send_node(acquired, folder, moved)),
            "masks": {},
        }
        if how != "aligned" and _overlies(source, result):
            arguments["source"] = yield from transfer.send_node(source, folder)
        for name, mask in masks(regions, given if on_acquired else None) if regions else ():
            arguments["masks"][name] = replace((yield from transfer.send(mask, folder)), is_mask=True)
        options = {"alignment": how, "brain": brain, "masks_on_acquired": on_acquired, "force": force}
        answer = yield Request("compare", arguments | options, folder)
        for name in ("acquired", "difference"):
            answer[name] = yield from transfer.receive(answer[name])
    check_unchanged(result, before)
    check_unchanged(acquired, moved)
    answer["warnings"] += doubts
    answer["alignment"] = _("by the given transform") if given else answer["alignment"]
    matched = nodes.add_resampled(answer["acquired"], _("{name} matched").format(name=acquired.GetName()), acquired)
    found = _add_comparison(result, matched, answer, same_grid=False)
    # Comparing with the matched copy of an earlier comparison has just removed that copy.
    result.SetNodeReferenceID(tags.COMPARED_WITH, acquired.GetID() if acquired.GetScene() else None)
    result.SetNodeReferenceID(tags.GIVEN_TRANSFORM, given and given.GetID())
    result.SetAttribute(tags.ALIGNMENT, how)
    return found


def _overlies(source: VolumeNode | None, result: VolumeNode) -> bool:
    """Not so once the user has moved one without the other."""
    return has_image(source) and np.allclose(Placement.of(source).corners(), Placement.of(result).corners(), atol=0.01)


def reverse_model(result: VolumeNode | None, models: list[ModelInfo]) -> ModelInfo | None:
    """The model that made `result`, if it is among `models` and has a reverse generator."""
    made = tags.provenance(result) or UNKNOWN
    same = (model for model in models if (model.identity, model.description.target) == (made.identity, made.contrast))
    return next((model for model in same if model.description.has_reverse), None)


def check_cycle(result: VolumeNode, model: str | Path | None, device: str) -> Steps[Comparison]:
    before, source = Placement.of(result), result.GetNodeReference(tags.SOURCE)
    if not (info := reverse_model(result, [find_model(model)] if model else list_models())):
        raise MRSynthError(_("The cycle check needs the model that made this result, with a reverse generator."))
    if not _overlies(source, result):
        raise MRSynthError(_("The cycle check needs this result's source, lying where the result does."))
    with scratch_folder() as folder:
        arguments = {
            "source": (yield from transfer.send_node(source, folder, own_slices=True)),
            "synthetic": (yield from transfer.send_node(result, folder, own_slices=True)),
        }
        answer = yield Request("check_cycle", {**arguments, "model": info.path.absolute(), "device": device}, folder)
        for name in ("rebuilt", "acquired", "difference"):
            answer[name] = yield from transfer.receive(answer[name])
    check_unchanged(result, before)
    nodes.remove_attached(result, (tags.CYCLE,))
    nodes.attach(result, tags.CYCLE, rebuilt := add_on_grid(answer["rebuilt"], result))
    name = _("{name} matched").format(name=source.GetName())
    matched = nodes.add_volume(answer["acquired"], name, result, same_grid=True)
    return _add_comparison(rebuilt, matched, answer, same_grid=True)


def _add_comparison(result: VolumeNode, acquired: VolumeNode, answer: dict[str, Any], same_grid: bool) -> Comparison:
    nodes.remove_attached(result, tags.COMPARISON_ROLES)
    name = tags.title(answer["difference"].provenance)
    difference = nodes.add_volume(answer["difference"], name, result, same_grid=same_grid)
    display.show_as_map(difference, _("Synthetic - acquired"), answer["colour_range"], signed=True)
    for volume in (result, acquired):
        display.set_window(volume, *answer["window"])
    # Turned on its side, the table fits a narrow view. Its last column, the scale, is the same for every region.
    header, rows = answer["table"]
    measures = [[header[at], *(row[at] for row in rows), answer["scale"]] for at in range(1, len(header) - 1)]
    table = tables.new_table([_("Measure"), *(row[0] for row in rows), _("Scale")], measures)
    table.SetDescription("\n".join([answer["alignment"], *answer["warnings"]]))
    errors = tables.new_table([_("Superior (mm)"), _("MAE over the head")], answer["slice_errors"])
    nodes.add_beside(table, _("Metrics of {name}").format(name=result.GetName()), result)
    nodes.add_beside(errors, _("Slice errors of {name}").format(name=result.GetName()), result)
    plot = tables.add_line_plot(errors, _("Error per slice"))
    plot.SetYAxisRangeAuto(False)
    plot.SetYAxisRange(0, 1.1 * max((mae for _height, mae in answer["slice_errors"]), default=0) or 1)
    made = (acquired, difference, table, plot, plot.GetPlotSeriesNode(), errors)
    roles = (tags.ACQUIRED, tags.DIFFERENCE, tags.METRICS, tags.PLOT, tags.PLOT_SERIES, tags.SLICE_ERRORS)
    for role, node in zip(roles, made, strict=True):
        nodes.attach(result, role, node)
    words = answer["alignment"], answer["scale"], tuple(answer["warnings"])
    return Comparison(result, acquired, difference, table, plot, answer["head"], *words)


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
    display.show_as_map(absolute, _("Absolute difference"), display.window_of(signed)[1])
    nodes.attach(result, tags.ABSOLUTE_DIFFERENCE, absolute)
    return absolute
