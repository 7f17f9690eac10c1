"""`train`: from datasets, or a cache, to a model."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from mrsynth.core.devices import choose_device
from mrsynth.core.errors import MRSynthError
from mrsynth.core.progress import Progress, part, silent
from mrsynth.datasets.pairing import MAX_DAYS
from mrsynth.models.catalogue import RUN_MODEL, is_finished
from mrsynth.outputs import as_path, check_folder, claimed_folder
from mrsynth.training.loop.loop import run_loop
from mrsynth.training.loop.stepper import Speed
from mrsynth.training.objectives.methods import build_weightless
from mrsynth.training.prepare import Paths, as_paths, plan_of
from mrsynth.training.processes import Processes, joined
from mrsynth.training.recipe import DEFAULT_RECIPE
from mrsynth.training.request import Request
from mrsynth.training.run import journal
from mrsynth.training.run.folders import RUN
from mrsynth.training.run.page import write_folds_page
from mrsynth.training.run.setup import RunSetup
from mrsynth.training.run.starting import Starter, log_splits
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
    max_days: int = MAX_DAYS,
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
            `source`, `target`, `seed`, `folds`, `start_from` and `force`.
        changes: Settings of the recipe by dotted name, as {"options.learning_rate": 1e-3}.
        iterations: The run's length, in place of the recipe's.
        seed: Decides the first weights and every random draw; 0 by default. It does not change the splits.
        folds: Cross-validate: train this many models, each with another share of the patients left out.
        start_from: A model to fine-tune.
        patterns: Regular expressions for scans' names, by contrast.
        max_days: The most days between the scans of a pair.
        force: Keep pairs whose anatomy does not match after registration.
        device: "auto", "cpu", "cuda" or "mps".
        mixed_precision: Compute in bfloat16 where the device has instructions for it.
        graph: Replay the steps as a CUDA graph.
        compile: Use torch.compile where it works.
        tensorboard: Also write the curves and samples for TensorBoard.
        overwrite: Replace a run that was started otherwise, or write into a folder that is no run.
        progress: Hears how far the work is.

    Returns:
        The model's file; with folds, the run's folder. `compare` takes either.
    """
    changes = {**(changes or {}), **({} if iterations is None else {"iterations": iterations})}
    run, paths = as_path(output, "output"), as_paths(datasets)
    choices = (source, target, recipe, changes, seed, folds, start_from, patterns or {}, max_days, force)
    request = Request(paths, run, *choices).with_recorded_defaults()
    plan = plan_of(request)
    build_weightless(plan.recipe, plan.description)  # refuses a faulty recipe before any work
    if tensorboard:
        require_tensorboard()
    with joined(choose_device(device)) as processes, ExitStack() as stack:
        setups = []
        if processes.first:
            check_folder(run, RUN, inputs=paths, overwrite=overwrite)
            # A dataset that is refused should leave no new folder behind.
            pairing = None if run.exists() or plan.given_cache else plan.survey()
            stack.enter_context(claimed_folder(run, RUN, inputs=paths, overwrite=overwrite))
            progress = journal.with_status(run, progress)
            setups = Starter(request, processes.count, processes.device_name, progress, pairing).setups(plan, overwrite)
        _run_all(setups, processes, Speed(mixed_precision, graph, compile), tensorboard, progress)
        progress(1, "Finished")
    return run if request.folds else run / RUN_MODEL


def _run_all(setups: list[RunSetup], processes: Processes, speed: Speed, tensorboard: bool, progress: Progress) -> None:
    """Only the first process comes with `setups`."""
    setups, finished = processes.from_first((setups, [is_finished(setup.run) for setup in setups]))
    for index, setup in enumerate(setups):
        title = f"Fold {index + 1} of {len(setups)}: " if setups[1:] else ""
        if processes.first:
            log.info("%s%s", title, f"{setup.run} has finished." if finished[index] else f"Training in {setup.run}.")
            log_splits(setup)
        if not finished[index]:
            own = part(progress, index / len(setups), (index + 1) / len(setups))
            if processes.first and title:
                write_folds_page(setups)
            try:
                run_loop(setup, processes, speed, tensorboard, _titled(own, title))
            except torch.OutOfMemoryError as error:
                raise MRSynthError("The GPU's memory is full. Train into a new folder with a smaller batch.") from error
    if processes.first and setups[1:]:
        write_folds_page(setups)


def _titled(progress: Progress, title: str) -> Progress:
    return lambda share, step: progress(share, title + step)
