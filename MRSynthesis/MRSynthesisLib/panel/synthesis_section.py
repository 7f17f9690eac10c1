"""Input, model, output, and the one button."""

import html
from collections.abc import Callable

import qt
import slicer
from slicer.i18n import tr as _

from mrsynth.core.errors import MRSynthError
from mrsynth.models.anatomy import has_anatomy_model
from mrsynth.models.catalogue import DEFAULT_MODEL, SUFFIX
from mrsynth.models.description import ModelInfo
from MRSynthesisLib.jobs import Job
from MRSynthesisLib.panel import controls
from MRSynthesisLib.panel.activity import Activity, Codes, Shared
from MRSynthesisLib.panel.further_inputs import FurtherInputs
from MRSynthesisLib.panel.input_selector import InputSelector
from MRSynthesisLib.scene import results, tags
from MRSynthesisLib.scene.placement import has_image

CHOSEN_FOR = "ModelChosenFor"  # the input for which the model was last chosen, by the user or by the worker
ALL_CONTRASTS = "/all"  # after a model's name in the list; no file's name has a slash
SAMPLE = "CTMRBrain"  # its volumes are a CT, a T1 and a T2


class SynthesisSection:
    def __init__(
        self, shared: Shared, layout: qt.QLayout, on_result: Callable[[slicer.vtkMRMLScalarVolumeNode], None]
    ) -> None:
        self._shared, self._on_result = shared, on_result
        self.suggestion: Job | None = None
        self._suggesting_for: slicer.vtkMRMLNode | None = None
        self._form = controls.section(layout, _("Synthesis"), collapsed=False)[1]
        self._build_input(self._form)
        self._build_model(self._form)
        self.card = controls.label()
        self.card.textFormat = qt.Qt.RichText
        controls.section(layout, _("Model card"), collapsed=True)[1].addRow(self.card)

    def _build_input(self, form: qt.QFormLayout) -> None:
        self.scan = InputSelector(self._shared)
        self.input = self.scan.widget
        self.load = controls.Button(_("Load…"), _("Load a volume from a file."), slicer.util.openAddDataDialog)
        tip = _("Open the DICOM module, to import a series and load it.")
        self.dicom = controls.Button(_("DICOM…"), tip, lambda: slicer.util.selectModule("DICOM"))
        form.addRow(_("Input:"), controls.row(self.input, self.load.widget, self.dicom.widget))
        tip = _("Download Slicer's CT-MR Brain sample, a CT with a T1 and a T2 of the same head, and choose its CT.")
        self.sample = controls.Button(_("Try it on sample data"), tip, self._load_sample)
        form.addRow(self.sample.widget)

    def _build_model(self, form: qt.QFormLayout) -> None:
        self.model = controls.choice(_("What to make. A model that suits the input is chosen for you."), {})
        self.model.connect("currentIndexChanged(int)", self._on_model_chosen)
        self._shared.memory.choice("Model", self.model)
        self.add = controls.Button(_("Add…"), _("Add a model file, such as a colleague's, to the list."), self._add)
        form.addRow(_("Model:"), controls.row(self.model, self.add.widget))
        self.summary = controls.label()
        form.addRow(self.summary)
        self.further = FurtherInputs(self._shared.memory, form)
        self.cubes = self._shared.memory.check("Cubes", controls.check_box(_("At 1 mm"), ""))
        self.anatomy = self._shared.memory.check("Anatomy", controls.check_box(_("Anatomy and volumes"), ""))
        form.addRow("", controls.row(self.cubes, self.anatomy, even=True))
        tip = _("A new volume, or an earlier result to replace. Acquired scans are never overwritten.")
        self.output = controls.node_selector(
            tip, controls.SCALAR_VOLUME, none=_("Create a new volume"), attribute=(tags.KIND, "image")
        )
        form.addRow(_("Output:"), self._shared.memory.node("Output", self.output))
        tip = _("Make the synthetic volume and show it beside the input.")
        self.button = controls.Button(_("Synthesize MR"), tip, self._synthesize)
        self.button.emphasise()
        form.addRow(self.button.widget)
        self.activity = Activity(self._shared, form, _("Synthesize anyway"))

    def list_models(self) -> None:
        """A model with several targets has an entry for each, and then one for all."""
        options, models = {}, self._shared.models.values()
        for model in models:
            options[model.name] = f"{model.direction}  ({model.name})"
            if model.target in model.description.target_contrasts[1:][-1:]:
                first = model.with_target(model.description.target).name
                options[first + ALL_CONTRASTS] = f"{model.description.direction}  ({model.stem})"
        self.further.make_room(models)
        controls.set_options(self.model, options)

    def select_model(self, name: str) -> None:
        self.model.currentIndex = self.model.findData(name)
        self._on_model_chosen()

    def start_from(self, source: slicer.vtkMRMLScalarVolumeNode) -> None:
        """Choose `source` and click the button, for a new volume."""
        self.scan.choose(source)
        self.output.setCurrentNode(None)
        self._shared.refresh()
        self.button.click()

    def refresh(self) -> None:
        self.scan.refresh()
        source, model = self.input.currentNode(), self._model()
        if self._wants_all():
            self.output.setCurrentNode(None)
        controls.show_row(self._form, self.output, bool(results.all_results()) and not self._wants_all())
        self.sample.widget.visible = not self.input.nodeCount()
        controls.say(self.summary, model.description.card.summary if model else "")
        controls.say(self.card, _card(model) if model else "")
        self.further.refresh(model)
        self._refresh_ticks(model)
        self.button.widget.text = _("Synthesize CT") if model and model.target.is_ct else _("Synthesize MR")
        self.button.disable_for(
            self._shared.busy,
            not source and _("Load a head scan, and choose it as the input."),
            not has_image(source) and _("The input holds no image."),
            not model and _("Add a model."),
            self.further.lacking(source),
        )
        self.activity.concerns(source, self.model.currentData, *self.further.chosen().values())
        if self._shared.entered and has_image(source) and source not in (self._chosen_for(), self._suggesting_for):
            self._suggest(source)

    def forget(self) -> None:
        """Let go of a scene that has been closed."""
        self._suggesting_for = None

    def _refresh_ticks(self, model: ModelInfo | None) -> None:
        has_anatomy = self.anatomy.enabled = bool(model and has_anatomy_model(model))
        self.cubes.toolTip = (
            _("Put the result on a grid of 1 mm cubes.")
            + " "
            + (
                _("A second network estimates the detail within thick slices.")
                if has_anatomy
                else _("This model's result is only interpolated.")
            )
        )
        self.anatomy.toolTip = (
            _("Also label what is inside the skull, and list its volumes. They are a model's estimate.")
            if has_anatomy
            else _("Only the bundled CT model labels anatomy.")
        )

    def _model(self) -> ModelInfo | None:
        return self._shared.models.get((self.model.currentData or "").removesuffix(ALL_CONTRASTS))

    def _model_name(self) -> str:
        return model.name if (model := self._model()) else DEFAULT_MODEL

    def _wants_all(self) -> bool:
        return (self.model.currentData or "").endswith(ALL_CONTRASTS)

    def _chosen_for(self) -> slicer.vtkMRMLNode | None:
        return self._shared.logic.settings.get_node(CHOSEN_FOR)

    def _on_model_chosen(self) -> None:
        if not self._shared.memory.paused:
            self._shared.logic.settings.set_node(CHOSEN_FOR, self.input.currentNode())

    def _adopt(self, source: slicer.vtkMRMLScalarVolumeNode, name: str) -> None:
        """Take the worker's choice of a model, unless the user has made their own or moved on."""
        if self.input.currentNode() is source is not self._chosen_for():
            self.select_model(self.model.currentData if name == self._model_name() else name)

    def _suggest(self, source: slicer.vtkMRMLScalarVolumeNode) -> None:
        def adopt() -> None:
            if job.done and not job.error and (best := job.wait()):  # a failure is left for the click to explain
                self._adopt(source, best.name)

        self._suggesting_for = source
        self.suggestion = job = self._shared.logic.choose_model(source, self._model_name())
        job.watch(adopt)

    def _load_sample(self) -> None:
        import SampleData

        try:
            ct, cause = next(iter(SampleData.downloadSamples(SAMPLE)), None), _("check the connection.")
        except Exception as error:  # the downloader names no kinds
            ct, cause = None, str(error)
        if ct:
            self.scan.choose(ct)
        else:
            self.activity.fail(MRSynthError(_("The sample could not be downloaded: {cause}").format(cause=cause)))

    def _add(self) -> None:
        path = qt.QFileDialog.getOpenFileName(slicer.util.mainWindow(), _("Add a model"), "", f"*{SUFFIX}")
        try:
            if path:
                model = self._shared.logic.add_model(path)
                self._shared.list_models()
                self.select_model(model.name)
                self._shared.refresh()
                self.activity.tell(_("The model is in the list as {name}.").format(name=model.name))
        except (MRSynthError, OSError) as error:
            self.activity.fail(error)

    def _synthesize(self) -> None:
        def start(allow: Codes) -> Job:
            source, further = self.input.currentNode(), self.further.chosen()
            # The suggestion may still be on its way, or may have failed for want of a package.
            undecided = source is not self._chosen_for() and not further
            return self._shared.logic.synthesize(
                source,
                None if undecided else self._model(),
                self.output.currentNode(),
                further=further,
                all_contrasts=self._wants_all(),
                spacing=1.0 if self.cubes.checked else None,
                anatomy=self.anatomy.checked and self.anatomy.enabled,
                prefer=self._model_name(),
                device=self._shared.advanced.device.currentData,
                expected_error=self._shared.advanced.expected_error.checked or bool(further),  # those are not kept
                allow=allow,
            )

        self.activity.run(start, self._finish, [self._model()])

    def _finish(self, result: slicer.vtkMRMLScalarVolumeNode) -> None:
        if made := tags.provenance(result):
            self._adopt(result.GetNodeReference(tags.SOURCE), made.model)
        self._on_result(result)


def _card(model: ModelInfo) -> str:
    parts = [*model.description.card.sections(), (_("Identity"), model.identity)]
    escaped = [(html.escape(heading), html.escape(text).replace("\n", "<br>")) for heading, text in parts]
    return "".join(f"<p><b>{heading}</b><br>{text}</p>" for heading, text in escaped)
