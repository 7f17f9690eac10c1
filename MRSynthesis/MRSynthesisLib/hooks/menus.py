"""The module's entries in the layout menu, and in a volume's right-click menu in the Data module."""

from collections.abc import Callable
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from MRSynthesisLib import MODULE_FOLDER
from MRSynthesisLib.logic import MRSynthesisLogic
from MRSynthesisLib.scene import layouts, results, scans, tags
from MRSynthesisLib.scene.placement import has_image
from MRSynthesisLib.work.showing import is_compared

MODULE = "MRSynthesis"


def add_layouts() -> None:
    window = slicer.util.mainWindow()
    if not (bar := window and window.findChild("QToolBar", "ViewToolBar")):
        return
    # A submenu: Slicer takes an entry without data for layout 0, and would put its text on the toolbar.
    menu = bar.widgetForAction(bar.actions()[0]).menu().addMenu(_("MR Synthesis"))
    names = {
        layouts.PAIR: _("Side by side"),
        layouts.THREE_PLANES: _("Three planes"),
        layouts.SQUARE: _("All contrasts"),
        layouts.COMPARISON: _("Comparison"),
    }
    for layout, name in names.items():
        menu.addAction(name).connect("triggered()", _opener(layout))


def _opener(layout: int) -> Callable[[], None]:
    return lambda: _open_layout(layout)


def _open_layout(layout: int) -> None:
    """With the result that is chosen in the panel, or else the newest."""
    logic = MRSynthesisLogic()
    result = logic.settings.get_node("Result") or next(reversed(results.all_results()), None)
    if not result:
        layouts.switch_to(layout)
    elif layout == layouts.COMPARISON and is_compared(result):
        logic.show_comparison(result, logic.settings.get("Difference") == "absolute")
    elif layout == layouts.THREE_PLANES:
        logic.show_three_planes(result)
    elif layout == layouts.SQUARE:
        logic.show_all_contrasts(result)
    else:
        logic.show_result(result)


def add_to_data_module() -> None:
    """Slicer makes the class `MRSynthesisSubjectHierarchyPlugin` of the module's file."""
    plugin = slicer.qSlicerSubjectHierarchyScriptedPlugin(None)
    plugin.setPythonSource(str(MODULE_FOLDER / f"{MODULE}.py"))


class DataModuleMenu:
    """A subject hierarchy plugin that owns no item, and only adds an action."""

    def __init__(self, plugin: Any) -> None:
        self._plugin, self._item = plugin, 0
        self._action = qt.QAction(_("Synthesize MR"), None)
        self._action.connect("triggered()", self._synthesize)
        plugin.name = MODULE
        slicer.qSlicerSubjectHierarchyPluginHandler.instance().registerPlugin(plugin)

    def itemContextMenuActions(self) -> list[qt.QAction]:
        return [self._action]

    def showContextMenuActionsForItem(self, item: int) -> None:
        self._item = item
        node = self._volume()
        self._action.visible = scans.is_scan(node) and has_image(node) and not tags.provenance(node)

    def _volume(self) -> slicer.vtkMRMLNode:
        return slicer.mrmlScene.GetSubjectHierarchyNode().GetItemDataNode(self._item) if self._item else None

    def _synthesize(self) -> None:
        slicer.util.selectModule(MODULE)
        slicer.util.getModuleWidget(MODULE).panel.synthesis.start_from(self._volume())
