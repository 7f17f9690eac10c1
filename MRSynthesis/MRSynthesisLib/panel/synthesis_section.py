"""Input, model, output, and the one button."""

import html
from collections.abc import Callable

import qt
import slicer
from slicer.i18n import tr as _

from mrsynth.errors import MRSynthError
from mrsynth.models.catalogue import SUFFIX
from mrsynth.models.description import ModelInfo
from MRSynthesisLib.jobs import Job
from MRSynthesisLib.panel import controls
from MRSynthesisLib.panel.activity import Activity, Shared
from MRSynthesisLib.panel.advanced_section import AdvancedSection
from MRSynthesisLib.scene import tags
from MRSynthesisLib.scene.placement import has_image

CHOSEN_FOR = "ModelChosenFor"  # the input for which the model was last chosen, by the user or by the worker


class SynthesisSection:
    def __init__(
        self,
        shared: Shared,
        layout: qt.QLayout,
        advanced: AdvancedSection,
        on_result: Callable[[slicer.vtkMRMLScalarVolumeNode], None],
    ) -> None:
        self._shared, self._advanced, self._on_result = shared, advanced, on_result
        self.suggestion: Job | None = None
        self._suggesting_for: slicer.vtkMRMLNode | None = None
        self._build(controls.section(layout, _("Synthesis"), collapsed=False)[1])
        self.card = controls.label()
        self.card.textFormat = qt.Qt.RichText
        controls.section(layout, _("Model card"), collapsed=True)[1].addRow(self.card)

    def _build(self, form: qt.QFormLayout) -> None:
        memory = self._shared.memory
        tip = _("The acquired head scan to start from: a CT, a T1 or a T2.")
        self.input = memory.node("Input", controls.node_selector(tip, controls.SCALAR_VOLUME))
        self.load = controls.Button(_("Load…"), _("Load a volume from a file."), slicer.util.openAddDataDialog)
        tip = _("Open the DICOM module, to import a series and load it.")
        self.dicom = controls.Button(_("DICOM…"), tip, lambda: slicer.util.selectModule("DICOM"))
        form.addRow(_("Input:"), controls.row(self.input, self.load.widget, self.dicom.widget))
        self.model = controls.choice(_("The model that suits the input is chosen for you."), {})
        self.model.connect("currentIndexChanged(int)", self._on_model_chosen)
        memory.choice("Model", self.model)
        self.add = controls.Button(_("Add…"), _("Add a model file, such as a colleague's, to the list."), self._add)
        form.addRow(_("Model:"), controls.row(self.model, self.add.widget))
        self.summary = controls.label()
        form.addRow("", self.summary)
        tip = _("A new volume, or an earlier result to replace. Acquired scans are never overwritten.")
        self.output = controls.node_selector(
            tip, controls.SCALAR_VOLUME, none=_("Create a new volume"), attribute=(tags.KIND, "image")
        )
        form.addRow(_("Output:"), memory.node("Output", self.output))
        tip = _("Make the synthetic volume and show it beside the input.")
        self.button = controls.Button(_("Synthesize MR"), tip, self._synthesize)
        self.button.widget.styleSheet = "QPushButton { font-weight: bold; padding: 6px; }"
        form.addRow(self.button.widget)
        self.activity = Activity(self._shared, form, _("Synthesize anyway"))

    def list_models(self) -> None:
        chosen = self.model.currentData or ""
        self.model.blockSignals(True)
        self.model.clear()
        for name, model in self._shared.models.items():
            self.model.addItem(f"{model.description.direction}  ({name})", name)
        self.model.currentIndex = max(0, self.model.findData(chosen))
        self.model.blockSignals(False)

    def select_model(self, name: str) -> None:
        self.model.currentIndex = self.model.findData(name)
        self._on_model_chosen()

    def refresh(self) -> None:
        source, model = self.input.currentNode(), self._shared.models.get(self.model.currentData)
        if source and self.output.currentNode() is source:
            self.output.setCurrentNode(None)  # or the selector would move on to another result
        self.output.sortFilterProxyModel().hiddenNodeIDs = [source.GetID()] if source else []
        controls.say(self.summary, model.description.card.summary if model else "")
        controls.say(self.card, _card(model) if model else "")
        self.button.disable_for(
            self._shared.busy,
            not source and _("Load a head scan, and choose it as the input."),
            not has_image(source) and _("The input holds no image."),
            not model and _("Add a model."),
        )
        self.activity.concerns(source, self.model.currentData)
        if self._shared.entered and has_image(source) and source not in (self._chosen_for(), self._suggesting_for):
            self._suggest(source)

    def _chosen_for(self) -> slicer.vtkMRMLNode | None:
        return self._shared.logic.settings.get_node(CHOSEN_FOR)

    def _on_model_chosen(self) -> None:
        if not self._shared.memory.paused:
            self._shared.logic.settings.set_node(CHOSEN_FOR, self.input.currentNode())

    def _suggest(self, source: slicer.vtkMRMLScalarVolumeNode) -> None:
        def adopt() -> None:
            # A failure is left for the click to explain.
            wanted = job.done and not job.error and self.input.currentNode() is source is not self._chosen_for()
            if wanted and (best := job.wait()):
                self.select_model(best.name)

        self._suggesting_for = source
        self.suggestion = job = self._shared.logic.choose_model(source, self.model.currentData or "")
        job.watch(adopt)

    def _add(self) -> None:
        path = qt.QFileDialog.getOpenFileName(slicer.util.mainWindow(), _("Add a model"), "", f"*{SUFFIX}")
        try:
            if path:
                model = self._shared.logic.add_model(path)
                self._shared.list_models()
                self.select_model(model.name)
                self._shared.refresh()
        except (MRSynthError, OSError) as error:
            self.activity.fail(error)

    def _synthesize(self) -> None:
        def start(force: bool) -> Job:
            source, model, output = self.input.currentNode(), self.model.currentData, self.output.currentNode()
            # The suggestion may still be on its way, or may have failed for want of a package.
            undecided = source is not self._chosen_for()
            return self._shared.logic.synthesize(
                source,
                None if undecided else model,
                output,
                prefer=model,
                device=self._advanced.device.currentData,
                expected_error=self._advanced.expected_error.checked,
                force=force,
            )

        self.activity.run(start, self._finish)

    def _finish(self, result: slicer.vtkMRMLScalarVolumeNode) -> None:
        source, made = result.GetNodeReference(tags.SOURCE), tags.provenance(result)
        if made and self.input.currentNode() is source is not self._chosen_for():
            self.select_model(made.model)
        self._on_result(result)


def _card(model: ModelInfo) -> str:
    parts = [*model.description.card.sections(), (_("Identity"), model.identity)]
    escaped = [(html.escape(heading), html.escape(text).replace("\n", "<br>")) for heading, text in parts]
    return "".join(f"<p><b>{heading}</b><br>{text}</p>" for heading, text in escaped)
