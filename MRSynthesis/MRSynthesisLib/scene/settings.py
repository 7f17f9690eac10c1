"""The module's settings, in its parameter node, so that they are saved with the scene."""

from collections.abc import Callable

import slicer
from slicer.i18n import tr as _

from mrsynth.core.errors import MRSynthError

FORMAT_VERSION = 1


class Settings:
    def __init__(self, parameter_node: Callable[[], slicer.vtkMRMLScriptedModuleNode]) -> None:
        self._node = parameter_node  # looked up each time, as loading a scene may replace it

    def check_format(self) -> None:
        if not self._readable():
            raise MRSynthError(_("This scene's settings are from a newer MRSynthesis, and are ignored. Update it."))

    def get(self, key: str) -> str:
        return self._node().GetParameter(key) if self._readable() else ""

    def set(self, key: str, value: str) -> None:
        if self._readable():
            self._node().SetParameter("Format", str(FORMAT_VERSION))
            self._node().SetParameter(key, value)

    def get_node(self, key: str) -> slicer.vtkMRMLNode | None:
        return self._node().GetNodeReference(key) if self._readable() else None

    def set_node(self, key: str, node: slicer.vtkMRMLNode | None) -> None:
        if self._readable():
            self._node().SetParameter("Format", str(FORMAT_VERSION))
            self._node().SetNodeReferenceID(key, node and node.GetID())

    def _readable(self) -> bool:
        return self._node().GetParameter("Format") in ("", str(FORMAT_VERSION))
