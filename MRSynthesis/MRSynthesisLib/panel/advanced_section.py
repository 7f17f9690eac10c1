"""Settings that few users need."""

import qt
from slicer.i18n import tr as _

from MRSynthesisLib.panel import controls
from MRSynthesisLib.panel.memory import Memory


class AdvancedSection:
    def __init__(self, memory: Memory) -> None:
        devices = {"auto": _("GPU if there is one"), "cpu": _("CPU"), "cuda": _("NVIDIA GPU (CUDA)")}
        tip = _(
            "Where the model runs. A GPU needs PyTorch: choose NVIDIA GPU, and the next click offers to install it."
        )
        self.device = memory.choice("Device", controls.choice(tip, devices))
        tip = _("Make the map with each result. Otherwise it is made when you first show it, which takes a moment.")
        self.expected_error = memory.check("ExpectedError", controls.check_box(_("Make it at once"), tip))
        tip = _("Let only the skull-stripped brain drive Register and Compare, as the MR-GAN paper does.")
        self.brain = memory.check("BrainOnly", controls.check_box(_("By the brain alone"), tip))

    def add_to(self, layout: qt.QLayout) -> None:
        form = controls.section(layout, _("Advanced"), collapsed=True)[1]
        form.addRow(_("Device:"), self.device)
        form.addRow(_("Expected error:"), self.expected_error)
        form.addRow(_("Register:"), self.brain)
