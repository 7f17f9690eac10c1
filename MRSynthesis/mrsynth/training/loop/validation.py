"""Scores and pictures on slices that stay the same throughout a run."""

import math
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor, nn

from mrsynth.models.description import CT_RANGE_HU, Description, ScaledContrast
from mrsynth.outputs.atomic import atomic_path
from mrsynth.training.data.batches import DRAWS, UNIFORM, Pool
from mrsynth.training.data.cache import HEAD
from mrsynth.training.objectives.base import Objective
from mrsynth.training.run.setup import RunSetup

LEVELS = 255 / 2  # grey levels of the target's window in one unit of the network
HU_PER_LEVEL = (CT_RANGE_HU[1] - CT_RANGE_HU[0]) / 255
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

    def score(self, images: Tensor) -> dict[str, float]:
        """The MAE and PSNR of `images` inside the head, on 0 to 255 of the target's window."""
        errors = (images - self.acquired)[self.heads] * LEVELS
        return {"mae": float(errors.abs().mean()), "psnr": float(10 * (255**2 / errors.square().mean()).log10())}

    def flat_error(self) -> float:
        """The MAE of the best even grey, which a model has to beat."""
        inside = self.acquired[self.heads]
        return float((inside - inside.median()).abs().mean() * LEVELS)

    @property
    def error_unit(self) -> tuple[float, str]:
        """The factor from grey levels to the unit in which people read this target's errors, and that unit's suffix."""
        return (HU_PER_LEVEL, " HU") if self.target.scale == "ct-hu" else (1.0, "")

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
        if one.target.scale == "ct-hu":
            row[f"mae_{one.target.contrast}_hu"] = score["mae"] * HU_PER_LEVEL
        elif len(examples) > 1:
            row[f"mae_{one.target.contrast}"] = score["mae"]
    return row


def draw_samples(examples: list[Examples], images: list[Tensor], path: Path) -> bool:
    """Save a PNG with a row of pictures for each target. Returns False if the imaging libraries are missing."""
    try:
        from PIL import Image

        from mrsynth.reporting.pictures import grey, side_by_side
    except ImportError:
        return False
    rows = [
        side_by_side([(title, grey(plane, -1, white)) for title, plane, white in one.panels(made)])
        for one, made in zip(examples, images, strict=True)
    ]
    sheet, top = Image.new(rows[0].mode, (max(row.width for row in rows), sum(row.height for row in rows))), 0
    for row in rows:
        sheet.paste(row, (0, top))
        top += row.height
    with atomic_path(path) as draft:
        sheet.save(draft)
    return True


def examples_of(setup: RunSetup, objective: Objective, split: str, count: int) -> list[Examples]:
    """For each target, up to `count` evenly spaced slices of the split's pairs. Only without any are CTs simulated."""
    model, examples, simulated = setup.description, [], None
    for index, target in enumerate(model.targets):
        pool = setup.pool((*model.source_contrasts, target.contrast, HEAD), split)
        if len(pool):
            *sources, acquired, heads = _spread(pool, count)
            middle = slice(model.preprocessing.neighbours, model.preprocessing.neighbours + 1)
            tensors = (torch.cat(sources, dim=1), acquired[:, middle], heads[:, middle] > 0.5)
            examples.append(Examples(model, target, *tensors, pool.patients, simulated=False))
        elif setup.recipe.simulates_ct and (simulated := simulated or _simulate(setup, objective, split, count)):
            inputs, targets, patients = simulated
            heads = targets.amax(dim=1, keepdim=True) > -0.99
            examples.append(Examples(model, target, inputs, targets[:, index : index + 1], heads, patients, True))
    return examples


def _simulate(setup: RunSetup, objective: Objective, split: str, count: int) -> tuple[Tensor, Tensor, int] | None:
    """Sources, targets and the number of patients, from those of the objective's pools that the split has."""
    pools = {name: pool for name, channels in objective.pools.items() if len(pool := setup.pool(channels, split))}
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
            crops = math.ceil(setup.description.preprocessing.size / first[0].shape[-1])
            made += [first, *(objective.examples(batches) for _ in range(crops - 1))]
    sources, targets = (torch.cat(side).cpu() for side in zip(*made, strict=True))
    return sources, targets, len({stack.subject for pool in pools.values() for stack in pool.stacks})


def _as_batch(pool: Pool, slices: Tensor) -> dict[str, Tensor]:
    draws = torch.rand(slices.shape[1], DRAWS, device=slices.device)
    return dict(zip(pool.channels, slices, strict=True)) | {UNIFORM: draws}


def _spread(pool: Pool, count: int) -> Tensor:
    """(channel, sample, slice, row, column)."""
    count = min(count, len(pool))
    return pool.read(pool.rows[((np.arange(count) + 0.5) * len(pool) / count).astype(int)]).float()
