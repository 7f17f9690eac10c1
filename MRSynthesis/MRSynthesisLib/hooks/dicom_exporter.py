"""Slicer's Export to DICOM, for synthetic volumes. Its own exporter would label them as original images."""

import functools
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _

from mrsynth.core.errors import MRSynthError
from MRSynthesisLib.jobs import shared_runner
from MRSynthesisLib.scene import tags
from MRSynthesisLib.work.export import export, new_series_folder

NAME = "MRSynthesis"
CONFIDENCE = 0.95  # Slicer's exporter of scalar volumes has 0.5
PLAIN_EXPORTER = "DICOMScalarVolumePlugin"
DATABASE_FOLDER = "DICOMExportTemp_"  # how the folder begins through which the dialog fills the database
# What the dialog shows and lets the user edit, such as to leave the patient's name out.
ATTRIBUTES = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyID", "StudyDate", "StudyTime", "StudyDescription"),
)


def register() -> None:
    try:
        from DICOMLib import DICOMPlugin
    except ImportError:  # an application without the DICOM module
        return
    plugins = slicer.modules.dicomPlugins = getattr(slicer.modules, "dicomPlugins", {})
    plugins[NAME] = type("MRSynthesisDICOMPlugin", (SyntheticExporter, DICOMPlugin), {})
    if plain := plugins.get(PLAIN_EXPORTER):
        _divert(plain)


def _divert(plugin: Any) -> None:
    """The dialog offers Slicer's exporter too, and scripts call it. It hands synthetic volumes over to ours."""
    export_plainly = plugin.export

    @functools.wraps(export_plainly)
    def export_each(self: Any, exportables: list[Any]) -> str:
        ours = [one for one in exportables if tags.is_own_volume(_node_of(one.subjectHierarchyItemID))]
        return SyntheticExporter().export(ours) or export_plainly(self, [one for one in exportables if one not in ours])

    plugin.export = export_each


class SyntheticExporter:
    """The exporting half of a `DICOMPlugin`."""

    def __init__(self) -> None:
        super().__init__()
        self.loadType = _("Synthetic image (MR Synthesis)")

    def examineForExport(self, item: int) -> list[Any]:
        if not tags.is_own_volume(_node_of(item)):
            return []
        exportable = slicer.qSlicerDICOMExportable()
        exportable.name, exportable.tooltip = self.loadType, _("Writes a series that is marked as synthetic.")
        exportable.subjectHierarchyItemID, exportable.pluginClass, exportable.confidence = item, NAME, CONFIDENCE
        return [exportable]

    def export(self, exportables: list[Any]) -> str:
        """Each series goes into a new folder of its own. Returns the cause of a failure, or else an empty text."""
        try:
            for exportable in exportables:
                node = _node_of(exportable.subjectHierarchyItemID)
                folder = new_series_folder(Path(exportable.directory), node)
                shared_runner().start(export(node, folder, False, _attributes(exportable))).wait()
                if folder.parent.name.startswith(DATABASE_FOLDER):
                    _move_up(folder, exportable.subjectHierarchyItemID)
        except MRSynthError as error:
            return str(error)
        return ""


def _move_up(folder: Path, item: int) -> None:
    """The dialog removes the files that it has imported, but would leave a subfolder with the patient's name in it."""
    for file in list(folder.iterdir()):
        file.rename(folder.parent / f"{item}-{file.name}")
    folder.rmdir()


def _node_of(item: int) -> slicer.vtkMRMLNode | None:
    return slicer.mrmlScene.GetSubjectHierarchyNode().GetItemDataNode(item)


def _attributes(exportable: Any) -> dict[str, str]:
    """Without the words that Slicer's DICOM loader puts in the place of an empty value."""
    stand_ins = ("No name", "No study description", f"Patient-{exportable.tag('StudyInstanceUID')}")
    values = {keyword: exportable.tag(keyword) for keyword in ATTRIBUTES}
    return {keyword: "" if value in stand_ins else value for keyword, value in values.items()}
