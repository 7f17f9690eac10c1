"""A synthetic volume out of Slicer, with its mark."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import slicer
from slicer.i18n import tr as _

from mrsynth.core.errors import MRSynthError
from mrsynth.outputs.scratch import scratch_folder
from mrsynth.volumes.formats import volume_suffix
from mrsynth.volumes.provenance import UNKNOWN
from MRSynthesisLib.scene import origins, results, tags, transfer
from MRSynthesisLib.scene.placement import RAS_TO_LPS, apply
from MRSynthesisLib.steps import Request, Steps
from MRSynthesisLib.work.synthesis import sweep_drafts


@dataclass(frozen=True)
class Export:
    """What was written.

    Attributes:
        path: The file or the series' folder; for the DICOM database, its folder.
        has_patient: The series carries the source's patient and study.
        in_place: It carries the source's frame of reference too.
    """

    path: Path
    has_patient: bool = False
    in_place: bool = False


def export(
    node: slicer.vtkMRMLScalarVolumeNode, destination: Path, overwrite: bool, attributes: Mapping[str, str]
) -> Steps[Export]:
    """`attributes` are the patient and study that a DICOM series is to have, by keyword."""
    if not tags.provenance(node):
        raise MRSynthError(_("This volume is not marked as synthetic, and only synthetic volumes are exported."))
    source, source_files = node.GetNodeReference(tags.SOURCE), []
    for name in origins.files(source) if source else ():  # one query of the DICOM database each
        source_files.append(name)
        yield None
    with scratch_folder() as folder:
        image = yield from transfer.send_node(node, folder)
        arguments = {
            "image": image,
            "destination": destination,
            "source_files": list(dict.fromkeys(source_files)),
            "overwrite": overwrite,
        }
        try:
            if volume_suffix(destination):
                yield Request("export.to_file", arguments)
                return Export(destination)
            arguments |= {"corners": apply(RAS_TO_LPS, results.source_corners(node)).tolist()}
            return Export(destination, **(yield Request("export.to_dicom", {**arguments, "attributes": attributes})))
        finally:
            sweep_drafts(destination)


def export_to_database(node: slicer.vtkMRMLScalarVolumeNode) -> Steps[Export]:
    database = getattr(slicer, "dicomDatabase", None)
    if database and not database.isOpen and slicer.util.mainWindow():
        _make_database()
    if not database or not database.isOpen:
        raise MRSynthError(_("No DICOM database is open. Open one in the DICOM module."))
    from DICOMLib import DICOMUtils

    with scratch_folder() as folder:
        written = yield from export(node, folder / "series", False, {})
        if not DICOMUtils.importDicom(str(written.path), database, True):
            raise MRSynthError(_("The DICOM database did not take the series. The application log has the cause."))
    return replace(written, path=Path(database.databaseDirectory))


def _make_database() -> None:
    """A fresh Slicer has none. This is how it makes one when a series is dropped on it."""
    from DICOM import DICOMFileDialog  # type: ignore[import-not-found]

    module = slicer.util.selectedModule()
    DICOMFileDialog.createDefaultDatabase()
    slicer.util.selectModule(module)


def file_stem(node: slicer.vtkMRMLNode) -> str:
    """A name for its files. Not from the node's name, which may hold the patient's."""
    made = tags.provenance(node) or UNKNOWN
    kind = [] if made.kind == "image" else made.kind.split()
    return "-".join("".join(filter(str.isalnum, word)) for word in ("synthetic", made.contrast, *kind))


def new_series_folder(parent: Path, node: slicer.vtkMRMLNode) -> Path:
    names = (file_stem(node) + (f"-{number}" if number > 1 else "") for number in count(1))
    return next(path for name in names if not (path := parent / name).exists())
