"""`train`: from datasets, or a cache, to a model."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch

from mrsynth.core.devices import choose_device
from mrsynth.core.errors import Hint, MRSynthError
from mrsynth.core.notices import allowed_codes
from mrsynth.core.progress import Progress, part, silent
from mrsynth.datasets.pairing import MAX_DAYS
from mrsynth.datasets.scans import TEST, TRAIN, VALIDATION
from mrsynth.models.catalogue import RUN_MODEL, is_finished
from mrsynth.outputs import check_folder, claimed_folder
from mrsynth.training.config import Paths, configure
from mrsynth.training.loop.loop import run_loop
from mrsynth.training.loop.stepper import Speed
from mrsynth.training.objectives.methods import build_weightless
from mrsynth.training.prepare import survey
from mrsynth.training.processes import Processes, joined
from mrsynth.training.recipe import DEFAULT_RECIPE
from mrsynth.training.run import journal
from mrsynth.training.run.page import write_folds_page
from mrsynth.training.run.setup import Run, set_up
from mrsynth.training.run.tensorboard import require_tensorboard

log = logging.getLogger(__name__)


def train(
    datasets: Paths,
    output: str | Path,
    *,
    source: str | None = None,
    target: str | None = None,
    recipe: str | Path = DEFAULT_RECIPE,
    changes: Mapping[str, Any] | None = None,
    iterations: int | None = None,
    seed: int | None = None,
    folds: int | None = None,
    start_from: str | Path | None = None,
    patterns: Mapping[str, str] | None = None,
    layout: str | None = None,
    max_days: int = MAX_DAYS,
    allow: str | Iterable[str] = (),
    force: bool = False,
    device: str = "auto",
    mixed_precision: bool = True,
    graph: bool = True,
    compile: bool = False,
    tensorboard: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Path:
    """Train a model, or resume its run.

    Args:
        datasets: Folders or CSV manifests, or one cache from `prepare`.
        output: The run's folder.
        source, target: Contrasts, several joined by +. By default those of the cache or of `start_from`, or ct and t2.
        recipe: A bundled recipe's name, a TOML file, or an earlier run to repeat. A run also supplies the defaults of
            `source`, `target`, `seed`, `folds`, `start_from` and `allow`.
        changes: Settings of the recipe by dotted name, as {"options.learning_rate": 1e-3}.
        iterations: The run's length, in place of the recipe's.
        seed: Decides the first weights and every random draw; 0 by default. It does not change the splits.
        folds: Cross-validate: train this many models, each with another share of the patients left out.
        start_from: A model to fine-tune.
        patterns: Regular expressions for scans' names, by contrast.
        layout: How the scans' paths are made, such as "{subject}_{visit}/{contrast}".
        max_days: The most days between the scans of a pair.
        allow: The codes of checks to pass, such as "other-anatomy". The model's card says that they failed.
        force: Pass every check.
        device: "auto", "cpu", "cuda" or "mps".
        mixed_precision: Compute in bfloat16 where the device has instructions for it.
        graph: Replay the steps as a CUDA graph.
        compile: Use torch.compile where it works.
        tensorboard: Also write the curves and samples for TensorBoard.
        overwrite: Replace a run that was started otherwise, or write into a folder that is no run.
        progress: Hears how far the work is. By default, a notebook shows it.

    Returns:
        The model's file; with folds, the run's folder. `compare` takes either.
    """
    if iterations is not None:
        changes = {**(changes or {}), "iterations": iterations}
    config = configure(
        datasets,
        output,
        source=source,
        target=target,
        recipe=recipe,
        changes=changes,
        seed=seed,
        folds=folds,
        start_from=start_from,
        patterns=patterns,
        layout=layout,
        max_days=max_days,
        allow=allowed_codes(allow, force),
    )
    build_weightless(config.recipe, config.description)  # refuses a faulty recipe before any work
    if tensorboard:
        require_tensorboard()
    folder = config.output
    with joined(choose_device(device)) as processes, ExitStack() as stack:
        runs = []
        if processes.first:
            check_folder(folder, journal.RUN, inputs=config.datasets, overwrite=overwrite)
            # A dataset that is refused should leave no new folder behind.
            pairing = None if folder.exists() or config.given_cache else survey(config)
            stack.enter_context(claimed_folder(folder, journal.RUN, inputs=config.datasets, overwrite=overwrite))
            progress = journal.with_status(folder, progress)
            runs = set_up(config, pairing, processes, progress, overwrite)
        _train_all(runs, processes, Speed(mixed_precision, graph, compile), tensorboard, progress)
        progress(1, "Finished")
    return folder if config.folds else folder / RUN_MODEL


def _train_all(runs: list[Run], processes: Processes, speed: Speed, tensorboard: bool, progress: Progress) -> None:
    """Only the first process comes with `runs`."""
    runs, finished = processes.from_first((runs, [is_finished(run.folder) for run in runs]))
    writes_folds = processes.first and len(runs) > 1
    if writes_folds:
        write_folds_page(runs)
    for index, run in enumerate(runs):
        title = f"Fold {index + 1} of {len(runs)}: " if len(runs) > 1 else ""
        if processes.first:
            log.info("%s%s", title, f"{run.folder} has finished." if finished[index] else f"Training in {run.folder}.")
            _log_splits(run)
        if not finished[index]:
            own = part(progress, index / len(runs), (index + 1) / len(runs))
            try:
                run_loop(run, processes, speed, tensorboard, _titled(own, title))
            except torch.OutOfMemoryError as error:
                raise MRSynthError("The GPU's memory is full. Train into a new folder with a smaller batch.") from error
        if writes_folds:
            with suppress(FileNotFoundError, PermissionError):  # on Windows, another program may have it open
                (run.folder / journal.CHECKPOINT).unlink()  # a finished fold never resumes
            write_folds_page(runs)


def _log_splits(run: Run) -> None:
    counts = Counter(run.splits.values())
    log.info("Patients: %d train, %d validate, %d are kept back.", counts[TRAIN], counts[VALIDATION], counts[TEST])
    if run.config.recipe.test_share and counts[VALIDATION] and not counts[TEST]:
        hint = Hint("folds", "test on every patient in turn", min(5, len(run.splits)))
        log.warning("No patient is kept back to test the model on.", extra={"hint": hint})


def _titled(progress: Progress, title: str) -> Progress:
    return lambda share, step: progress(share, title + step)
