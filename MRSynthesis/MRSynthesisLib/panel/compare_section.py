"""The chosen result against an acquired scan."""

from pathlib import Path

import qt
import slicer
from slicer.i18n import tr as _

from mrsynth.core.errors import MRSynthError
from MRSynthesisLib.jobs import Job
from MRSynthesisLib.panel import controls, dialogs
from MRSynthesisLib.panel.activity import Activity, Codes, Shared
from MRSynthesisLib.scene import layouts, tags, views
from MRSynthesisLib.work.comparison import Comparison, reverse_model
from MRSynthesisLib.work.showing import ACQUIRED_VIEW, ALL_MEASURES, SOURCE_VIEW, is_compared

GIVEN = "given"


class CompareSection:
    def __init__(self, shared: Shared, layout: qt.QLayout, result: qt.QWidget) -> None:
        """`result` is the selector of the synthetic volume."""
        self._shared, self._result = shared, result
        self.box, self._form = controls.section(layout, _("Compare with an acquired scan"), collapsed=True)
        self._build_inputs(self._form)
        self._build_view(self._form)

    def _build_inputs(self, form: qt.QFormLayout) -> None:
        memory = self._shared.memory
        tip = _("A real scan of the same head, with the contrast of the synthetic volume above.")
        self.acquired = controls.node_selector(tip, controls.SCALAR_VOLUME, none=_("Choose a volume"))
        form.addRow(_("Acquired:"), memory.node("Acquired", self.acquired))
        ways = {
            "auto": _("Automatic"),
            "rigid": _("Register (rigid)"),
            "affine": _("Register (affine)"),
            GIVEN: _("Use a transform"),
            "aligned": _("Already aligned"),
        }
        tip = _("Automatic registers rigidly, unless the two scans share a grid and are already aligned on it.")
        self.alignment = controls.choice(tip, ways)
        form.addRow(_("Alignment:"), memory.choice("Alignment", self.alignment))
        tip = _("The transform that moves the acquired scan onto the synthetic one.")
        self.transform = controls.node_selector(tip, "vtkMRMLTransformNode", none=_("Choose a transform"))
        form.addRow(_("Transform:"), memory.node("Transform", self.transform))
        tip = _(
            "A segmentation or label map whose regions are also measured. The result's anatomy scores each structure."
        )
        kinds = ("vtkMRMLSegmentationNode", "vtkMRMLLabelMapVolumeNode")
        self.regions = controls.node_selector(tip, *kinds, none=_("Head and brain only"))
        form.addRow(_("Regions:"), memory.node("Regions", self.regions))
        tip = _("Align, match the intensity scales, measure, and show where the two differ.")
        self.button = controls.Button(_("Compare"), tip, lambda: self.activity.run(self._compare, _summary))
        tip = _("Take the result back to its source's contrast with the same model, and compare that with the source.")
        self.cycle = controls.Button(_("Cycle check"), tip, self._check_cycle)
        tip = _("Compare, and write the pictures and figures as one web page. It names no patient.")
        self.report = controls.Button(_("Save report…"), tip, self._save_report)
        form.addRow(controls.row(self.button.widget, self.report.widget, self.cycle.widget))
        self.activity = Activity(self._shared, form, _("Compare anyway"))

    def _build_view(self, form: qt.QFormLayout) -> None:
        tip = _(
            "Signed is synthetic minus acquired: warm where the synthetic image is brighter, blue where it is darker."
        )
        self.difference = controls.choice(tip, {"signed": _("Signed"), "absolute": _("Absolute")})
        self._shared.memory.choice("Difference", self.difference)
        self.difference.connect("currentIndexChanged(int)", self._on_view_chosen)
        self.show = controls.Button(_("Show"), _("Open the views of the last comparison."), self._show)
        self.all_measures = controls.check_box(_("All measures"), _("List more than MAE, PSNR and SSIM in the table."))
        self._shared.memory.check(ALL_MEASURES, self.all_measures).connect("clicked()", self._on_view_chosen)
        self._difference_row = controls.row(self.difference, self.all_measures, self.show.widget)
        form.addRow(_("Difference:"), self._difference_row)
        self.fade = qt.QSlider(qt.Qt.Horizontal)
        self.fade.maximum = 100
        self.fade.toolTip = _("Fade the first view from the source to the acquired scan, to check their alignment.")
        self.fade.connect("valueChanged(int)", self._on_fade)
        form.addRow(_("Fade:"), self.fade)

    def refresh(self) -> None:
        controls.hide_nodes(self.acquired, lambda node: node.GetAttribute(tags.KIND) or tags.is_derived(node))
        result, acquired, given = self._result.currentNode(), self.acquired.currentNode(), self._is_given()
        source = result and result.GetNodeReference(tags.SOURCE)
        controls.hide_nodes(
            self.regions, lambda node: node.GetAttribute(tags.KIND) and node.GetNodeReference(tags.SOURCE) is not source
        )
        controls.show_row(self._form, self.transform, given)
        waiting = self._shared.busy or (not result and _("Synthesize a volume first."))
        for button in (self.button, self.report):
            button.disable_for(
                waiting,
                not acquired and _("Choose the acquired scan."),
                given and not self.transform.currentNode() and _("Choose the transform."),
            )
        self.cycle.widget.visible = bool(reverse_model(result, list(self._shared.models.values())))
        self.cycle.disable_for(waiting)
        self.show.disable_for(waiting, not self._compared() and _("Compare first."))
        controls.show_row(self._form, self._difference_row, bool(self._compared()))
        controls.show_row(self._form, self.fade, bool(self._in_view()))
        if layers := views.layers(SOURCE_VIEW):
            self.fade.blockSignals(True)
            self.fade.value = round(100 * layers.GetForegroundOpacity()) if layers.GetForegroundVolumeID() else 0
            self.fade.blockSignals(False)
        self.activity.concerns(result, acquired)

    def _is_given(self) -> bool:
        return self.alignment.currentData == GIVEN

    def _in_view(self) -> slicer.vtkMRMLScalarVolumeNode | None:
        """The aligned scan that the comparison's views show."""
        shown = views.background(ACQUIRED_VIEW) if layouts.current() == layouts.COMPARISON else None
        return shown if shown and shown.GetNodeReference(tags.OWNER) else None

    def _compared(self) -> slicer.vtkMRMLScalarVolumeNode | None:
        """The chosen result if it has been compared or, while its cycle check is in view, the rebuilt source."""
        result, shown = self._result.currentNode(), self._in_view()
        if result and shown and (owner := shown.GetNodeReference(tags.OWNER)) is result.GetNodeReference(tags.CYCLE):
            return owner
        return result if is_compared(result) else None

    def _save_report(self) -> None:
        try:
            if path := dialogs.ask_file(_("Save report"), "comparison", (".html",)):
                saved = _("The report is in {path}").format(path=path)
                confirmed = path.exists()  # by the dialog
                self.activity.run(
                    lambda allow: self._compare(allow, path, confirmed), lambda found: f"{_summary(found)}\n{saved}"
                )
        except MRSynthError as error:
            self.activity.fail(error)

    def _compare(self, allow: Codes, report: Path | None = None, overwrite: bool = False) -> Job:
        return self._shared.logic.compare(
            self._result.currentNode(),
            self.acquired.currentNode(),
            self.transform.currentNode() if self._is_given() else self.alignment.currentData,
            regions=self.regions.currentNode(),
            brain=self._shared.advanced.brain.checked,
            absolute=self.difference.currentData == "absolute",
            report=report,
            overwrite=overwrite,
            allow=allow,
        )

    def _check_cycle(self) -> None:
        absolute, device = self.difference.currentData == "absolute", self._shared.advanced.device.currentData
        result, logic = self._result.currentNode(), self._shared.logic
        model = reverse_model(result, logic.models())
        self.activity.run(lambda _allow: logic.check_cycle(result, device=device, absolute=absolute), _summary, [model])

    def _on_view_chosen(self) -> None:
        if self._compared() and not self._shared.memory.paused:
            self._show()

    def _show(self) -> None:
        job = self._shared.logic.show_comparison(self._compared(), self.difference.currentData == "absolute")
        job.watch(self._shared.refresh)

    def _on_fade(self, percent: int) -> None:
        views.overlay(SOURCE_VIEW, self._in_view(), percent / 100)


def _summary(found: Comparison) -> str:
    figures = _("Over the head: MAE {mae:.1f} {unit}, PSNR {psnr:.1f} dB, SSIM {ssim:.2f}.")
    known = {name: float("nan") if value is None else value for name, value in found.head.items()}
    method = _("Alignment: {alignment}. Scale: {scale}.").format(alignment=found.alignment, scale=found.scale)
    return "\n".join([figures.format(**known, unit=found.unit), method])
