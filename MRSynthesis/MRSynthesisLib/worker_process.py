"""The worker process, seen from Slicer: started on demand, kept warm, and ended by its own process id."""

import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import qt
from slicer.i18n import tr as _

from mrsynth.worker.messages import decode, encode
from MRSynthesisLib import MODULE_FOLDER

SCRIPT = MODULE_FOLDER / "mrsynth" / "worker" / "start.py"
EXIT_TIMEOUT_MS = 10_000

log = logging.getLogger(__name__)


class WorkerProcess:
    def __init__(self, on_message: Callable[[dict[str, Any]], None], on_exit: Callable[[str | None], None]) -> None:
        """`on_exit` hears why the process ended, or None if it was told to."""
        self.pid: int | None = None  # of the interpreter; PythonSlicer itself is only a launcher
        self.stopping = False
        self._on_message, self._on_exit = on_message, on_exit
        self._last_words = ""
        self._process = qt.QProcess()
        self._process.connect("readyReadStandardOutput()", self._read_messages)
        self._process.connect("readyReadStandardError()", self._read_errors)
        self._process.connect("finished(int,QProcess::ExitStatus)", self._on_finished)
        self._process.connect("errorOccurred(QProcess::ProcessError)", self._on_error)

    @property
    def running(self) -> bool:
        return self._process.state() != qt.QProcess.NotRunning

    def send(self, message: dict[str, Any]) -> None:
        line = encode(message)
        self._last_words = ""
        if not self.running:
            self._process.start(sys.executable, [str(SCRIPT)])
        if self.running:
            self._process.write(line)

    def stop(self) -> None:
        """Begin to end the process. It is never asked to tidy up, since on Windows it could not be."""
        if self.running:
            self.stopping = True
            self._process.closeWriteChannel()
            if self.pid is not None:
                with suppress(OSError):  # it has just ended by itself
                    os.kill(self.pid, signal.SIGTERM)

    def wait_for_exit(self) -> None:
        if self.running:
            self._process.waitForFinished(EXIT_TIMEOUT_MS)

    def _read_messages(self) -> None:
        while self._process.canReadLine():
            line = self._process.readLine().data()
            if not line.startswith(b'{"'):  # printed while the interpreter started
                continue
            message = decode(line)
            if "pid" in message:
                self.pid = message["pid"]
                if self.stopping:
                    self.stop()
            elif not self.stopping:
                self._on_message(message)

    def _read_errors(self) -> None:
        if text := self._process.readAllStandardError().data().decode(errors="replace"):
            log.debug("Worker: %s", text)
            self._last_words = (self._last_words + text)[-20_000:]

    def _on_error(self, error: int) -> None:
        if error == qt.QProcess.FailedToStart:  # the one failure that `finished` does not follow
            cause = _("The worker process, {program}, could not be started: {reason}")
            self._ended(cause.format(program=sys.executable, reason=self._process.errorString()))

    def _on_finished(self, code: int) -> None:
        self._read_errors()
        lines = self._last_words.strip().splitlines()
        fatal = [line for line in lines if "fatal" in line.lower()]  # Python's own report of a crash
        cause = _("The worker process ended unexpectedly, with exit code {code}.").format(code=code)
        hint = _("The system may have run out of memory. The application log has the details.")
        self._ended("\n".join([cause, *(fatal[:1] or lines[-1:]), *([] if fatal else [hint])]))

    def _ended(self, cause: str) -> None:
        expected, self.stopping, self.pid = self.stopping, False, None
        self._on_exit(None if expected else cause)
