"""A synthetic volume out of Slicer, with its mark."""

from dataclasses import dataclass
from pathlib import Path

import slicer
from slicer.i18n import tr as _

from mrsynth.errors import MRSynthError
from mrsynth.scratch import scratch_folder
from MRSynthesisLib.scene import origins, tags, transfer
from MRSynthesisLib.scene.placement import RAS_TO_LPS, Placement, apply
from MRSynthesisLib.steps import Request, Steps
from MRSynthesisLib.work.synthesis import sweep_drafts


@dataclass(frozen=True)
class Export:
    path: Path
    has_patient: bool = False  # the series carries the source's patient and study
    in_place: bool = False  # and its frame of reference


def export(node: slicer.vtkMRMLScalarVolumeNode, destination: Path) -> Steps[Export]:
    if not tags.provenance(node):
        raise MRSynthError(_("This volume is not marked as synthetic, and only synthetic volumes are exported."))
    placement, source = Placement.of(node), node.GetNodeReference(tags.SOURCE)
    source_files = []
    for name in origins.files(source) if source else ():  # one query of the DICOM database each
        source_files.append(name)
        yield None
    with scratch_folder() as folder:
        arguments = {
            "image": (yield from transfer.send_node(node, folder, placement)),
            "destination": destination,
            "source_files": list(dict.fromkeys(source_files)),
            "corners": apply(RAS_TO_LPS, placement.corners()).tolist(),
        }
        try:
            return Export(destination, **(yield Request("export", arguments)))
        finally:
            sweep_drafts(destination)
