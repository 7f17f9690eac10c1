"""The one training loop."""

import logging
from pathlib import Path

import torch

from mrsynth.models.catalogue import RUN_MODEL
from mrsynth.models.description import Description
from mrsynth.models.storage import save_model
from mrsynth.training.cache import Pool
from mrsynth.training.objectives.unet import UNetObjective
from mrsynth.training.recipe import Recipe

OBJECTIVES = {"unet": UNetObjective}

log = logging.getLogger(__name__)


def run_loop(cache: Path, run: Path, description: Description, recipe: Recipe, seed: int) -> None:
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    objective = OBJECTIVES[recipe.objective](description, **recipe.options)
    neighbours = description.preprocessing.neighbours
    pools = {name: Pool(cache, channels, neighbours) for name, channels in objective.pools.items()}
    groups = [(group, group["lr"]) for optimiser in objective.optimisers for group in optimiser.param_groups]
    totals: dict[str, torch.Tensor] = {}
    for iteration in range(1, recipe.iterations + 1):
        for group, rate in groups:
            group["lr"] = rate * objective.rate(iteration / recipe.iterations)
        losses = objective.step({name: pool.draw(recipe.batch) for name, pool in pools.items()})
        totals = {name: totals.get(name, 0) + loss for name, loss in losses.items()}
        if iteration % 100 == 0 or iteration == recipe.iterations:
            log.info("%d %s", iteration, {name: round(float(total) / 100, 4) for name, total in totals.items()})
            totals = {}
            save_model(run / RUN_MODEL, description, objective.generator.state_dict())
