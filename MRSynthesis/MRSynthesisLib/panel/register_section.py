"""Registration on its own."""

import qt
from slicer.i18n import tr as _

from MRSynthesisLib.jobs import Job
from MRSynthesisLib.panel import controls
from MRSynthesisLib.panel.activity import Activity, Codes, Shared
from MRSynthesisLib.scene import tags
from MRSynthesisLib.work.registration import Registration


class RegisterSection:
    def __init__(self, shared: Shared, layout: qt.QLayout) -> None:
        self._shared, memory = shared, shared.memory
        form = controls.section(layout, _("Register"), collapsed=True)[1]
        choose = _("Choose a volume")
        self.fixed = controls.node_selector(_("The scan that stays in place."), controls.SCALAR_VOLUME, none=choose)
        form.addRow(_("Fixed:"), memory.node("Fixed", self.fixed))
        tip = _("The scan of the same head to align with it. It is left as it is.")
        self.moving = controls.node_selector(tip, controls.SCALAR_VOLUME, none=choose)
        form.addRow(_("Moving:"), memory.node("Moving", self.moving))
        tip = _("Rigid turns and shifts. Affine also stretches, for a scan whose voxel size is in doubt.")
        self.kind = controls.choice(tip, {"rigid": _("Rigid"), "affine": _("Affine")})
        form.addRow(_("Kind:"), memory.choice("RegistrationKind", self.kind))
        tip = _("Make a transform, and a copy of the moving scan that overlies the fixed one.")
        self.button = controls.Button(_("Register"), tip, lambda: self.activity.run(self._start, _finished))
        form.addRow(self.button.widget)
        self.activity = Activity(shared, form, _("Register anyway"))

    def refresh(self) -> None:
        for selector in (self.fixed, self.moving):
            controls.hide_nodes(selector, tags.is_map)
        fixed, moving = self.fixed.currentNode(), self.moving.currentNode()
        unready = not (fixed and moving) or fixed is moving
        self.button.disable_for(self._shared.busy, unready and _("Choose two different volumes."))
        self.activity.concerns(fixed, moving)

    def _start(self, allow: Codes) -> Job:
        fixed, moving = self.fixed.currentNode(), self.moving.currentNode()
        kind, brain = self.kind.currentData, self._shared.advanced.brain.checked
        return self._shared.logic.register(fixed, moving, kind, brain=brain, allow=allow)


def _finished(found: Registration) -> str:
    text = _("Made the volume “{volume}” and the transform “{transform}”. The left view blends the two scans.")
    return text.format(volume=found.volume.GetName(), transform=found.transform.GetName())
