"""The one training loop."""

import logging
import math
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager

import torch

from mrsynth.core.progress import Progress
from mrsynth.training.data.batches import Feeder
from mrsynth.training.loop.stepper import Speed, Stepper
from mrsynth.training.loop.writer import RunWriter
from mrsynth.training.objectives.base import Objective
from mrsynth.training.objectives.methods import build_objective
from mrsynth.training.processes import Processes
from mrsynth.training.run.checkpoint import load_checkpoint, load_weights
from mrsynth.training.run.journal import CHECKPOINT
from mrsynth.training.run.setup import Run

log = logging.getLogger(__name__)


def run_loop(run: Run, processes: Processes, speed: Speed, tensorboard: bool, progress: Progress) -> None:
    """Train the `run`, or go on from its checkpoint, and leave the best model in its folder.

    All `processes` call this. `speed` says how to compute, and `tensorboard` whether to write for that too.
    """
    config, recipe = run.config, run.config.recipe
    torch.manual_seed(config.seed)
    objective = build_objective(recipe, config.description)
    if config.parent and not (run.folder / CHECKPOINT).exists():
        load_weights(objective, config.description, config.parent)
    history = load_checkpoint(run.folder, objective.to(processes.device))
    pools = run.training_pools(objective)
    sizes = batch_sizes(objective, pools, recipe.batch)
    epoch = max(len(pool) / (sizes[name] * processes.count) for name, pool in pools.items())
    iterations = recipe.iterations or math.ceil(recipe.epochs * epoch)
    feeder = Feeder(pools, sizes, config.seed, processes, balance=recipe.balance)
    with ExitStack() as writing:
        with closing(Stepper(objective, feeder.batches, processes, speed)) as stepper, fast_arithmetic():
            writer = None
            if processes.first:
                writer = writing.enter_context(RunWriter(run, objective, history, iterations, tensorboard, progress))
            for done in range(history.iteration, iterations):
                feeder.load(done)
                losses = stepper(objective.rate(done / iterations) * (recipe.fine_tune_rate if config.parent else 1))
                if writer:
                    writer.note(stepper.names, losses)
        processes.check_equal(list(objective.parameters()))
        if writer:
            writer.finish(processes.device.type)


def batch_sizes(objective: Objective, pools: Collection[str], batch: int) -> dict[str, int]:
    """The others make up for a pool that is left out."""
    shares = dict.fromkeys(objective.pools, 1.0) | objective.pool_shares
    missing = sum(share for name, share in shares.items() if name not in pools)
    if missing:
        log.info("The dataset has no label maps, so all heads are simulated from its MR scans.")
    return {name: max(1, round((shares[name] + missing / len(pools)) * batch)) for name in pools}


@contextmanager
def fast_arithmetic() -> Iterator[None]:
    """Denormal numbers are very slow on a CPU. On a GPU, cuDNN times its algorithms once, as shapes never change."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before
        torch.set_flush_denormal(False)
