"""Puts the sections together, and keeps them in step with the scene."""

import html
from contextlib import suppress

import qt
import slicer
import vtk
from slicer.i18n import tr as _

from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import CAUTION
from mrsynth.models.catalogue import user_folder
from MRSynthesisLib.installer import missing_packages
from MRSynthesisLib.logic import MRSynthesisLogic
from MRSynthesisLib.manual import manual_link
from MRSynthesisLib.panel import controls
from MRSynthesisLib.panel.activity import Shared
from MRSynthesisLib.panel.advanced_section import AdvancedSection
from MRSynthesisLib.panel.compare_section import CompareSection
from MRSynthesisLib.panel.memory import Memory
from MRSynthesisLib.panel.register_section import RegisterSection
from MRSynthesisLib.panel.result_section import ResultSection
from MRSynthesisLib.panel.scroller import Scroller
from MRSynthesisLib.panel.study_section import StudySection
from MRSynthesisLib.panel.synthesis_section import SynthesisSection
from MRSynthesisLib.scene.observers import FIRST

GLANCE_MS = 1000


class Panel(slicer.util.VTKObservationMixin):
    def __init__(self, logic: MRSynthesisLogic, outer: qt.QLayout) -> None:
        super().__init__()
        self._models_changed_at = 0
        self._lacks_packages = True
        self.notice = controls.label(style=controls.NOTE)
        self.notice.textFormat, self.notice.openExternalLinks = qt.Qt.RichText, True
        self.notice.textInteractionFlags = qt.Qt.TextBrowserInteraction
        self.notice.text = f"{html.escape(CAUTION)} {manual_link(controls.LINK)}"
        self.problem, warnings = controls.label(style=controls.FAILURE), controls.label(style=controls.CAUTION)
        for label in (self.notice, self.problem, warnings):  # these never scroll out of sight
            outer.addWidget(label)
        self.notice.show()
        self._scroller = Scroller(outer)
        layout, memory = self._scroller.layout, Memory(logic.settings, self.refresh)
        self.advanced = AdvancedSection(memory)
        shared = self._shared = Shared(
            logic, memory, self.advanced, self.refresh, self.list_models, self._scroller.refresh
        )
        self.synthesis = SynthesisSection(shared, layout, self._select_result)
        self.result = ResultSection(shared, layout, warnings)
        self.compare = CompareSection(shared, layout, self.result.selector)
        self.register = RegisterSection(shared, layout)
        self.study = StudySection(shared, layout)
        self.advanced.add_to(layout)
        layout.addStretch(1)
        self._sections = (self.synthesis, self.result, self.compare, self.register, self.study)
        self.list_models()
        self._watch()
        shared.memory.restore()

    def _watch(self) -> None:
        self._soon, self._glance = qt.QTimer(), qt.QTimer()
        self._soon.setSingleShot(True)
        self._soon.connect("timeout()", self._catch_up)
        self._glance.connect("timeout()", self._look_around)
        scene = slicer.mrmlScene
        self.addObserver(scene, scene.StartBatchProcessEvent, self._on_batch_start)
        self.addObserver(scene, scene.EndCloseEvent, self._on_scene_closed)
        self.addObserver(scene, scene.NodeAboutToBeRemovedEvent, self.synthesis.scan.on_removing, priority=FIRST)
        for event in (scene.EndBatchProcessEvent, scene.NodeAddedEvent, scene.NodeRemovedEvent):
            self.addObserver(scene, event, self._on_scene_changed)
        if manager := slicer.app.layoutManager():
            self.addObserver(
                manager.layoutLogic().GetLayoutNode(), vtk.vtkCommand.ModifiedEvent, self._on_scene_changed
            )

    def enter(self) -> None:
        self._shared.entered = True
        self._glance.start(GLANCE_MS)
        self._look_around()

    def exit(self) -> None:
        self._shared.entered = False
        self._glance.stop()

    def close(self) -> None:
        self.exit()
        self.study.trials.close()
        self._soon.stop()
        self.removeObservers()
        self._shared.memory.paused = True
        self._shared.logic.runner.shut_down()

    def refresh(self) -> None:
        if not self._shared.memory.paused:
            controls.say(self.problem, self._problem())
            self._shared.in_study = self.study.trials.study is not None
            for section in self._sections:
                section.refresh()
            self._scroller.refresh()

    def list_models(self) -> None:
        self._shared.models = {model.name: model for model in self._shared.logic.models()}
        self.synthesis.list_models()
        self.study.list_models()

    def _problem(self) -> str:
        try:
            self._shared.logic.settings.check_format()
            missing = missing_packages() if self._lacks_packages else []
        except MRSynthError as error:
            return str(error)
        self._lacks_packages = bool(missing)
        text = _("Not installed yet: {packages}. The first click offers to install them.")
        return text.format(packages=", ".join(missing)) if missing else ""

    def _look_around(self) -> None:
        """For what no scene event tells: a model that training has just finished, or voxels that arrive late."""
        with suppress(OSError):  # there is no folder until the user has a model
            if (changed_at := user_folder().stat().st_mtime_ns) != self._models_changed_at:
                self._models_changed_at = changed_at
                self.list_models()
        self.refresh()

    def _on_batch_start(self, _scene: vtk.vtkObject, _event: str) -> None:
        self._shared.memory.paused = True

    def _on_scene_closed(self, _scene: vtk.vtkObject, _event: str) -> None:
        self.synthesis.forget()
        for section in self._sections:
            section.activity.forget()

    def _on_scene_changed(self, _scene: vtk.vtkObject, _event: str) -> None:
        self._soon.start(0)  # by when the selectors have caught up too

    def _catch_up(self) -> None:
        if not slicer.mrmlScene.IsBatchProcessing():
            (self._shared.memory.restore if self._shared.memory.paused else self.refresh)()

    def _select_result(self, result: slicer.vtkMRMLScalarVolumeNode) -> None:
        self.result.selector.setCurrentNode(result)
