"""Runs and caches as outputs: how an earlier one is recognised, and what is written there."""

from pathlib import Path

from mrsynth.models.catalogue import FOLDS_RECORD, REVERSE_MODEL, RUN_MODEL, RUN_RECORD
from mrsynth.outputs import CLAIM_FILE
from mrsynth.outputs.kinds import Kind
from mrsynth.training.data.cache import MANIFEST, MARKER, STACKS
from mrsynth.training.run.journal import CHECKPOINT, FINE_TUNING, LOSSES, PAGE, SAMPLES, SCORES, STATUS, TENSORBOARD
from mrsynth.training.run.record import ANY_FOLD

OWN_CACHE = "cache"
# The record comes last, so that a run that is cleared only in part is still known as one.
RESULTS = (
    *(CHECKPOINT, RUN_MODEL, REVERSE_MODEL, LOSSES, SCORES, FINE_TUNING, PAGE),
    *(f"{SAMPLES}/[0-9]*.png", f"{TENSORBOARD}/events.out.tfevents.*", RUN_RECORD),
)


def _is_run(folder: Path) -> bool:
    records = [folder / RUN_RECORD, folder / FOLDS_RECORD, *folder.glob(f"{ANY_FOLD}/{RUN_RECORD}")]
    if any(path.is_file() and b'"format"' in path.read_bytes() for path in records):
        return True
    # Until its data are prepared, a run has a status but no results.
    return (folder / STATUS).is_file() and (folder / CLAIM_FILE).is_file() and not results_in(folder)


def _is_cache(folder: Path) -> bool:
    is_dry_run = (folder / MANIFEST).is_file() and (folder / CLAIM_FILE).is_file() and not _is_run(folder)
    return (folder / MARKER).is_file() or is_dry_run


def results_in(run: Path) -> list[Path]:
    """The files that training has written in `run` and in its folds, apart from the prepared data."""
    folders = [*sorted(run.glob(ANY_FOLD), reverse=True), run]
    return [path for folder in folders for name in RESULTS for path in folder.glob(name)] + [*run.glob(FOLDS_RECORD)]


RUN = Kind(
    "run",
    _is_run,
    (*(name.partition("/")[0] for name in RESULTS), STATUS, MANIFEST, OWN_CACHE, FOLDS_RECORD, ANY_FOLD),
)
CACHE = Kind("cache", _is_cache, (MARKER, MANIFEST, STACKS, "index-*.json"))
