"""A synthetic volume: its warnings, its views and its export."""

from collections.abc import Callable

import qt
import slicer
from slicer.i18n import tr as _

from mrsynth.core.errors import MRSynthError
from MRSynthesisLib.jobs import Job
from MRSynthesisLib.panel import controls, dialogs
from MRSynthesisLib.panel.activity import RESULT, Activity, Shared
from MRSynthesisLib.scene import anatomy, layouts, results, tags, views
from MRSynthesisLib.work import expected_errors, showing
from MRSynthesisLib.work.export import Export, file_stem, new_series_folder

FILE_TYPES = (".nrrd", ".nii.gz", ".nii", ".mha")
ALL = "all"  # among the contrasts, whose labels are in capitals


class ResultSection:
    """It stays out of view until there is a result, or a layout to leave."""

    def __init__(self, shared: Shared, layout: qt.QLayout, warnings: qt.QLabel) -> None:
        """The label for the `warnings` stands at the top of the panel."""
        self._shared, self.warnings = shared, warnings
        self.box, form = controls.section(layout, _("Result"), collapsed=False)
        tip = _("The synthetic volume to show, export or compare.")
        self.selector = controls.node_selector(tip, controls.SCALAR_VOLUME, attribute=(tags.KIND, "image"))
        self.selector.connect("nodeActivated(vtkMRMLNode*)", self._on_result_picked)
        form.addRow(_("Synthetic:"), shared.memory.node(RESULT, self.selector))
        self._build_views(form)
        self._build_exports(form)
        self.activity = Activity(shared, form)

    def _build_views(self, form: qt.QFormLayout) -> None:
        self.contrast = controls.choice(_("Switch between the contrasts that were made from this input."), {})
        self.contrast.connect("activated(int)", self._on_contrast_picked)
        planes = dict(zip(views.PLANES, (_("Axial"), _("Coronal"), _("Sagittal")), strict=True))
        self.plane = self._shared.memory.choice(showing.PLANE, controls.choice(_("The plane of the views."), planes))
        self.plane.connect("activated(int)", lambda: self._shared.logic.show_plane(self.plane.currentData))
        self.overlay = controls.check_box(_("Expected error"), "")
        self.overlay.connect("clicked()", self._toggle_overlay)
        self.anatomy = controls.check_box(_("Anatomy"), _("Draw the model's labels over the result."))
        self.anatomy.connect("clicked()", self._toggle_anatomy)
        form.addRow(_("Show:"), controls.row(self.contrast, self.plane, even=True))
        form.addRow(_("Overlay:"), controls.row(self.overlay, self.anatomy, even=True))
        tip = _("Show source and result in linked views.")
        self.show = controls.Button(_("Side by side"), tip, lambda: self._show(three_planes=False))
        tip = _("Show the result in three planes, with the volumes of its anatomy if it has one.")
        self.three_planes = controls.Button(_("Three planes"), tip, lambda: self._show(three_planes=True))
        self.restore = controls.Button(_("Restore layout"), _("Go back to the layout that you had."), self._restore)
        form.addRow(controls.row(self.show.widget, self.three_planes.widget, self.restore.widget, even=True))

    def _build_exports(self, form: qt.QFormLayout) -> None:
        tip = _("Write a NRRD, NIfTI or MetaImage file that is marked as synthetic.")
        self.export_file = controls.Button(_("File…"), tip, self._export_file)
        tip = _("Write a DICOM series that is marked as synthetic, in the source's patient and study.")
        self.export_dicom = controls.Button(_("DICOM…"), tip, self._export_dicom)
        tip = _("Add such a series to Slicer's DICOM database.")
        self.export_database = controls.Button(_("DICOM database"), tip, self._export_to_database)
        self._exports = (self.export_file, self.export_dicom, self.export_database)
        form.addRow(_("Export:"), controls.row(*(button.widget for button in self._exports), even=True))

    def refresh(self) -> None:
        result = self.selector.currentNode()
        self.box.visible = bool(result) or layouts.is_ours()
        # A warning names its result as SYNTHETIC, which would sway the reader of a blind trial.
        shown = [] if self._shared.in_study else [result, *showing.results_in_view().values()]
        controls.say(self.warnings, _warnings_of([*shown, *map(anatomy.of, shown)]))
        none = not result and _("Synthesize a volume first.")
        for button in (self.show, self.three_planes, *self._exports):
            button.disable_for(self._shared.busy, none)
        self.restore.disable_for(not layouts.is_ours() and _("Your own layout is showing."))
        self._list_contrasts(result)
        error = result and result.GetNodeReference(tags.EXPECTED_ERROR)
        self.overlay.checked = bool(error) and showing.shows_expected_error(result)
        can_show = error or (result and expected_errors.able_model(result, self._shared.models.values()))
        reason = self._shared.busy or none or (not can_show and _("This result has no expected error."))
        self.overlay.enabled = not reason
        self.overlay.toolTip = reason or _(
            "Colour where the model expects to be wrong. It cannot flag a lesion that the source does not show."
        )
        display = (labels := anatomy.of(result)) and labels.GetDisplayNode()
        self.anatomy.visible, self.anatomy.checked = bool(display), bool(display and display.GetVisibility())
        self.activity.concerns(result)

    def _list_contrasts(self, result: slicer.vtkMRMLScalarVolumeNode | None) -> None:
        made = results.contrasts_beside(result) if result else {}
        controls.set_options(self.contrast, {label: label for label in made} | {ALL: _("All contrasts")})
        together = len(set(showing.results_in_view().values()) & set(made.values())) > 1
        chosen = ALL if together else next((label for label in made if made[label] is result), ALL)
        self.contrast.currentIndex = self.contrast.findData(chosen)
        self.contrast.visible, self.contrast.enabled = len(made) > 1, not self._shared.busy

    def _on_result_picked(self) -> None:
        """Slicer sends this for `setCurrentNode` too: with a new result, and when a scene is opened."""
        result = self.selector.currentNode()
        is_out_of_view = result and result not in showing.results_in_view().values()
        if layouts.is_ours() and is_out_of_view and not self._shared.memory.paused:
            self._show(layouts.has_three_planes())

    def _on_contrast_picked(self) -> None:
        result, chosen = self.selector.currentNode(), self.contrast.currentData
        if chosen == ALL:
            self._watch(self._shared.logic.show_all_contrasts(result))
        else:
            self.selector.setCurrentNode(results.contrasts_beside(result)[chosen])
            self._show(layouts.has_three_planes())

    def _show(self, three_planes: bool) -> None:
        logic = self._shared.logic
        self._watch((logic.show_three_planes if three_planes else logic.show_result)(self.selector.currentNode()))

    def _restore(self) -> None:
        self._shared.logic.restore_layout()
        self._shared.refresh()

    def _toggle_overlay(self) -> None:
        result, visible, logic = self.selector.currentNode(), self.overlay.checked, self._shared.logic
        if visible and not result.GetNodeReference(tags.EXPECTED_ERROR):
            device = self._shared.advanced.device.currentData
            model = results.model_of(result, self._shared.models.values())
            self.activity.run(
                lambda _allow: logic.show_expected_error(result, device=device), lambda _none: "", [model]
            )
        else:
            self._watch(logic.show_expected_error(result, visible))

    def _toggle_anatomy(self) -> None:
        anatomy.set_visible(anatomy.of(self.selector.currentNode()), self.anatomy.checked)

    def _watch(self, job: Job) -> None:
        job.watch(self._shared.refresh)

    def _export_file(self) -> None:
        result = self.selector.currentNode()
        try:
            if path := dialogs.ask_file(_("Export"), file_stem(result), FILE_TYPES):
                confirmed = path.exists()  # by the dialog
                self._export(lambda: self._shared.logic.export(result, path, overwrite=confirmed), _exported)
        except MRSynthError as error:
            self.activity.fail(error)

    def _export_dicom(self) -> None:
        result = self.selector.currentNode()
        if parent := dialogs.ask_folder(_("Export into a new folder in")):
            self._export(lambda: self._shared.logic.export(result, new_series_folder(parent, result)), _exported)

    def _export_to_database(self) -> None:
        self._export(lambda: self._shared.logic.export_to_database(self.selector.currentNode()), _added)

    def _export(self, start: Callable[[], Job], finish: Callable[[Export], str]) -> None:
        self.activity.run(lambda _allow: start(), finish)


def _warnings_of(volumes: list[slicer.vtkMRMLNode | None]) -> str:
    """Each warning once, under the name of the first volume that has it."""
    lines: list[str] = []
    for volume in filter(None, volumes):
        if new := [line for line in controls.warning_lines(tags.warnings(volume)) if line not in lines]:
            lines += [f"{volume.GetName()}:", *new]
    return "\n".join(lines)


def _exported(export: Export) -> str:
    text = _("Exported to {path}").format(path=export.path)
    return "\n".join([text, *_series_notes(export)]) if export.path.is_dir() else text


def _added(export: Export) -> str:
    return "\n".join([_("Added to the DICOM database."), *_series_notes(export)])


def _series_notes(export: Export) -> list[str]:
    if not export.has_patient:
        return [_("The source has no DICOM files at hand, so the patient is empty and the study is new.")]
    if not export.in_place:
        return [_("It does not lie where the source was scanned, so its frame of reference is new.")]
    return []
