"""Slicer's Save and Export to file, for synthetic volumes.

The volume's own storage node writes it, so a saved scene is what it would have been, and needs neither the worker nor
any package. The mark is then put into the file's header.
"""

from pathlib import Path
from typing import Any

import slicer
import vtk
from slicer.i18n import tr as _

from mrsynth.core.errors import MRSynthError
from mrsynth.outputs.atomic import atomic_path
from mrsynth.volumes.formats import WRITABLE, volume_suffix
from mrsynth.volumes.provenance import UNKNOWN
from MRSynthesisLib.hooks.header_marks import copy_with_mark
from MRSynthesisLib.scene import tags

CONFIDENCE = 0.9  # Slicer's writer of volumes has 0.5


class SyntheticFileWriter:
    """A scripted file writer. Slicer has already asked the user before it lets one replace a file."""

    def __init__(self, parent: Any) -> None:
        self.parent = parent
        self._offered = vtk.vtkWeakReference()

    def description(self) -> str:
        return _("Synthetic volume")

    def fileType(self) -> str:
        return "MRSynthesisVolumeFile"

    def canWriteObjectConfidence(self, node: vtk.vtkObject | None) -> float:
        return CONFIDENCE if tags.is_own_volume(node) else 0.0

    def extensions(self, node: vtk.vtkObject | None) -> list[str]:
        """All of Slicer's formats under its own names, so that choosing none of them gets round the mark."""
        # Export to file writes a copy in a scene of its own. `write` gets only the copy's ID, which in the user's
        # scene is another node's. Slicer shows the copy itself here, just before.
        self._offered.Set(node if tags.is_own_volume(node) else None)
        if not self._offered.Get():
            return []
        storage = slicer.vtkMRMLVolumeArchetypeStorageNode()
        storage.SetScene(slicer.mrmlScene)  # it knows the formats
        formats = storage.GetSupportedWriteFileTypes()
        return [formats.GetValue(index) for index in range(formats.GetNumberOfValues())]

    def write(self, properties: dict[str, Any]) -> bool:
        node = self._offered.Get()
        try:
            if not node or node.GetID() != properties["nodeID"]:
                raise MRSynthError(_("This file type is for synthetic volumes alone."))
            _write(node, Path(properties["fileName"]), properties)
        except MRSynthError as error:
            self.parent.userMessages().AddMessage(vtk.vtkCommand.ErrorEvent, str(error))
            return False
        self.parent.writtenNodes = [node.GetID()]
        return True


def _write(node: slicer.vtkMRMLScalarVolumeNode, path: Path, properties: dict[str, Any]) -> None:
    if (suffix := volume_suffix(path)) not in WRITABLE:
        cause = _("{name} could not hold the mark that says the image is synthetic. Choose one of {endings}.")
        raise MRSynthError(cause.format(name=path.name, endings=", ".join(WRITABLE)))
    node.AddDefaultStorageNode()
    storage = node.GetStorageNode()
    name = storage.GetFileName()
    storage.SetURI(None)
    storage.SetWriteFileFormat(None)
    storage.SetUseCompression(int(properties.get("useCompression", storage.GetUseCompression())))
    try:
        with atomic_path(path) as draft:
            plain = draft.with_name(f"unmarked-{draft.parent.name}{suffix.removesuffix('.gz')}")
            storage.SetFileName(str(plain))
            if not storage.WriteData(node):
                raise OSError(0, storage.GetUserMessages().GetAllMessagesAsString().strip())
            copy_with_mark(plain, draft, tags.provenance(node) or UNKNOWN)
        name = str(path)
    except MRSynthError:
        node.StorableModified()  # it is not saved, though the storage node may think so
        raise
    finally:
        storage.SetFileName(name)
        storage.ResetFileNameList()
