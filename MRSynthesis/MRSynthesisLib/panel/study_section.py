"""Making or opening a reader study."""

from pathlib import Path

import qt
import slicer
from slicer.i18n import tr as _

from mrsynth.evaluation.study import key_path
from MRSynthesisLib.panel import controls
from MRSynthesisLib.panel.activity import Activity, Shared
from MRSynthesisLib.panel.study_trials import Trials
from MRSynthesisLib.work.reader_study import compared_results

DATASET = "dataset"


class StudySection:
    def __init__(self, shared: Shared, layout: qt.QLayout) -> None:
        self._shared = shared
        self.box, outer = controls.section(layout, _("Reader study"), collapsed=True)
        self._setup, self._form = controls.subform(outer)
        self._build(self._form)
        self.trials = Trials(
            shared, outer, lambda error: self.activity.fail(error), lambda text: self.activity.tell(text)
        )
        self.activity = Activity(shared, outer)

    def _build(self, form: qt.QFormLayout) -> None:
        tip = _("Every result compared in this scene, with its rivals from other models; or a folder of subjects.")
        self.cases = controls.choice(tip, {"scene": _("Compared in this scene"), DATASET: _("A dataset folder")})
        form.addRow(_("Cases:"), self._shared.memory.choice("StudyCases", self.cases))
        self.models = qt.QListWidget()
        self.models.selectionMode, self.models.maximumHeight = qt.QAbstractItemView.MultiSelection, 80
        self.models.toolTip = _("The models whose images are mixed with the acquired ones. Click each that you want.")
        self.models.connect("itemSelectionChanged()", self._shared.refresh)
        form.addRow(_("Models:"), self.models)
        self.detections = controls.number(_("How many slices to judge as acquired or synthetic."), 40, _(" blind"))
        self.ratings = controls.number(_("How many slices to rate for similarity."), 10, _(" rated"))
        form.addRow(_("Trials:"), controls.row(self.detections, self.ratings, even=True))
        self.seed = controls.number(_("The same seed and cases give the same study."), 0)
        form.addRow(_("Seed:"), self.seed)
        self.reader = qt.QLineEdit(_("reader 1"))
        self.reader.toolTip = _("Each reader has answers of their own, and resumes under the same name.")
        self.reader.connect("textChanged(QString)", self._shared.refresh)
        form.addRow(_("Reader:"), self.reader)
        self.new = controls.Button(_("New study…"), _("Prepare a study in an empty folder, and begin."), self._new)
        self.open = controls.Button(_("Open study…"), _("Resume a study, or see its summary."), self._open)
        form.addRow(controls.row(self.new.widget, self.open.widget, even=True))

    def list_models(self) -> None:
        chosen = self._chosen_models()
        self.models.blockSignals(True)
        self.models.clear()
        for index, name in enumerate(self._shared.models):
            self.models.addItem(name)
            self.models.item(index).setSelected(name in chosen)
        self.models.blockSignals(False)

    def refresh(self) -> None:
        self.trials.refresh()
        self._setup.visible = self.trials.study is None
        dataset = self.cases.currentData == DATASET
        controls.show_row(self._form, self.models, dataset)
        waiting = self._shared.busy or (not self.reader.text.strip() and _("Name the reader."))
        self.open.disable_for(waiting)
        self.new.disable_for(
            waiting,
            dataset and not self._chosen_models() and _("Choose at least one model."),
            not dataset and not compared_results() and _("Compare a result with its acquired scan first."),
        )

    def _chosen_models(self) -> list[str]:
        return sorted(item.text() for item in self.models.selectedItems())

    def _new(self) -> None:
        datasets = [_ask_folder(_("The dataset: a folder of subjects"))] if self.cases.currentData == DATASET else []
        if all(datasets) and (folder := _ask_folder(_("An empty folder for the study"))):
            options = {"seed": self.seed.value, "detections": self.detections.value, "ratings": self.ratings.value}
            models = [self._shared.models[name] for name in self._chosen_models()]
            device = self._shared.advanced.device.currentData
            self.activity.run(
                lambda _allow: self._shared.logic.prepare_study(folder, datasets, models, device=device, **options),
                self._begin,
                models if datasets else [],
            )

    def _begin(self, folder: Path) -> str:
        self.trials.begin(folder, self.reader.text)
        return _("Give readers the folder alone. The answers are in {key}.").format(key=key_path(folder))

    def _open(self) -> None:
        if folder := _ask_folder(_("The study's folder")):
            self.activity.tell("")
            self.trials.begin(Path(folder), self.reader.text)


def _ask_folder(title: str) -> str:
    return qt.QFileDialog.getExistingDirectory(slicer.util.mainWindow(), title)
