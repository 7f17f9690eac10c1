"""Synthesis, of a volume in the scene or of files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import slicer
from slicer.i18n import tr as _

from mrsynth.errors import MRSynthError
from mrsynth.models.catalogue import DEFAULT_MODEL, find_model, list_models
from mrsynth.models.description import EXPECTED_ERROR, ModelInfo, read_info
from mrsynth.scratch import scratch_folder, sweep
from MRSynthesisLib.scene import display, nodes, tags, transfer
from MRSynthesisLib.scene.placement import Placement, has_image, matrix_of
from MRSynthesisLib.steps import Request, Steps

GLANCE_VOXELS = 256  # a side; enough to tell what kind of scan it is


def choose_model(source: slicer.vtkMRMLScalarVolumeNode, prefer: str) -> Steps[ModelInfo | None]:
    models = sorted(list_models(), key=lambda model: model.name != prefer)
    with scratch_folder() as folder:
        volume = yield from transfer.send_node(source, folder, Placement.of(source).thinned(GLANCE_VOXELS), True)
        path = yield Request("choose_model", {"source": volume, "models": [model.path for model in models]})
    return read_info(Path(path)) if path else None


def synthesize(
    source: slicer.vtkMRMLScalarVolumeNode,
    model: str | Path,
    output: slicer.vtkMRMLScalarVolumeNode | None,
    device: str,
    expected_error: bool,
    force: bool,
) -> Steps[slicer.vtkMRMLScalarVolumeNode]:
    _check_output(output, source)
    info = find_model(model)
    placement = Placement.of(source)
    with scratch_folder() as folder:
        arguments = {
            "source": (yield from transfer.send_node(source, folder, placement, own_slices=True)),
            "model": info.path.absolute(),
            "device": device,
            "expected_error": expected_error and EXPECTED_ERROR in info.description.architecture.outputs,
            "force": force,
        }
        image, error = yield Request("synthesize", arguments, folder)
        image = yield from transfer.receive(image)
        error = (yield from transfer.receive(error)) if error else None
    check_unchanged(source, placement)
    _check_output(output, source)
    if output:
        nodes.remove_attached(output, tags.ALL_ROLES)
        output.RemoveNodeReferenceIDs(tags.COMPARED_WITH)
        output.SetAndObserveStorageNodeID(None)  # saving must not offer the file of the earlier result
    result = add_on_grid(image, source, output)
    result.SetAttribute(tags.SOURCE_CONTRAST, info.description.source)
    display.show_as_image(result, info.description.target)
    if error:
        nodes.attach(result, tags.EXPECTED_ERROR, error_map := add_on_grid(error, source))
        display.show_as_map(error_map, _("Expected error"), nodes.bright_level(error_map, 0.99))
    return result


def add_on_grid(
    received: transfer.Received, source: slicer.vtkMRMLVolumeNode, node: slicer.vtkMRMLScalarVolumeNode | None = None
) -> slicer.vtkMRMLScalarVolumeNode:
    """Add a synthetic volume that has the slices, matrix and parent transform of its source."""
    assert received.provenance is not None
    name = _("{what} from {source}").format(what=tags.title(received.provenance), source=source.GetName())
    node = nodes.add_volume(received, name, source, same_grid=True, node=node)
    node.SetNodeReferenceID(tags.SOURCE, source.GetID())
    return node


def check_unchanged(node: slicer.vtkMRMLVolumeNode, before: Placement) -> None:
    if not (
        has_image(node)
        and slicer.util.arrayFromVolume(node).shape == before.voxels.shape
        and np.array_equal(matrix_of(node), before.ijk_to_ras)
    ):
        raise MRSynthError(_("The input was removed or changed while the work ran. Start it again."))


def _check_output(output: slicer.vtkMRMLScalarVolumeNode | None, source: slicer.vtkMRMLScalarVolumeNode) -> None:
    if output is None:
        return
    if output is source:
        raise MRSynthError(_("The output is also the input. Choose another output."))
    if output.GetClassName() != "vtkMRMLScalarVolumeNode" or (
        output.GetImageData() and output.GetAttribute(tags.KIND) != "image"
    ):
        raise MRSynthError(_("The output must be an empty scalar volume or an earlier result. No scan is overwritten."))


def synthesize_files(inputs: Sequence[Path], output: Path, options: dict[str, Any]) -> Steps[list[dict[str, Any]]]:
    """Paths go whole, since the worker's current folder may not be the script's."""
    options = options | {"model": find_model(options.get("model", DEFAULT_MODEL)).path.absolute()}
    places = {"output": output.absolute()}
    if options.get("uncertainty"):
        places["uncertainty"] = Path(options["uncertainty"]).absolute()
    try:
        return (
            yield Request("synthesize_files", {"inputs": [path.absolute() for path in inputs], **options, **places})
        )
    finally:
        for place in places.values():
            sweep_drafts(place)


def sweep_drafts(destination: Path) -> None:
    """Remove what a worker that was ended has left half written in or beside `destination`."""
    sweep(destination)
    sweep(destination.parent)
