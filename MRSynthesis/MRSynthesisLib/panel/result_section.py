"""A synthetic volume: its warnings, its views and its export."""

from itertools import count
from pathlib import Path

import qt
import slicer
from slicer.i18n import tr as _

from MRSynthesisLib.panel import controls
from MRSynthesisLib.panel.activity import Activity, Shared
from MRSynthesisLib.scene import tags, views
from MRSynthesisLib.work.export import Export
from MRSynthesisLib.work.showing import SYNTHETIC_VIEW

FILE_TYPES = (".nrrd", ".nii.gz", ".nii", ".mha")


class ResultSection:
    def __init__(self, shared: Shared, layout: qt.QLayout) -> None:
        self._shared = shared
        form = controls.section(layout, _("Result"), collapsed=False)[1]
        tip = _("The synthetic volume to show, export or compare.")
        self.selector = controls.node_selector(tip, controls.SCALAR_VOLUME, attribute=(tags.KIND, "image"))
        form.addRow(_("Synthetic:"), shared.memory.node("Result", self.selector))
        self.warnings = controls.label(style=controls.CAUTION)
        form.addRow(self.warnings)
        self.overlay = controls.check_box(_("Show expected error"), "")
        self.overlay.connect("clicked()", self._toggle_overlay)
        form.addRow("", self.overlay)
        self.show = controls.Button(_("Side by side"), _("Show source and result in linked views."), self._show)
        self.restore = controls.Button(_("Restore layout"), _("Go back to the layout that you had."), self._restore)
        form.addRow(_("View:"), controls.row(self.show.widget, self.restore.widget, even=True))
        tip = _("Write an MR series that is marked as synthetic, in the source's patient and study.")
        self.export_dicom = controls.Button(_("DICOM…"), tip, self._export_dicom)
        tip = _("Write a NRRD, NIfTI or MetaImage file with the synthetic mark, which Slicer's Save leaves out.")
        self.export_file = controls.Button(_("File…"), tip, self._export_file)
        form.addRow(_("Export:"), controls.row(self.export_dicom.widget, self.export_file.widget, even=True))
        self.activity = Activity(shared, form)

    def refresh(self) -> None:
        result = self.selector.currentNode()
        made = tags.provenance(result)
        controls.say(self.warnings, "\n".join(made.warnings) if made else "")
        none = not result and _("Synthesize a volume first.")
        for button in (self.show, self.export_dicom, self.export_file):
            button.disable_for(self._shared.busy, none)
        self.restore.disable_for(views.current_layout() not in views.LAYOUTS and _("Your own layout is showing."))
        error, layers = result and result.GetNodeReference(tags.EXPECTED_ERROR), views.layers(SYNTHETIC_VIEW)
        self.overlay.checked = bool(error and layers and layers.GetForegroundVolumeID() == error.GetID())
        reason = self._shared.busy or none or (not error and _("This result has no expected error."))
        self.overlay.enabled = not reason
        self.overlay.toolTip = reason or _(
            "Colour where the model expects to be wrong. It cannot flag a lesion that the source does not show."
        )

    def _show(self) -> None:
        self._shared.logic.show_result(self.selector.currentNode()).watch(self._shared.refresh)

    def _restore(self) -> None:
        self._shared.logic.restore_layout()
        self._shared.refresh()

    def _toggle_overlay(self) -> None:
        job = self._shared.logic.show_expected_error(self.selector.currentNode(), self.overlay.checked)
        job.watch(self._shared.refresh)

    def _export_dicom(self) -> None:
        if parent := qt.QFileDialog.getExistingDirectory(slicer.util.mainWindow(), _("Export into a new folder in")):
            names = (self._stem() + (f"-{number}" if number > 1 else "") for number in count(1))
            self._export(next(path for name in names if not (path := Path(parent, name)).exists()))

    def _export_file(self) -> None:
        types = ";;".join(f"*{suffix}" for suffix in FILE_TYPES)
        path = qt.QFileDialog.getSaveFileName(slicer.util.mainWindow(), _("Export"), f"{self._stem()}.nrrd", types)
        if path.lower().endswith(FILE_TYPES):
            self._export(Path(path))
        elif path:  # an ending added here could name a file that the dialog has not asked about
            text = _("The file's name must end in one of {endings}.").format(endings=", ".join(FILE_TYPES))
            self.activity.tell(text, controls.FAILURE)

    def _stem(self) -> str:
        """Not from the node's name, which may hold the patient's."""
        made = tags.provenance(self.selector.currentNode())
        return f"synthetic-{''.join(filter(str.isalnum, made.contrast if made else ''))}"

    def _export(self, destination: Path) -> None:
        result = self.selector.currentNode()
        self.activity.run(lambda _force: self._shared.logic.export(result, destination), _exported)


def _exported(export: Export) -> str:
    text = _("Exported to {path}").format(path=export.path)
    if export.path.is_dir() and not export.has_patient:
        return text + "\n" + _("The source has no DICOM files at hand, so the patient is empty and the study is new.")
    if export.path.is_dir() and not export.in_place:
        return text + "\n" + _("It does not lie where the source was scanned, so its frame of reference is new.")
    return text
