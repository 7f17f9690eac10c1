"""A run's folder: its files, what it shows of itself, and how it is asked to stop. Needs only the standard library."""

import csv
import json
import logging
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from mrsynth.core.errors import MRSynthError
from mrsynth.core.progress import Progress, silent
from mrsynth.models.catalogue import FOLDS_RECORD, REVERSE_MODEL, RUN_MODEL, RUN_RECORD, fold_folder
from mrsynth.outputs import CLAIM_FILE, Folder
from mrsynth.outputs.atomic import InUse, write_text
from mrsynth.reporting.tables import write_csv
from mrsynth.training.data.cache import MANIFEST
from mrsynth.training.record import ANY_FOLD, first_record

LOSSES, SCORES, STATUS, STOP, SAMPLES = "losses.csv", "validation.csv", "status.json", "stop", "samples"
CHECKPOINT, FINE_TUNING, PAGE, TENSORBOARD = "checkpoint.safetensors", "fine-tuning.csv", "report.html", "tensorboard"
OWN_CACHE = "cache"
# The record comes last, so that a run that is cleared only in part is still known as one.
RESULTS = (
    *(FOLDS_RECORD, CHECKPOINT, RUN_MODEL, REVERSE_MODEL, LOSSES, SCORES, FINE_TUNING, PAGE),
    *(f"{SAMPLES}/[0-9]*.png", f"{TENSORBOARD}/events.out.tfevents.*", RUN_RECORD),
)
STATUS_SECONDS = 1.0

log = logging.getLogger(__name__)


def run_folders(output: Path, folds: int | None) -> list[Path]:
    """Where each fold is trained; without folds, `output` itself."""
    return [fold_folder(output, number + 1) for number in range(folds)] if folds else [output]


def results_in(run: Path) -> list[Path]:
    """The files that training has written in `run` and in its folds, apart from the prepared data."""
    return [path for folder in (run, *sorted(run.glob(ANY_FOLD))) for name in RESULTS for path in folder.glob(name)]


def _is_run(folder: Path) -> bool:
    # Until its data are prepared, a run has a status but no results.
    is_preparing = (folder / STATUS).is_file() and (folder / CLAIM_FILE).is_file() and not results_in(folder)
    return is_preparing or first_record(folder) is not None


RUN = Folder("run", (*(name.partition("/")[0] for name in RESULTS), STATUS, MANIFEST, OWN_CACHE, ANY_FOLD), _is_run)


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
    """Also report to the run's status file; and in a notebook, to the cell, unless somebody else listens."""
    due, to_cell = 0.0, progress is silent and "ipykernel" in sys.modules

    def report(share: float, step: str) -> None:
        nonlocal due
        progress(share, step)
        if time.monotonic() >= due or share >= 1:
            due = time.monotonic() + STATUS_SECONDS
            if to_cell:
                print(f"\r{share:4.0%} {step:<60}", end="\n" if share >= 1 else "", flush=True)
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


@contextmanager
def unless_in_use() -> Iterator[None]:
    """For a file that a run can go on without. Windows replaces none that a spreadsheet or OneDrive has open."""
    try:
        yield
    except InUse as error:
        log.warning("%s The run goes on.", error)


@unless_in_use()
def write_rows(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    header = list(dict.fromkeys(name for row in rows for name in row))
    write_csv(path, header, [[row.get(name) for name in header] for row in rows])


def read_rows(path: Path) -> list[dict[str, float]]:
    """Empty if there is no table yet."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except OSError:
        return []
    return [{name: float(cell) for name, cell in row.items() if cell} for row in csv.DictReader(lines)]
