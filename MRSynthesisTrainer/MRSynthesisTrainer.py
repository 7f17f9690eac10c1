"""Registers the MRSynthesisTrainer module with Slicer. It has no panel: scripts and the console use its logic."""

from typing import Any

from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import ScriptedLoadableModule

from MRSynthesisTrainerLib.logic import MRSynthesisTrainerLogic as MRSynthesisTrainerLogic


class MRSynthesisTrainer(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = _("MR Synthesis Trainer")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Image Synthesis")]
        parent.contributors = ["The MRSynthesis contributors"]
        parent.dependencies = ["MRSynthesis"]
        parent.hidden = True
        parent.helpText = _(
            "Trains models for MR Synthesis on the scene, the DICOM database or a folder. "
            "Use MRSynthesisTrainerLogic from a script or the Python console. Research software, not a medical device."
        )
