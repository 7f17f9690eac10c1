"""A section's progress bar, Cancel button and last message."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import qt
from slicer.i18n import tr as _

from mrsynth.core.devices import has_nvidia_driver
from mrsynth.core.errors import describe, is_refusal
from mrsynth.core.notices import FailedCheck
from mrsynth.models.description import ModelInfo
from mrsynth.models.header import has_graph
from MRSynthesisLib.jobs import Job
from MRSynthesisLib.logic import MRSynthesisLogic
from MRSynthesisLib.panel import controls
from MRSynthesisLib.panel.advanced_section import AdvancedSection
from MRSynthesisLib.panel.memory import Memory
from MRSynthesisLib.scene import tags
from MRSynthesisLib.steps import Cancelled

Codes = tuple[str, ...]
Finish = Callable[[Any], str | None]
RESULT = "Result"  # in the settings: the chosen synthetic volume

log = logging.getLogger(__name__)


@dataclass
class Shared:
    """What the sections have in common."""

    logic: MRSynthesisLogic
    memory: Memory
    advanced: AdvancedSection
    refresh: Callable[[], None]
    list_models: Callable[[], None]
    reveal: Callable[[qt.QWidget], None]  # scroll until a control is in sight
    models: dict[str, ModelInfo] = field(default_factory=dict)
    entered: bool = False  # the module is in view
    in_study: bool = False  # a reader is answering trials
    busy: str = ""  # while a job of the panel runs, the reason to give for a disabled button


class Activity:
    def __init__(self, shared: Shared, form: qt.QFormLayout, anyway: str = "") -> None:
        """`anyway` is the text of the button that overrides a failed check."""
        self.job: Job | None = None  # the last one started
        self._shared = shared
        self._choices: tuple[object, ...] | None = None  # what the message is about
        self._retry: Callable[[], object] = lambda: None
        self._allowed: Codes = ()  # the failed checks that the user has read
        self.bar = qt.QProgressBar()
        self.cancel = controls.Button(_("Cancel"), _("Stop the work. Nothing is kept."), self._cancel)
        self.message = controls.label()
        self.anyway = controls.Button(anyway, _("Go on in spite of the message above."), lambda: self._retry())
        self._progress = controls.row(self.bar, self.cancel.widget)
        for widget in (self._progress, self.message, self.anyway.widget):
            form.addRow(widget)
            widget.hide()

    def run(self, start: Callable[[Codes], Job], finish: Finish, models: Sequence[ModelInfo | None] = ()) -> None:
        """`start` is told which checks to pass. `finish` takes the job's result, and may return a message.

        The `models` are those that the job will run, for which PyTorch may have to be installed.
        """
        self._allowed = ()
        self._retry = lambda: self._run(start, finish, list(filter(None, models)))
        self._retry()

    def concerns(self, *choices: object) -> None:
        """Name what the section's controls now hold. The last message is withdrawn when that changes."""
        if not self._shared.busy:
            if self._choices not in (None, choices):
                self.tell("")
            self._choices = choices

    def forget(self) -> None:
        """Keep nothing of a scene that has been closed."""
        self.tell("")
        self._choices, self._retry = None, lambda: None
        if self.job and self.job.done:
            self.job = None

    def tell(self, text: str, style: str = "") -> None:
        self.message.styleSheet = style
        controls.say(self.message, text)
        self.anyway.widget.hide()
        if text:
            self._shared.reveal(self.message)

    def fail(self, error: Exception) -> None:
        forcible = isinstance(error, FailedCheck)
        style = "" if isinstance(error, Cancelled) else controls.CAUTION if forcible else controls.FAILURE
        self.tell(describe(error), style)
        if isinstance(error, FailedCheck):  # another check may still fail, and then asks again
            self._allowed += error.codes
            self.anyway.widget.show()
            self._shared.reveal(self.anyway.widget)

    def _run(self, start: Callable[[Codes], Job], finish: Finish, models: list[ModelInfo]) -> None:
        if self._shared.busy:
            return
        self.job = None
        self.tell("")
        self._set_busy(True)  # already now: installing keeps the event loop turning
        try:
            on_gpu = self._shared.advanced.device.currentData == "cuda" and has_nvidia_driver()
            self._shared.logic.install_packages(with_torch=any(on_gpu or not has_graph(one.path) for one in models))
            self.job = job = start(self._allowed)
        except Exception as error:
            if not is_refusal(error):
                log.exception("MRSynthesis could not start the work")
            self.fail(error)
            return
        finally:
            self._set_busy(self.job is not None)
        job.watch(lambda: self._update(job, finish))
        self._update(job, finish)

    def _update(self, job: Job, finish: Finish) -> None:
        self.bar.value, self.bar.format = round(100 * job.share), job.step or _("Starting")
        self._progress.visible = not job.done
        if job.done:
            try:
                if job.error:
                    self.fail(job.error)
                else:
                    self._report(job, finish)
            finally:
                if not isinstance(job.error, FailedCheck):  # an offer to force holds only for what was checked
                    self._choices = None
                self._set_busy(False)

    def _report(self, job: Job, finish: Finish) -> None:
        """Warnings come first. Those of the chosen result stand at the top of the panel already."""
        result = job.wait()
        text = finish(result)
        pinned = tags.warnings(self._shared.logic.settings.get_node(RESULT))
        warnings = [warning for warning in (*getattr(result, "warnings", ()), *job.warnings) if warning not in pinned]
        lines = [*controls.warning_lines(warnings), text]
        self.tell("\n".join(filter(None, lines)), controls.CAUTION if warnings else "")

    def _set_busy(self, busy: bool) -> None:
        self._shared.busy = _("Wait for the work that is running, or cancel it.") if busy else ""
        self._shared.refresh()

    def _cancel(self) -> None:
        if self.job:
            self.job.cancel()
