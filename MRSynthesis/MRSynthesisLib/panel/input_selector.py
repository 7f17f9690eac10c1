"""The Input list. It names the scan that is on show: each of the two follows the other."""

import slicer
import vtk
from slicer.i18n import tr as _

from MRSynthesisLib.panel import controls
from MRSynthesisLib.panel.activity import Shared
from MRSynthesisLib.scene import layouts, scans
from MRSynthesisLib.work import showing


class InputSelector:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        tip = _("The acquired head scan to start from: a CT, a T1 or a T2. It is the one that the views show.")
        self.widget = controls.node_selector(tip, controls.SCALAR_VOLUME)
        self.widget.connect("currentNodeChanged(vtkMRMLNode*)", self._on_chosen)  # before the panel refreshes
        shared.memory.node("Input", self.widget)

    def choose(self, scan: slicer.vtkMRMLScalarVolumeNode) -> None:
        self._on_chosen(scan)
        self.widget.setCurrentNode(scan)

    def refresh(self) -> None:
        controls.hide_nodes(self.widget, lambda node: not scans.is_scan(node))
        on_show = list(filter(scans.is_scan, scans.volumes_on_show()))
        if on_show and self.widget.currentNode() not in on_show:
            self.widget.setCurrentNode(on_show[0])
            if not layouts.is_ours():  # it has just been loaded
                self._shared.reveal(self.widget)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def on_removing(self, scene: slicer.vtkMRMLScene, _event: str, node: slicer.vtkMRMLNode) -> None:
        """Otherwise the list would move on to a neighbour, which may be another patient's."""
        if node is self.widget.currentNode() and not scene.IsBatchProcessing():
            self._shared.memory.quietly(lambda: self.widget.setCurrentNode(None))

    def _on_chosen(self, scan: slicer.vtkMRMLScalarVolumeNode | None) -> None:
        on_show = scans.volumes_on_show()
        if scans.is_scan(scan) and on_show and scan not in on_show and not self._shared.memory.paused:
            self._shared.logic.runner.start(showing.show_instead(scan, self._shared.logic.settings))
