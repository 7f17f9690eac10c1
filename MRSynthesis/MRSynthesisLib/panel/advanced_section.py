"""Settings that few users need."""

import qt
from slicer.i18n import tr as _

from MRSynthesisLib.panel import controls
from MRSynthesisLib.panel.activity import Shared


class AdvancedSection:
    def __init__(self, shared: Shared) -> None:
        devices = {"auto": _("GPU if there is one"), "cpu": _("CPU"), "cuda": _("NVIDIA GPU (CUDA)")}
        tip = _("Where the model runs. If a GPU fails, the CPU takes over and the panel says so.")
        self.device = shared.memory.choice("Device", controls.choice(tip, devices))
        tip = _("Make the map with each result. Otherwise it is made when you first show it, which takes a moment.")
        self.expected_error = shared.memory.check("ExpectedError", controls.check_box(_("Make it at once"), tip))
        tip = _("Let only the skull-stripped brain drive Register and Compare, as the MR-GAN paper does.")
        self.brain = shared.memory.check("BrainOnly", controls.check_box(_("By the brain alone"), tip))

    def add_to(self, layout: qt.QLayout) -> None:
        form = controls.section(layout, _("Advanced"), collapsed=True)[1]
        form.addRow(_("Device:"), self.device)
        form.addRow(_("Expected error:"), self.expected_error)
        form.addRow(_("Register:"), self.brain)
