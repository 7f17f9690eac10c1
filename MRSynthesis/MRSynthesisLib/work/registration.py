"""Registration of two volumes in the scene."""

from dataclasses import dataclass

import numpy as np
import slicer
from slicer.i18n import tr as _

from mrsynth.core.errors import MRSynthError
from mrsynth.outputs.scratch import scratch_folder
from MRSynthesisLib.scene import display, nodes, transfer
from MRSynthesisLib.scene.placement import RAS_TO_LPS, Placement
from MRSynthesisLib.steps import Request, Steps
from MRSynthesisLib.work.synthesis import check_unchanged, patients_of


@dataclass(frozen=True)
class Registration:
    """The nodes that a registration adds.

    Attributes:
        transform: Takes the moving volume from where it now lies onto the fixed one.
        volume: The moving volume on the fixed one's grid.
        warnings: Which checks were overridden.
    """

    transform: slicer.vtkMRMLLinearTransformNode
    volume: slicer.vtkMRMLScalarVolumeNode
    warnings: tuple[str, ...]


def register(
    fixed: slicer.vtkMRMLScalarVolumeNode,
    moving: slicer.vtkMRMLScalarVolumeNode,
    kind: str,
    brain: bool,
    allow: tuple[str, ...],
) -> Steps[Registration]:
    if fixed is moving:
        raise MRSynthError(_("Choose two different volumes."))
    before = Placement.of(moving)
    with scratch_folder() as folder:
        arguments = {
            "fixed": (yield from transfer.send_node(fixed, folder)),
            "moving": (yield from transfer.send_node(moving, folder)),
            "patients": patients_of(fixed, moving),
        }
        answer = yield Request("review.register", {**arguments, "kind": kind, "brain": brain, "allow": allow}, folder)
        received = yield from transfer.receive(answer["volume"])
    check_unchanged(moving, before)
    names = {"moving": moving.GetName(), "fixed": fixed.GetName()}
    transform = nodes.add_beside(slicer.vtkMRMLLinearTransformNode(), _("{moving} to {fixed}").format(**names), moving)
    slicer.util.updateTransformMatrixFromArray(transform, RAS_TO_LPS @ np.linalg.inv(answer["matrix"]) @ RAS_TO_LPS)
    registered = nodes.add_resampled(received, _("{moving} registered to {fixed}").format(**names), moving)
    if not moving.GetDisplayNode():
        display.show_as_image(registered, received.provenance)
    else:
        display.set_window(registered, *display.window_of(moving))
    return Registration(transform, registered, tuple(answer["warnings"]))
