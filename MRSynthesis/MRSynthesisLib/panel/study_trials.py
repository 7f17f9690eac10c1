"""Answering a reader study, trial by trial."""

from collections.abc import Callable
from pathlib import Path

import qt
from slicer.i18n import tr as _

from mrsynth.core.errors import MRSynthError
from mrsynth.evaluation.study import ACQUIRED, DETECTION, STRUCTURES, SYNTHETIC, Study, Trial
from mrsynth.reporting.tables import write_csv
from MRSynthesisLib.panel import controls
from MRSynthesisLib.panel.activity import Shared
from MRSynthesisLib.scene import layouts, tables, views
from MRSynthesisLib.work.reader_study import remove_trial, trial_nodes

SUMMARY_FILE = "summary.csv"


class Trials:
    def __init__(
        self, shared: Shared, outer: qt.QFormLayout, fail: Callable[[Exception], None], tell: Callable[[str], None]
    ) -> None:
        self._shared, self._fail, self._tell = shared, fail, tell
        self.study: Study | None = None
        self.trial: Trial | None = None  # None too while the next one is on its way into the views
        self._widget, form = controls.subform(outer)
        self.question = controls.label()
        form.addRow(self.question)
        tip = _("Your answer is saved at once, and cannot be changed.")
        self.acquired = controls.Button(_("Acquired"), tip, lambda: self._answer(ACQUIRED))
        self.synthetic = controls.Button(_("Synthetic"), tip, lambda: self._answer(SYNTHETIC))
        self._detection = controls.row(self.acquired.widget, self.synthetic.widget, even=True)
        form.addRow(self._detection)
        self._rating = qt.QWidget()
        self.scores = self._add_scores(qt.QGridLayout(self._rating))
        form.addRow(self._rating)
        self.next = controls.Button(_("Save and go on"), tip, self._rate)
        self.pause = controls.Button(_("Pause"), _("Leave the study. Open it again to resume."), self.close)
        form.addRow(controls.row(self.next.widget, self.pause.widget, even=True))
        self._widget.hide()

    def _add_scores(self, grid: qt.QGridLayout) -> dict[str, qt.QComboBox]:
        """In two columns, so that a whole trial fits a small screen."""
        titles = (
            *(_("Hippocampus:"), _("Caudate:"), _("Grey matter:"), _("White matter:"), _("Ventricle:")),
            *(_("Corpus callosum:"), _("Falx cerebri:"), _("Overall:")),
        )
        options = {"": "-", **{str(score): str(score) for score in range(1, 11)}}
        tip = _("From 1, nothing alike, to 10, identical. Leave out what the slice does not show.")
        scores = {structure: controls.choice(tip, options) for structure in STRUCTURES}
        grid.setContentsMargins(0, 0, 0, 0)
        for index, (title, box) in enumerate(zip(titles, scores.values(), strict=True)):
            box.connect("currentIndexChanged(int)", self._shared.refresh)
            column, row = divmod(index, len(titles) // 2)
            grid.addWidget(qt.QLabel(title), row, 2 * column)
            grid.addWidget(box, row, 2 * column + 1)
        return scores

    def begin(self, folder: Path, reader: str) -> None:
        self._step(lambda: setattr(self, "study", Study(folder, reader)))

    def close(self) -> None:
        if self.study is not None:
            self.study = self.trial = None
            self._shared.logic.close_trial()
            self._shared.refresh()

    def refresh(self) -> None:
        shown = trial_nodes()
        elsewhere = layouts.current() is not None and not (shown and views.shows(0, shown[0]))
        if self.trial and elsewhere:  # nobody should answer for images that are no longer there
            self.study = self.trial = None
            remove_trial()
            self._tell(_("The study is paused, because its views were changed. Open it again to resume."))
        self._widget.visible = self.study is not None
        waiting = self._shared.busy or (not self.trial and _("The next trial is on its way."))
        for button in (self.acquired, self.synthetic):
            button.disable_for(waiting)
        self.next.disable_for(waiting, not self.scores["overall"].currentData and _("Give an overall rating."))
        self.pause.disable_for(waiting)

    def _rate(self) -> None:
        self._answer({name: int(box.currentData) for name, box in self.scores.items() if box.currentData})

    def _answer(self, answer: str | dict[str, int]) -> None:
        study, trial = self.study, self.trial
        if study is not None and trial:
            self._tell("")
            self._step(lambda: study.answer(trial, answer))

    def _step(self, first: Callable[[], object]) -> None:
        """Do `first`, then show the next trial or the summary."""
        try:
            first()
            assert self.study is not None
            self.trial = None
            if trial := self.study.current():
                job = self._shared.logic.show_trial(trial)
                job.watch(lambda: self.close() if job.error else self._ask(trial))
            else:
                self._summarise(self.study)
                self.close()
        except MRSynthError as error:
            self.close()
            self._fail(error)
        self._shared.refresh()

    def _ask(self, trial: Trial) -> None:
        if self.study is None:
            return
        blind = trial.kind == DETECTION
        self._detection.visible, self._rating.visible, self.next.widget.visible = blind, not blind, not blind
        for box in self.scores.values():
            box.currentIndex = 0
        question = _("Is the right image acquired or synthetic?") if blind else _("How alike are the two on the right?")
        place = _("Trial {number} of {count}.").format(number=trial.number, count=len(self.study))
        controls.say(self.question, f"{place} {question}")
        self.trial = trial
        self._shared.reveal(self._widget)
        self._shared.refresh()

    def _summarise(self, study: Study) -> None:
        if not study.has_key:
            self._tell(_("Thank you: the study is complete. Whoever has its key opens the folder for the summary."))
            return
        header, rows = study.summary()
        table = tables.add_table(_("Reader study summary"), header, rows)
        write_csv(study.folder / SUMMARY_FILE, header, rows)
        line = _("{reader}: {mean:.0%} of {count} right (95 % interval {low:.0%} to {high:.0%}).")
        accuracy = [
            line.format(reader=reader, count=count, mean=mean, low=low, high=high)
            for reader, images, measure, count, mean, low, high, _spread in rows
            if (images, measure) == ("all", "accuracy")
        ]
        rest = _("The table “{table}” and {file} have the rest.")
        self._tell(
            "\n".join([_("The study is complete."), *accuracy, rest.format(table=table.GetName(), file=SUMMARY_FILE)])
        )
