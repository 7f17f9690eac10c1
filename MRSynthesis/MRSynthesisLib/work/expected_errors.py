"""Expected errors that were left out when their results were made, since most are never looked at."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import slicer
from slicer.i18n import tr as _

from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import Severity
from mrsynth.models.description import EXPECTED_ERROR, ModelInfo
from mrsynth.volumes.provenance import UNKNOWN
from MRSynthesisLib.scene import results, tags, transfer
from MRSynthesisLib.scene.placement import Placement, has_image
from MRSynthesisLib.steps import Steps
from MRSynthesisLib.work.synthesis import SynthesisOptions, add_expected_error, run_model

VolumeNode: TypeAlias = slicer.vtkMRMLScalarVolumeNode

SAME_IMAGE = 0.01  # the mean difference, as a share of the mean; another processor's rounding stays far below it


def able_model(result: VolumeNode, models: Iterable[ModelInfo]) -> ModelInfo | None:
    """The model that made `result`, if it is among `models` and can still make the expected error."""
    model = results.model_of(result, models)
    is_able = model and EXPECTED_ERROR in model.description.architecture.outputs and len(model.description.sources) == 1
    return model if is_able and has_image(result.GetNodeReference(tags.SOURCE)) else None


def add_missing(result: VolumeNode, models: list[ModelInfo], device: str) -> Steps[None]:
    """Run the model again, for `result` and for the other contrasts that it has made from that source."""
    if result.GetNodeReference(tags.EXPECTED_ERROR):
        return
    if not (model := able_model(result, models)) or not (source := results.overlying_source(result)):
        raise MRSynthError(_("This result has no expected error. Making one needs its model, and its source in place."))
    marks = {node: tags.provenance(node) or UNKNOWN for node in results.contrasts_beside(result).values()}
    spacing = result.GetAttribute(tags.SPACING)
    lacking = {
        made.contrast: node
        for node, made in marks.items()
        if (made.identity, node.GetAttribute(tags.SPACING)) == (model.identity, spacing)
        and not node.GetNodeReference(tags.EXPECTED_ERROR)
    }
    allow = tuple(notice.code for notice in tags.warnings(result) if notice.severity is Severity.FORCED)
    options = SynthesisOptions(device=device, allow=allow, spacing=spacing and float(spacing))
    received, _labels, same_grid = yield from run_model(source, model, list(lacking), options)
    for image, error in received:
        node = lacking[(image.provenance or UNKNOWN).contrast]
        if has_image(node) and results.overlying_source(node) and _is_same_image(node, image):
            add_expected_error(error, node, same_grid)
        elif node is result:
            raise MRSynthError(_("The source no longer gives this result: one has been changed. Synthesize it again."))


def _is_same_image(node: VolumeNode, image: transfer.Received) -> bool:
    held, fresh = Placement.of(node).voxels, image.voxels
    if held.shape != fresh.shape:
        return False
    sample = tuple(slice(None, None, -(-length // 64)) for length in held.shape)
    return bool(np.abs(held[sample] - fresh[sample]).mean() <= SAME_IMAGE * np.abs(fresh[sample]).mean())
