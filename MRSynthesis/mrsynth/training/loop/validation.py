"""Scores and pictures on slices that stay the same throughout a run."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mrsynth.evaluation.metrics.scales import (
    CT_WINDOW_LEVELS,
    HOUNSFIELD,
    MR_LEVELS,
    Scale,
    grey_levels,
    matched_window,
    mr_window,
)
from mrsynth.models.description import Description, ScaledContrast
from mrsynth.outputs.atomic import atomic_path
from mrsynth.training.data.batches import DRAWS, UNIFORM, Pool
from mrsynth.training.data.cache import HEAD
from mrsynth.training.objectives.base import Objective
from mrsynth.training.run.setup import Run

INTERIOR_MM = 15.0  # under the skin
BATCH = 4
SIMULATED_BATCH = 16


@dataclass(frozen=True)
class Examples:
    """Slices to score one target on, each as (sample, channel, row, column) on the CPU."""

    model: Description
    target: ScaledContrast
    sources: Tensor  # the network's input
    acquired: Tensor  # what it should give
    heads: Tensor
    subjects: np.ndarray  # whose each sample is. Simulated samples are crops, and count as one patient's
    patients: int
    simulated: bool

    def synthesize(self, generator: nn.Module, objective: Objective) -> Tensor:
        """The images that `generator` makes, on its own device and in the precision of `objective`."""
        device, channel = next(generator.parameters()).device, self.model.output_channel(self.target.contrast)
        training = generator.training
        generator.eval()
        with torch.no_grad():
            # Not the objective's own `run`, which may be compiled for another batch size.
            parts = (Objective.run(objective, generator, part.to(device)) for part in self.sources.split(BATCH))
            images = torch.cat([outputs[:, channel : channel + 1] for outputs in parts])
        generator.train(training)
        return images.clamp(-1, 1).cpu()

    @property
    def scale(self) -> Scale:
        """That on which `compare` scores this target."""
        if self.target.contrast.is_ct:
            return HOUNSFIELD if self.target.in_hounsfield_units else CT_WINDOW_LEVELS
        return MR_LEVELS

    def score(self, images: Tensor) -> dict[str, float]:
        """The MAE and PSNR of `images` inside the head, each as the mean over the patients."""
        maes, psnrs = [], []
        for subject in np.unique(self.subjects):
            own = torch.from_numpy(self.subjects == subject)
            heads = self.heads[own]
            synthetic, acquired = (side[own][heads].numpy() + 1 for side in (images, self.acquired))
            errors = self._errors(synthetic, acquired, self._interiors[own][heads].numpy())
            maes.append(np.abs(errors).mean())
            psnrs.append(10 * math.log10(self.scale.span**2 / max(np.square(errors).mean(), 1e-12)))
        return {"mae": fmean(maes), "psnr": fmean(psnrs)}

    def flat_error(self) -> float:
        """The MAE of an even grey, which a model has to beat."""
        return self.score(self.acquired[self.heads].median().expand_as(self.acquired))["mae"]

    @cached_property
    def _interiors(self) -> Tensor:
        """The heads without scalp and skull."""
        reach, outside = round(INTERIOR_MM / self.model.preprocessing.pixel_mm), (~self.heads).float()
        for rows, columns in ((reach, 0), (0, reach)):
            outside = functional.max_pool2d(outside, (2 * rows + 1, 2 * columns + 1), 1, (rows, columns))
        return outside == 0

    def _errors(self, synthetic: np.ndarray, acquired: np.ndarray, interior: np.ndarray) -> np.ndarray:
        """On the `scale`, from the values of one patient's head, which span 0 to 2."""
        if self.scale is HOUNSFIELD:
            return (synthetic - acquired) / self.target.scale.window.slope
        if self.scale is CT_WINDOW_LEVELS:
            return (synthetic - acquired) * (self.scale.span / 2)
        window, matched = mr_window(acquired), interior if interior.any() else ~interior
        own_window = matched_window(window, acquired[matched], synthetic[matched])
        return grey_levels(synthetic, own_window) - grey_levels(acquired, window)

    def panels(self, images: Tensor) -> list[tuple[str, np.ndarray, float]]:
        """Of the slice with the most head: each picture's title, its values, and the value to show as white."""
        index, neighbours = int(self.heads.sum((1, 2, 3)).argmax()), self.model.preprocessing.neighbours
        planes = self.sources[index, neighbours :: 1 + 2 * neighbours].numpy()
        acquired, label = self.acquired[index, 0].numpy(), self.target.contrast.label
        kind = "simulated" if self.simulated else "acquired"
        return [
            *(
                (f"{kind} {one.label}", plane, _white(plane))
                for one, plane in zip(self.model.source_contrasts, planes, strict=True)
            ),
            (f"SYNTHETIC {label}", images[index, 0].numpy(), _white(acquired)),
            (f"{kind} {label}", acquired, _white(acquired)),
        ]


def _white(plane: np.ndarray) -> float:
    return max(float(np.percentile(plane, 99.5)), -0.99)


def score_row(examples: list[Examples], images: list[Tensor]) -> dict[str, float]:
    """A row of the validation table: the means over the targets, and then what they do not show of each."""
    scores = [one.score(made) for one, made in zip(examples, images, strict=True)]
    row = {name: fmean(score[name] for score in scores) for name in ("mae", "psnr")}
    for one, score in zip(examples, scores, strict=True):
        if one.scale is HOUNSFIELD:
            row[f"mae_{one.target.contrast}_hu"] = score["mae"]
        elif len(examples) > 1:
            row[f"mae_{one.target.contrast}"] = score["mae"]
    return row


def draw_samples(examples: list[Examples], images: list[Tensor], path: Path) -> bool:
    """Save a PNG with a row of pictures for each target. Returns False if the imaging libraries are missing."""
    try:
        from mrsynth.reporting.pictures import grey, side_by_side, stacked
    except ImportError:
        return False
    rows = [
        side_by_side([(title, grey(plane, -1, white)) for title, plane, white in one.panels(made)])
        for one, made in zip(examples, images, strict=True)
    ]
    with atomic_path(path) as draft:
        stacked(rows).save(draft)
    return True


def examples_from(pool: Pool, model: Description, target: ScaledContrast, count: int) -> Examples:
    """Up to `count` evenly spaced slices of a `pool` whose channels are the sources, the `target` and the head."""
    *sources, acquired, heads = _spread(pool, count)
    middle = slice(model.preprocessing.neighbours, model.preprocessing.neighbours + 1)
    tensors = (torch.cat(sources, dim=1), acquired[:, middle], heads[:, middle] > 0.5)
    return Examples(model, target, *tensors, pool.subjects[_evenly(pool, count)], pool.patients, simulated=False)


def examples_of(run: Run, objective: Objective, split: str, count: int) -> list[Examples]:
    """For each target, up to `count` evenly spaced slices of the split's pairs. Only without any are CTs simulated."""
    model, examples, simulated = run.config.description, [], None
    for index, target in enumerate(model.targets):
        pool = run.pool((*model.source_contrasts, target.contrast, HEAD), split)
        if len(pool):
            examples.append(examples_from(pool, model, target, count))
        elif run.config.recipe.simulates_ct and (simulated := simulated or _simulate(run, objective, split, count)):
            inputs, targets, patients = simulated
            heads = targets.amax(dim=1, keepdim=True) > -0.99
            tensors = (inputs, targets[:, index : index + 1], heads)
            examples.append(Examples(model, target, *tensors, np.zeros(len(inputs)), patients, simulated=True))
    return examples


def _simulate(run: Run, objective: Objective, split: str, count: int) -> tuple[Tensor, Tensor, int] | None:
    """Sources, targets and the number of patients, from those of the objective's pools that the split has."""
    pools = {name: pool for name, channels in objective.pools.items() if len(pool := run.pool(channels, split))}
    if not pools:
        return None
    count = min(count, *map(len, pools.values()))
    slices = {name: _spread(pool, count).split(SIMULATED_BATCH, dim=1) for name, pool in pools.items()}
    device, made = next(objective.generator.parameters()).device, list[tuple[Tensor, Tensor]]()
    torch.manual_seed(0)
    for parts in zip(*slices.values(), strict=True):
        batches = {
            name: _as_batch(pool, part.to(device)) for (name, pool), part in zip(pools.items(), parts, strict=True)
        }
        with torch.no_grad():
            first = objective.examples(batches)
            # Simulated examples are crops, so it takes several to see as much of a slice.
            crops = math.ceil(run.config.description.preprocessing.size / first[0].shape[-1])
            made += [first, *(objective.examples(batches) for _ in range(crops - 1))]
    sources, targets = (torch.cat(side).cpu() for side in zip(*made, strict=True))
    return sources, targets, len({stack.subject for pool in pools.values() for stack in pool.stacks})


def _as_batch(pool: Pool, slices: Tensor) -> dict[str, Tensor]:
    draws = torch.rand(slices.shape[1], DRAWS, device=slices.device)
    return dict(zip(pool.channels, slices, strict=True)) | {UNIFORM: draws}


def _spread(pool: Pool, count: int) -> Tensor:
    """(channel, sample, slice, row, column)."""
    return pool.read(pool.rows[_evenly(pool, count)]).float()


def _evenly(pool: Pool, count: int) -> np.ndarray:
    count = min(count, len(pool))
    return ((np.arange(count) + 0.5) * len(pool) / count).astype(int)
