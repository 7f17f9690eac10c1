"""Where a module hooks into Slicer's other modules: the menus, Sample Data, and the DICOM module."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

import slicer

from Testing.host.strict_qt import native


class DataModule:
    """Modules/Loadable/SubjectHierarchy/Widgets: qSlicerSubjectHierarchyPluginHandler.h and ScriptedPlugin.cxx."""

    def __init__(self):
        self._plugins = []

    def instance(self):  # static, Q_INVOKABLE
        return self

    def registerPlugin(self, plugin, /):  # Q_INVOKABLE; refuses a name that it has
        assert plugin.name and plugin.name not in [known.name for known in self._plugins]
        self._plugins.append(plugin)
        return True

    def menu_of(self, node):
        """For tests alone: the actions that scripted plugins show in a node's right-click menu, by their text."""
        item, shown = slicer.mrmlScene.GetSubjectHierarchyNode().GetItemByDataNode(node), {}
        for plugin in self._plugins:
            actions = list(map(native, plugin.implementation.itemContextMenuActions()))
            for action in actions:
                action.setVisible(False)  # hideAllContextMenuActions
            plugin.implementation.showContextMenuActionsForItem(item)
            shown |= {action.text(): action for action in actions if action.isVisible()}
        return shown


class ScriptedHierarchyPlugin:
    """qSlicerSubjectHierarchyScriptedPlugin: makes the class `<file name>SubjectHierarchyPlugin` of a loaded module."""

    __slots__ = ("implementation", "name")  # Q_PROPERTY(QString name ...)

    def __init__(self, parent, /):
        self.name = ""

    def setPythonSource(self, path, /):  # Q_INVOKABLE
        module = Path(path).stem
        self.implementation = getattr(sys.modules[module], f"{module}SubjectHierarchyPlugin")(self)
        return True


class DICOMPlugin:
    """Modules/Scripted/DICOMLib/DICOMPlugin.py"""

    def __init__(self):
        self.loadType, self.tags = "Generic DICOM", {}

    def examineForExport(self, subjectHierarchyItemID):
        return []


class DICOMScalarVolumePluginClass(DICOMPlugin):
    """Modules/Scripted/DICOMPlugins/DICOMScalarVolumePlugin.py, which labels any volume an original CT."""

    def examineForExport(self, subjectHierarchyItemID):
        return [Exportable("Scalar Volume", "", subjectHierarchyItemID, "DICOMScalarVolumePlugin", confidence=0.5)]

    def export(self, exportables):
        for exportable in exportables:
            (folder := Path(exportable.directory, f"ScalarVolume_{exportable.subjectHierarchyItemID}")).mkdir()
            (folder / "IMG0001.dcm").write_text("ORIGINAL")
        return ""


@dataclass(slots=True)
class Exportable:
    """Modules/Scripted/DICOMLib/Widgets/qSlicerDICOMExportable.h"""

    name: str = ""
    tooltip: str = ""
    subjectHierarchyItemID: int = 0
    pluginClass: str = ""
    directory: str = ""
    confidence: float = 0.0
    tags: dict = field(default_factory=dict)

    def tag(self, name, /):  # Q_INVOKABLE; empty if there is none
        return self.tags.get(name, "")


def export_to_dicom(node, folder, choice="", **edits):
    """The Export to DICOM dialog: DICOMLib/Widgets/qSlicerDICOMExportDialog.cxx. Returns its error text.

    `choice` names the exporter. Without one the dialog is left at its first.
    """
    hierarchy, constants = slicer.mrmlScene.GetSubjectHierarchyNode(), slicer.vtkMRMLSubjectHierarchyConstants
    item, plugins = hierarchy.GetItemByDataNode(node), slicer.modules.dicomPlugins
    offers = [offer for plugin in plugins.values() for offer in plugin().examineForExport(item)]
    best = max(offers, key=lambda offer: (offer.name == choice, offer.confidence))
    # qSlicerDICOMTagEditorWidget.cxx fills these from the items above the series, and lets the user edit them.
    for level, names in ("Patient", constants.GetDICOMPatientTagNames()), ("Study", constants.GetDICOMStudyTagNames()):
        above = hierarchy.GetItemAncestorAtLevel(item, level)
        best.tags |= {name: hierarchy.GetItemAttribute(above, f"DICOM.{name}") for name in names}
    best.tags |= edits
    best.directory = str(folder)
    error = plugins[best.pluginClass]().export([best])
    assert isinstance(error, str)
    return error


def export_to_database(node, temporary):
    """The same dialog with "Export to folder" off: onExport. It tidies up files, but no subfolder."""
    from DICOMLib import DICOMUtils

    (folder := temporary / "DICOMExportTemp_20260101_120000").mkdir()
    if not (error := export_to_dicom(node, folder)):
        DICOMUtils.importDicom(str(folder), slicer.dicomDatabase, True)
    for file in filter(Path.is_file, folder.iterdir()):
        file.unlink()
    if not any(folder.iterdir()):
        folder.rmdir()
    return error
