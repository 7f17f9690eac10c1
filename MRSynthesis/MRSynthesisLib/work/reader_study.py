"""A blinded reader study: its cases from the scene, and its trials in the views."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import slicer
from slicer.i18n import tr as _

from mrsynth.core.errors import MRSynthError
from mrsynth.evaluation import study
from mrsynth.models.catalogue import find_model
from mrsynth.models.description import ModelInfo
from mrsynth.outputs.scratch import scratch_folder
from MRSynthesisLib.scene import display, layouts, tags, transfer, views
from MRSynthesisLib.scene.placement import Placement
from MRSynthesisLib.steps import Request, Steps
from MRSynthesisLib.work.synthesis import sweep_drafts

TRIAL_ATTRIBUTE = "MRSynthesis.Trial"


def compared_results() -> list[slicer.vtkMRMLScalarVolumeNode]:
    """For each source, the last of its results that has been compared with an acquired scan."""
    compared = (node for node in _volumes() if node.GetNodeReference(tags.COMPARED_WITH))
    return list({source: node for node in compared if (source := node.GetNodeReference(tags.SOURCE))}.values())


def prepare(
    folder: Path,
    datasets: Sequence[str | Path],
    models: Sequence[str | Path | ModelInfo],
    device: str,
    options: dict[str, int],
) -> Steps[Path]:
    if not datasets and not compared_results():
        raise MRSynthError(_("Compare a result with its acquired scan first, or give a dataset."))
    with scratch_folder() as scratch:
        cases = []
        for result in () if datasets else compared_results():
            cases.append((yield from _send_case(result, scratch)))
        arguments = {
            "folder": folder,
            "cases": cases,
            "datasets": [Path(path).absolute() for path in datasets],
            "models": [(model.path.absolute(), model.target) for model in map(find_model, models)] if datasets else [],
            "device": device,
        }
        try:
            yield Request("review.prepare_study", arguments | options)
        finally:
            sweep_drafts(folder)
    return folder


def _send_case(result: slicer.vtkMRMLScalarVolumeNode, folder: Path) -> Steps[dict[str, Any]]:
    """With the newest result of each model that has made this contrast from this source."""
    source, acquired, given = map(result.GetNodeReference, (tags.SOURCE, tags.COMPARED_WITH, tags.GIVEN_TRANSFORM))
    marks = {node: made for node in _volumes() if (made := tags.provenance(node)) and made.kind == "image"}
    rivals = {
        made.model: node
        for node, made in marks.items()
        if node.GetNodeReference(tags.SOURCE) is source and made.contrast == marks[result].contrast
    }
    synthetic = {}
    for model, node in rivals.items():
        synthetic[model] = yield from transfer.send_node(node, folder)
    return {
        "source": (yield from transfer.send_node(source, folder)),
        "acquired": (yield from transfer.send_node(acquired, folder, Placement.of(acquired, given))),
        "synthetic": synthetic,
        "alignment": result.GetAttribute(tags.ALIGNMENT),
    }


def show_trial(trial: study.Trial) -> Steps[None]:
    """The unknown image's node is the same whatever it shows. So it has no mark, and is kept out of lists and files."""
    names = {"source": _("Source"), "unknown": _("Acquired or synthetic?"), study.ACQUIRED: _("Acquired")}
    remove_trial()
    shown = [
        _add_slice(names.get(panel, tags.PREFIX), pixels, trial.pixel_mm) for panel, pixels in trial.images.items()
    ]
    yield from views.show(layouts.BY_VIEW_COUNT[len(shown)], shown, shown[0])


def trial_nodes() -> list[slicer.vtkMRMLScalarVolumeNode]:
    return [node for node in _volumes() if node.GetAttribute(TRIAL_ATTRIBUTE)]


def remove_trial() -> None:
    for node in trial_nodes():
        slicer.mrmlScene.RemoveNode(node)


def _add_slice(name: str, pixels: np.ndarray, pixel_mm: float) -> slicer.vtkMRMLScalarVolumeNode:
    node = slicer.vtkMRMLScalarVolumeNode()
    node.SetName(name)
    node.SetAttribute(TRIAL_ATTRIBUTE, "1")
    node.SetHideFromEditors(True)
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(np.diag([-pixel_mm, -pixel_mm, 1, 1])))
    slicer.util.updateVolumeFromArray(node, pixels[None])
    slicer.mrmlScene.AddNode(node)
    display.set_window(node, 0, 255)
    for unsaved in (node, node.GetDisplayNode()):
        unsaved.SetSaveWithScene(False)
    return node


def _volumes() -> list[slicer.vtkMRMLScalarVolumeNode]:
    return slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")
