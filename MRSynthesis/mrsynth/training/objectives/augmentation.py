"""Random changes to batches of (batch, slice, row, column) stacks, which run on the training device."""

import math
from collections.abc import Collection

import torch
from torch import Tensor
from torch.nn import functional

from mrsynth.training.simulation.levels import Draws, edge
from mrsynth.training.simulation.random_fields import RandomFields, middle, ramp

LONE_SLICES = 0.25  # the share of heads that are shown without neighbours, in all of their scans


def warped_crops(
    maps: dict[str, Tensor], sharp: Collection[str], side: int, pixel_mm: float, bulge: float = 0.0
) -> dict[str, Tensor]:
    """Flip, turn, zoom and bend all of a sample's maps alike, and cut a square of `side` pixels from them.

    The `sharp` maps are interpolated with more care: a blurred target would teach the network to blur.
    `bulge` magnifies the middle by up to that share, which widens the ventricles as age does.
    """
    slices = next(iter(maps.values()))
    random = Draws(slices[..., :side], pixel_mm)
    half_mm = slices.shape[-1] * pixel_mm / 2
    x, y = random.axes(turn=math.radians(20))
    zoom = random.log_between(0.86, 1.14)
    bend = random.between(0, 2.2)
    # Heads fill about two thirds of a slice's width, and more of its height.
    room = half_mm - side * pixel_mm / 2
    x = x * zoom * random.log_between(0.93, 1.07) + bend * random.field(35) + room * random.between(-0.7, 0.7)
    y = y * zoom + bend * random.field(35) + room * random.between(-1, 1)
    if bulge:
        shrink = 1 - random.sometimes(0.5) * random.between(0, bulge) * torch.exp(-(x**2 + y**2) / (2 * 35**2))
        x, y = x * shrink, y * shrink
    x = x * (1 - 2 * random.sometimes(0.5))
    grid = torch.cat([x, y], dim=1).permute(0, 2, 3, 1) / half_mm
    # A warp as fine as the gyri keeps the network from learning the few subjects' folds by heart.
    fine = torch.cat([random.between(0, 1.1) * random.field(11) for _ in range(2)], dim=1)
    if "inside" in maps:  # where the dura is known, the skull stays smooth and the brain is warped more
        inside = functional.grid_sample(middle(maps["inside"]), grid, padding_mode="border", align_corners=False)
        fine = fine * (0.15 + 1.2 * ramp(inside, 0, 10))
        # Mass effect shifts the midline and squeezes the ventricles.
        shift = torch.cat([random.pattern("mass_effect.shift") for _ in range(2)], dim=1)
        fine = fine + random.happens("mass_effect.chance") * shift * edge(inside, "mass_effect.depth")
    grid = grid + fine.permute(0, 2, 3, 1) / half_mm
    return {
        name: functional.grid_sample(values, grid, "bicubic" if name in sharp else "bilinear", "border", False)
        for name, values in maps.items()
    }


def vary_mr(source: Tensor, random: RandomFields, contrast: str) -> Tensor:
    """The same MR as another scanner might show it. Values are in medians of the head's interior."""
    strength = random.between(0, 1).square()
    power = torch.exp(strength * random.between(-0.35, 0.35))
    if contrast == "t1":
        # Inversion recovery, as in MP-RAGE, sets fluid, grey and white much further apart than spin echo does.
        power = power * (1 + random.sometimes(0.2) * random.between(0.2, 1.4))
    brain_top = 1.25
    source = source.clamp(min=1e-4)
    varied = source.clamp(max=brain_top) ** power
    varied = varied + (source - brain_top).relu() * torch.exp(strength * random.between(-0.7, 0.5))
    shading = torch.exp(strength * 0.12 * random.field(90) + random.between(-0.04, 0.04))
    varied = random.blur(varied * shading, random.pixel_mm * (0.2 + random.sometimes(0.2) * random.between(0.2, 0.6)))
    noise = strength * random.between(0, 0.07) * torch.randn_like(varied) * ramp(source, 0, 0.05)
    return (varied + noise).abs()


def with_faulty_neighbours(sources: list[Tensor], lone: Tensor, random: RandomFields) -> list[Tensor]:
    """A lone slice has no neighbours, and the ends of a volume have one. Resampling cuts or blanks the end slices.

    Each of the `sources` is a batch of stacks in -1 to 1, and `lone` is 1 for the samples that are lone slices.
    """
    each = random.by_slice()
    repeated = torch.maximum(lone, each.sometimes(0.06))
    cut = each.sometimes(0.05) * (random.axes(0.3)[0] > random.between(-120, 30))
    middle(cut).zero_()
    return [(torch.lerp(stacks, middle(stacks), repeated) + 1) * (1 - cut) - 1 for stacks in sources]


def misaligned(targets: Tensor, pixel_mm: float, misalignment_mm: float) -> Tensor:
    """Slices in -1 to 1 as a real scan would show them: never as exactly aligned, nor as evenly shaded."""
    if not misalignment_mm:
        return targets
    random = RandomFields(targets, pixel_mm)
    line = torch.linspace(-1, 1, random.side, device=targets.device)
    reach = 2 * misalignment_mm / (random.side * pixel_mm)
    grid = torch.cat([line + reach * random.field(30), line[:, None] + reach * random.field(30)], dim=1)
    moved = functional.grid_sample(targets, grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=True)
    return (moved + 1) * (1 + 0.03 * misalignment_mm * random.field(40)) - 1
