"""What a run shows of itself in its folder, and how it is asked to stop. Needs only the standard library."""

import csv
import json
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from mrsynth.core.errors import MRSynthError
from mrsynth.core.progress import Progress
from mrsynth.outputs.atomic import write_text
from mrsynth.reporting.tables import write_csv

LOSSES, SCORES, STATUS, STOP, SAMPLES = "losses.csv", "validation.csv", "status.json", "stop", "samples"
CHECKPOINT, FINE_TUNING, PAGE, TENSORBOARD = "checkpoint.safetensors", "fine-tuning.csv", "report.html", "tensorboard"
STATUS_SECONDS = 1.0

log = logging.getLogger(__name__)


class Stopped(MRSynthError):
    """A file named STOP appeared in the run's folder."""


def stop_is_asked(*folders: Path) -> bool:
    """Whether one of a run's `folders`, its own or that of all folds, holds the file that asks it to stop."""
    return any((folder / STOP).exists() for folder in folders)


def stopped(*folders: Path) -> Stopped:
    """Take that file away from the `folders`, and return the error to end with."""
    for folder in folders:
        (folder / STOP).unlink(missing_ok=True)
    return Stopped("Stopped on request. The same command resumes the run.")


def with_status(run: Path, progress: Progress) -> Progress:
    """Also report to the run's status file."""
    due = 0.0

    def report(share: float, step: str) -> None:
        nonlocal due
        progress(share, step)
        if time.monotonic() >= due or share >= 1:
            due = time.monotonic() + STATUS_SECONDS
            with suppress(MRSynthError):  # on Windows, a reader blocks the write
                write_text(run / STATUS, json.dumps({"share": share, "step": step}))

    return report


def read_status(run: Path) -> tuple[float, str]:
    """How far `run` is, from 0 to 1, and what it is doing."""
    try:
        status = json.loads((run / STATUS).read_bytes())
    except OSError:
        return 0.0, "Starting"
    return status["share"], status["step"]


def write_rows(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """A table that is open in a spreadsheet cannot be replaced on Windows, which must not end the run."""
    header = list(dict.fromkeys(name for row in rows for name in row))
    try:
        write_csv(path, header, [[row.get(name) for name in header] for row in rows])
    except MRSynthError as error:
        log.warning("%s", error)


def read_rows(path: Path) -> list[dict[str, float]]:
    """Empty if there is no table yet."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except OSError:
        return []
    return [{name: float(cell) for name, cell in row.items() if cell} for row in csv.DictReader(lines)]
