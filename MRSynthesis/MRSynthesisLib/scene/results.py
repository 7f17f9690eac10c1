"""A synthetic volume and its source: what else was made from that, and whether the two still overlie."""

import json
from collections.abc import Iterable

import numpy as np
import slicer

from mrsynth.models.description import ModelInfo
from mrsynth.volumes.provenance import UNKNOWN
from MRSynthesisLib.scene import tags
from MRSynthesisLib.scene.placement import Placement, has_image

SAME_PLACE_MM = 0.01


def all_results() -> list[slicer.vtkMRMLScalarVolumeNode]:
    """The synthetic images that the module has made, oldest first."""
    volumes = slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")
    return [node for node in volumes if node.GetAttribute(tags.KIND) == "image"]


def contrasts_beside(result: slicer.vtkMRMLScalarVolumeNode) -> dict[str, slicer.vtkMRMLScalarVolumeNode]:
    """By its label, each contrast that was made from this result's source: the result itself, or else the newest."""
    source = result.GetNodeReference(tags.SOURCE)
    siblings = [node for node in all_results() if source and node.GetNodeReference(tags.SOURCE) is source]
    return {(tags.provenance(node) or UNKNOWN).label: node for node in [*siblings, result]}


def of_source(source: slicer.vtkMRMLVolumeNode) -> list[slicer.vtkMRMLScalarVolumeNode]:
    """The results that were made from `source` and still overlie it."""
    made = (node for node in all_results() if node.GetNodeReference(tags.SOURCE) is source)
    return [node for node in made if has_image(node) and overlying_source(node)]


def model_of(result: slicer.vtkMRMLScalarVolumeNode | None, models: Iterable[ModelInfo]) -> ModelInfo | None:
    """The one of `models` that made `result`."""
    made = tags.provenance(result) or UNKNOWN
    return next((model for model in models if (model.identity, model.target) == (made.identity, made.contrast)), None)


def set_source(result: slicer.vtkMRMLScalarVolumeNode, source: slicer.vtkMRMLVolumeNode, same_grid: bool) -> None:
    result.SetNodeReferenceID(tags.SOURCE, source.GetID())
    corners = None if same_grid else Placement.of(result).stored_index(Placement.of(source).corners())
    result.SetAttribute(tags.SOURCE_CORNERS, None if corners is None else json.dumps(corners.tolist()))


def source_corners(result: slicer.vtkMRMLScalarVolumeNode) -> np.ndarray:
    """Where the corners of the source would lie, in RAS mm, had it moved with the result since that was made."""
    placement, stored = Placement.of(result), result.GetAttribute(tags.SOURCE_CORNERS)
    return placement.world(np.array(json.loads(stored)) if stored else placement.corner_indices())


def overlying_source(result: slicer.vtkMRMLScalarVolumeNode) -> slicer.vtkMRMLScalarVolumeNode | None:
    """The result's source, unless it is gone, or the user has moved one without the other."""
    source = result.GetNodeReference(tags.SOURCE)
    if has_image(source) and np.allclose(Placement.of(source).corners(), source_corners(result), atol=SAME_PLACE_MM):
        return source
    return None
