"""Synthesis, of a volume in the scene or of files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import slicer
from slicer.i18n import tr as _

from mrsynth.core.errors import MRSynthError
from mrsynth.core.scales import MR_UNIT
from mrsynth.models.catalogue import DEFAULT_MODEL, find_model, list_models
from mrsynth.models.description import EXPECTED_ERROR, ModelInfo
from mrsynth.outputs.scratch import scratch_folder, sweep
from MRSynthesisLib.scene import anatomy, display, nodes, origins, results, tags, transfer
from MRSynthesisLib.scene.placement import Placement, has_image, matrix_of
from MRSynthesisLib.steps import Request, Steps

VolumeNode: TypeAlias = slicer.vtkMRMLScalarVolumeNode

SAME_VALUE = 0.5  # in HU, or in thousandths of the brain's level
GLANCE_VOXELS = 256  # a side; enough to tell what kind of scan it is


@dataclass(frozen=True)
class SynthesisOptions:
    """As `MRSynthesisLogic.synthesize` describes them."""

    further: Mapping[str, VolumeNode] = field(default_factory=dict)
    output: VolumeNode | None = None
    all_targets: bool = False
    device: str = "auto"
    expected_error: bool = True
    allow: tuple[str, ...] = ()
    spacing: float | None = None
    anatomy: bool = False


def choose_model(source: VolumeNode, prefer: str) -> Steps[ModelInfo | None]:
    """A model that needs further sources is chosen only if it is the preferred one."""
    candidates: dict[str, ModelInfo] = {}
    for model in sorted(list_models(), key=lambda model: model.name != prefer):
        if model.name == prefer or len(model.description.sources) == 1:
            candidates.setdefault(str(model.path), model)
    with scratch_folder() as folder:
        volume = yield from transfer.send_node(source, folder, Placement.of(source).thinned(GLANCE_VOXELS), True)
        path = yield Request("synthesis.choose_model", {"source": volume, "models": list(candidates)})
    return candidates.get(path)


def synthesize(source: VolumeNode, model: ModelInfo, options: SynthesisOptions) -> Steps[list[VolumeNode]]:
    """One result for each target that is made. The output, if there is one, takes the first."""
    _check_output(options.output, source, *options.further.values())
    model.check_further_sources([contrast.lower() for contrast in options.further])
    placement = Placement.of(source)
    targets = None if options.all_targets else [model.target]
    received, labels, same_grid = yield from run_model(source, model, targets, options)
    _check_output(options.output, source)
    made: list[VolumeNode] = []
    replaced = nodes.images_of(options.output)
    for image, *errors in received:
        if made:
            yield None
        output = None if made else options.output
        result = (yield from _same_result(image, source)) if options.all_targets and not output else None
        check_unchanged(source, placement)
        result = result or _add_result(image, source, same_grid, output, options.spacing)
        result.SetAttribute(tags.SOURCE_CONTRAST, model.description.source)
        if errors and not result.GetNodeReference(tags.EXPECTED_ERROR):
            add_expected_error(errors[0], result, same_grid)
        made.append(result)
    if labels:
        segmentation = anatomy.add(labels[0], source, same_grid)
        for result in made:
            result.SetNodeReferenceID(tags.ANATOMY, segmentation.GetID())
    anatomy.place_in_views()
    yield from nodes.release(replaced)
    return made


def run_model(
    source: VolumeNode, model: ModelInfo, targets: Sequence[str] | None, options: SynthesisOptions
) -> Steps[tuple[list[list[transfer.Received]], list[transfer.Received], bool]]:
    """The image and any expected error of each of the `targets`, or of all; any labels; and whether all of these have
    the source's grid."""
    further, received = {}, []
    with scratch_folder() as folder:
        sent = yield from transfer.send_node(source, folder, own_slices=not (options.further or options.spacing))
        for contrast, node in options.further.items():
            further[contrast] = yield from transfer.send_node(node, folder)
        arguments = {
            "source": sent,
            "further": further,
            "patients": patients_of(source, *options.further.values()),
            "model": model.path.absolute(),
            "targets": targets,
            "device": options.device,
            "uncertainty": options.expected_error and EXPECTED_ERROR in model.description.architecture.outputs,
            "allow": options.allow,
            "spacing": options.spacing,
            "labels": options.anatomy,
        }
        answer = yield Request("synthesis.synthesize", arguments, folder)
        for volumes in answer["targets"]:
            received.append((yield from transfer.receive_all(volumes)))
        labels = yield from transfer.receive_all([answer["labels"]])
    return received, labels, not (sent.is_resampled or options.spacing)


def _same_result(image: transfer.Received, source: VolumeNode) -> Steps[VolumeNode | None]:
    """An earlier result that is this very image, so that making all contrasts after one adds only the others."""
    voxels = image.voxels
    for result in results.of_source(source):
        if tags.provenance(result) != image.provenance or result.GetImageData().GetExtent() != image.image.GetExtent():
            continue
        held = Placement.of(result)
        for slab in transfer.slabs(voxels):
            if not np.allclose(held.voxels[slab], voxels[slab], atol=SAME_VALUE):
                break
            yield None
        else:
            return result if result.GetScene() else None
    return None


def _add_result(
    image: transfer.Received, source: VolumeNode, same_grid: bool, output: VolumeNode | None, spacing: float | None
) -> VolumeNode:
    if output:
        nodes.remove_attached(output, tags.ALL_ROLES)
        output.RemoveNodeReferenceIDs(tags.COMPARED_WITH)
        output.RemoveNodeReferenceIDs(tags.ANATOMY)
        output.SetAndObserveStorageNodeID(None)  # saving must not offer the file of the earlier result
    result = add_synthetic(image, source, same_grid, output, _(" at {mm:g} mm").format(mm=spacing) if spacing else "")
    result.SetAttribute(tags.SPACING, spacing and str(spacing))
    display.show_as_image(result, image.provenance)
    return result


def add_expected_error(received: transfer.Received, result: VolumeNode, same_grid: bool) -> None:
    error = add_synthetic(received, result.GetNodeReference(tags.SOURCE), same_grid)
    nodes.attach(result, tags.EXPECTED_ERROR, error)
    # At the end, since the Data Probe shows only the two ends of a name.
    nodes.rename(error, _("{name}, expected error").format(name=result.GetName()))
    unit = (received.provenance and received.provenance.unit) or _("brain = {level:.0f}").format(level=MR_UNIT)
    display.show_as_map(error, _("Expected error"), unit, display.round_up(nodes.bright_level(error, 0.99)))


def add_synthetic(
    received: transfer.Received, source: VolumeNode, same_grid: bool, node: VolumeNode | None = None, grid: str = ""
) -> VolumeNode:
    """Add a synthetic volume, or refill `node`. With `same_grid` it takes its source's matrix and parent transform."""
    assert received.provenance is not None
    name = _("{what} from {source}").format(what=tags.title(received.provenance) + grid, source=source.GetName())
    node = nodes.add_volume(received, name, source, same_grid=same_grid, node=node)
    results.set_source(node, source, same_grid)
    return node


def patients_of(*volumes: VolumeNode) -> dict[str, Any]:
    """What the worker needs in order to tell whether the volumes are one patient's."""
    apart = origins.lie_under_different_patients(*volumes)
    return {"header_files": [origins.header_file(volume) for volume in volumes], "kept_apart": apart}


def check_unchanged(node: slicer.vtkMRMLVolumeNode, before: Placement) -> None:
    if not (
        has_image(node)
        and slicer.util.arrayFromVolume(node).shape == before.voxels.shape
        and np.array_equal(matrix_of(node), before.ijk_to_ras)
    ):
        raise MRSynthError(_("The input was removed or changed while the work ran. Start it again."))


def _check_output(output: VolumeNode | None, *inputs: VolumeNode) -> None:
    if output is None:
        return
    if output in inputs:
        raise MRSynthError(_("The output is also the input. Choose another output."))
    if output.GetClassName() != "vtkMRMLScalarVolumeNode" or (
        output.GetImageData() and output.GetAttribute(tags.KIND) != "image"
    ):
        raise MRSynthError(_("The output must be an empty scalar volume or an earlier result. No scan is overwritten."))


def synthesize_files(inputs: Sequence[Path], output: Path, options: dict[str, Any]) -> Steps[list[dict[str, Any]]]:
    """Paths go whole, since the worker's current folder may not be the script's."""
    model = find_model(options.get("model", DEFAULT_MODEL))
    options = options | {"model": model.path.absolute(), "target": options.get("target") or model.target}
    if options.get("further"):
        options["further"] = {contrast: Path(path).absolute() for contrast, path in options["further"].items()}
    places = {"output": output.absolute()}
    if options.get("uncertainty"):
        places["uncertainty"] = Path(options["uncertainty"]).absolute()
    arguments = {"inputs": [path.absolute() for path in inputs], **options, **places}
    try:
        return (yield Request("synthesis.synthesize_files", arguments))
    finally:
        for place in places.values():
            sweep_drafts(place)


def sweep_drafts(destination: Path) -> None:
    """Remove what a worker that was ended has left half written in `destination`, or in the nearest folder above."""
    sweep(destination)
    sweep(next(parent for parent in destination.parents if parent.exists()))
