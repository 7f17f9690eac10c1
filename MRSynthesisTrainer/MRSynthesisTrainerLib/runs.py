"""Training runs, one after another. Each is a `mrsynth train` process of its own, watched through its folder."""

import functools
import os
import subprocess
import sys
from collections import deque
from pathlib import Path

import qt
from slicer.i18n import tr as _

from mrsynth.core.errors import MRSynthError, describe
from mrsynth.models.catalogue import RUN_MODEL, add_model, fold_count
from mrsynth.models.description import ModelInfo
from mrsynth.outputs import check_folder
from mrsynth.outputs.scratch import output_folder_mode
from mrsynth.training.run import journal
from MRSynthesisLib import MODULE_FOLDER
from MRSynthesisLib.jobs import Job
from MRSynthesisLib.steps import Cancelled
from MRSynthesisTrainerLib.loss_plot import LossPlot

LOG = "log.txt"
POLL_MS = 250
REFUSAL = "mrsynth: "


class Run(Job[ModelInfo | Path]):
    """Its result is the model or, with folds, its folder. `losses.table` and `losses.chart` are its nodes."""

    def __init__(self, folder: Path, arguments: list[str], queue: "Queue") -> None:
        super().__init__(None, queue)  # type: ignore[arg-type]  # a process does the work, not a generator
        self.folder, self.losses = folder, LossPlot(folder)
        self.step = _("Waiting")
        self._arguments = arguments
        self._process: subprocess.Popen[bytes] | None = None
        self._cancelled = ""

    def advance(self) -> None:
        """Start, look at the folder, or end."""
        try:
            if self._process is None:
                self._start()
                return
            code = self._process.poll()
            self.share, self.step = journal.read_status(self.folder)
            self.losses.refresh()
            if code is not None:
                (self.folder / journal.STOP).unlink(missing_ok=True)
                self._result, self.done = self._model(code), True
        except (MRSynthError, OSError) as error:
            self.error, self.done = error if isinstance(error, MRSynthError) else MRSynthError(describe(error)), True
        self._notify()

    def stop(self, reason: str) -> None:
        """A run that has started saves a checkpoint first. No signal could ask for that on Windows."""
        self._cancelled = reason
        if self._process:
            (self.folder / journal.STOP).touch()
        else:
            self.error, self.done = Cancelled(reason), True
            self._notify()

    def _start(self) -> None:
        # Before the log is put there.
        check_folder(self.folder, journal.RUN, overwrite="--overwrite" in self._arguments)
        self.folder.mkdir(output_folder_mode(), parents=True, exist_ok=True)
        script = Path(__file__).with_name("command.py")
        command = [sys.executable, script, MODULE_FOLDER, "train", f"--output={self.folder}", *self._arguments]
        # Not a QProcess, which would end the run with the window.
        with (self.folder / LOG).open("ab") as log:
            self._log_start = log.tell()
            self._process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | {"PYTHONIOENCODING": "utf-8"},
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )

    def _model(self, code: int) -> ModelInfo | Path:
        if code == 0:  # the models of folds serve to measure a recipe, and stay out of the panel's list
            return self.folder if fold_count(self.folder) else add_model(self.folder / RUN_MODEL, self.folder.name)
        if self._cancelled:
            raise Cancelled(self._cancelled)
        text = (self.folder / LOG).read_bytes()[self._log_start :].decode(errors="replace").strip()
        _before, refused, cause = f"\n{text}".rpartition(f"\n{REFUSAL}")
        crash = _("Training ended with exit code {code}: {words}\nThe whole output is in {log}.")
        words = text.rpartition("\n")[2]
        raise MRSynthError(cause if refused else crash.format(code=code, words=words, log=self.folder / LOG))


class Queue:
    def __init__(self) -> None:
        self._runs: deque[Run] = deque()
        self._timer = qt.QTimer()
        self._timer.connect("timeout()", self._advance)

    def add(self, folder: Path, arguments: list[str]) -> Run:
        self._runs.append(run := Run(folder, arguments, self))
        if len(self._runs) == 1:  # at once, in case a script quits Slicer straight away
            run.advance()
        self._timer.start(POLL_MS)
        return run

    def cancel(self, run: Run, reason: str) -> None:
        if not run.done:
            run.stop(reason)

    def _advance(self) -> None:
        while self._runs and self._runs[0].done:
            self._runs.popleft()
        if self._runs:
            self._runs[0].advance()
        else:
            self._timer.stop()


@functools.cache
def shared_queue() -> Queue:
    """All scripts share one, so that their runs do not compete for the GPU."""
    return Queue()
