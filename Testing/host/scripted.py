"""`slicer.ScriptedLoadableModule`, after Base/Python/slicer/ScriptedLoadableModule.py, without its developer tools."""

import sys
import unittest
from dataclasses import dataclass, field

import slicer


@dataclass(slots=True)
class ModuleParent:
    """The properties of Base/QTGUI/qSlicerScriptedLoadableModule.h. Any other name cannot be set."""

    path: str
    title: str = ""
    categories: list = field(default_factory=list)
    contributors: list = field(default_factory=list)
    dependencies: list = field(default_factory=list)
    helpText: str = ""
    acknowledgementText: str = ""
    hidden: bool = False


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent, self.moduleName = parent, type(self).__name__

    def runTest(self, msec=100):
        """What "Reload and Test" calls."""
        getattr(sys.modules[self.__module__], f"{self.moduleName}Test")().runTest()


class ScriptedLoadableModuleWidget:
    def __init__(self, parent):
        super().__init__()
        self.moduleName = type(self).__name__.removesuffix("Widget")
        self.parent, self.layout = parent, parent.layout()

    def setup(self):
        pass

    def cleanup(self):
        pass


class ScriptedLoadableModuleLogic:
    def __init__(self, parent=None):
        super().__init__()
        self.moduleName = type(self).__name__.removesuffix("Logic")

    def getParameterNode(self):
        if node := slicer.mrmlScene.GetSingletonNode(self.moduleName, "vtkMRMLScriptedModuleNode"):
            return node
        node = slicer.vtkMRMLScriptedModuleNode()
        node.SetSingletonTag(self.moduleName)
        node.SetAttribute("ModuleName", self.moduleName)
        node.SetName(self.moduleName)
        return slicer.mrmlScene.AddNode(node)


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message, requestedDelay=None, msec=None):
        slicer.util.delayDisplay(message, 100)
