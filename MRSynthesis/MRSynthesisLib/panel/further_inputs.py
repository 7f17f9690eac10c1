"""A selector for each of a model's sources after the first. Most models have none."""

from collections.abc import Iterable

import qt
import slicer
from slicer.i18n import tr as _

from mrsynth.core.contrasts import Contrast
from mrsynth.models.description import ModelInfo
from MRSynthesisLib.panel import controls
from MRSynthesisLib.panel.memory import Memory
from MRSynthesisLib.scene import tags


class FurtherInputs:
    def __init__(self, memory: Memory, form: qt.QFormLayout) -> None:
        self.selectors: dict[Contrast, qt.QWidget] = {}
        self._memory, self._needed = memory, list[Contrast]()
        self._widget, self._form = controls.subform(form)

    def make_room(self, models: Iterable[ModelInfo]) -> None:
        """Each contrast has a selector of its own, so that a change of model never passes a scan off as another."""
        tip = _("The same patient's scan of this contrast. It is registered to the input.")
        for contrast in (contrast for model in models for contrast in model.description.source_contrasts[1:]):
            if contrast not in self.selectors:
                selector = controls.node_selector(tip, controls.SCALAR_VOLUME, none=_("Choose a volume"))
                self.selectors[contrast] = self._memory.node(f"Further.{contrast}", selector)
                self._form.addRow(_("{contrast} input:").format(contrast=contrast.label), selector)

    def refresh(self, model: ModelInfo | None) -> None:
        self._needed = list(model.description.source_contrasts[1:]) if model else []
        self._widget.visible = bool(self._needed)
        for contrast, selector in self.selectors.items():
            controls.hide_nodes(selector, tags.is_map)
            controls.show_row(self._form, selector, contrast in self._needed)

    def chosen(self) -> dict[str, slicer.vtkMRMLScalarVolumeNode]:
        return {contrast: self.selectors[contrast].currentNode() for contrast in self._needed}

    def lacking(self, first: slicer.vtkMRMLScalarVolumeNode | None) -> str:
        """Why the model cannot run yet; empty if it can."""
        taken = [None, first]
        for contrast, node in self.chosen().items():
            if node in taken:
                return _("Choose the {contrast} input, which is another scan.").format(contrast=contrast.upper())
            taken.append(node)
        return ""
