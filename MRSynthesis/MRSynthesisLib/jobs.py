"""Runs jobs one after another from Qt's event loop. Python threads would stall in Slicer."""

import functools
import logging
from collections import deque
from collections.abc import Callable
from typing import Any, Generic

import qt
import slicer
from slicer.i18n import tr as _

from mrsynth.core.errors import Hint, MRSynthError, describe
from mrsynth.core.notices import FailedCheck, Notice
from mrsynth.outputs.scratch import sweep
from MRSynthesisLib.steps import Cancelled, Request, Steps, T
from MRSynthesisLib.worker_process import WorkerProcess

IDLE_MS = 180_000  # an idle worker then ends, and so gives back its memory and the GPU

log = logging.getLogger(__name__)


class Job(Generic[T]):
    """Work that goes on while Slicer stays usable."""

    def __init__(self, steps: Steps[T], runner: "Runner") -> None:
        self.done = False
        self.error: Exception | None = None
        self.share, self.step = 0.0, ""  # how far it is, from 0 to 1, and what it is doing
        self.warnings: list[str] = []  # such as that the CPU stood in for a GPU that failed
        self._steps, self._runner = steps, runner
        self._result: T
        self._watchers: list[Callable[[], object]] = []

    def wait(self) -> T:
        """Return the result when it is there, or raise the error. The window stays alive meanwhile."""
        if not self.done:
            loop = qt.QEventLoop()
            self.watch(lambda: self.done and loop.quit())
            loop.exec_()
        if not self.done:  # Qt ends every event loop when the application quits
            raise Cancelled(_("Cancelled, because Slicer is closing."))
        if self.error:
            raise self.error
        return self._result

    def watch(self, callback: Callable[[], object]) -> None:
        """Call back after each report of progress, and once the job is done."""
        self._watchers.append(callback)

    def cancel(self) -> None:
        self._runner.cancel(self, _("Cancelled."))

    def _notify(self) -> None:
        for callback in self._watchers:
            callback()


class Runner:
    """The queue of jobs, of which only the first has begun, and the one worker that they share."""

    def __init__(self) -> None:
        self.worker = WorkerProcess(self._on_message, self._on_worker_exit)
        self._queue: deque[Job] = deque()
        self._waiting = False  # the first job waits for the worker
        self._reply: Any = None  # what the first job resumes with; an exception is raised in it
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", self._advance)
        self._stepping = False  # a step may turn the event loop itself, as Slicer's DICOM import does
        self._idle = qt.QTimer()
        self._idle.setSingleShot(True)
        self._idle.connect("timeout()", self.end_idle_worker)
        slicer.mrmlScene.AddObserver(slicer.mrmlScene.StartCloseEvent, self._on_scene_closing)
        slicer.app.connect("aboutToQuit()", self.shut_down)
        sweep()

    @property
    def busy(self) -> bool:
        return bool(self._queue) or self.worker.stopping

    def start(self, steps: Steps[T]) -> Job[T]:
        self._queue.append(job := Job(steps, self))
        self._timer.start(0)
        return job

    def cancel(self, job: Job, reason: str) -> None:
        if job.done:
            return
        if job is self._queue[0]:
            self._resume_with(Cancelled(reason))
            self.worker.stop()
        else:
            self._finish(job, Cancelled(reason))

    def shut_down(self) -> None:
        """Cancel every job and end the worker, before returning."""
        self._cancel_all(_("Cancelled."))
        self.worker.wait_for_exit()
        self._advance()

    def end_idle_worker(self) -> None:
        if not self._queue:
            self.worker.stop()

    def _on_scene_closing(self, *_event: object) -> None:
        self._cancel_all(_("Cancelled, because the scene was closed."))

    def _cancel_all(self, reason: str) -> None:
        for job in reversed(list(self._queue)):
            self.cancel(job, reason)
        self.worker.stop()

    def _resume_with(self, reply: Any) -> None:
        self._reply, self._waiting = reply, False
        self._timer.start(0)

    def _advance(self) -> None:
        # A job tidies up only after the worker has let go of its files.
        if not self._queue or self._waiting or self._stepping or self.worker.stopping:
            return
        job, reply, self._reply = self._queue[0], self._reply, None
        try:
            request = self._step(job, reply)
            if request is None:
                self._timer.start(0)
            else:
                self._waiting = True
                self.worker.send(vars(request))
        except StopIteration as end:
            job._result = end.value
            self._finish(job, None)
        except OSError as error:
            self._finish(job, MRSynthError(describe(error)))
        except Exception as error:
            if not isinstance(error, MRSynthError):
                log.exception("MRSynthesis failed")
            self._finish(job, error)

    def _step(self, job: Job, reply: Any) -> Request | None:
        self._stepping = True
        try:
            return job._steps.throw(reply) if isinstance(reply, Exception) else job._steps.send(reply)
        finally:
            self._stepping = False

    def _finish(self, job: Job, error: Exception | None) -> None:
        if job is self._queue[0]:
            self._resume_with(None)
        self._queue.remove(job)
        self._idle.start(IDLE_MS)
        job._steps.close()
        job.done, job.error = True, error
        job._notify()

    def _on_message(self, message: dict[str, Any]) -> None:
        job = self._queue[0]
        match message:
            case {"share": share, "step": step}:
                job.share, job.step = share, step
                job._notify()
            case {"notice": text, "level": level}:
                log.info("%s", text)
                if level >= logging.WARNING:
                    job.warnings.append(text)
            case {"result": result}:
                self._resume_with(result)
            case {"failed_check": _, "notices": faults}:
                self._resume_with(FailedCheck(map(Notice.from_dict, faults)))
            case {"refusal": text, "hint": hint}:
                self._resume_with(MRSynthError(text, hint=hint and Hint(**hint)))
            case {"fault": text}:  # half-imported packages and CUDA errors last as long as the process
                self._resume_with(MRSynthError(text))
                self.worker.stop()

    def _on_worker_exit(self, cause: str | None) -> None:
        if cause and self._waiting:
            self._resume_with(MRSynthError(cause))
        self._timer.start(0)


@functools.cache
def shared_runner() -> Runner:
    """The panel and every script use the same worker."""
    return Runner()
