"""MR-GAN (Jin et al. 2019): two generators and two discriminators, on unpaired and on paired data in turn."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mrsynth.models.description import Description
from mrsynth.models.storage import build_generator
from mrsynth.networks.discriminators import DualDiscriminator
from mrsynth.training.data.batches import UNIFORM, Batches
from mrsynth.training.objectives import adversarial
from mrsynth.training.objectives.adversarial import LEAST_SQUARES, LOG_LIKELIHOOD, AdversarialLoss, frozen, update
from mrsynth.training.objectives.base import Objective

CONSTANT_SHARE = 1 / 3  # of the iterations; then the rate falls to zero
SHIFT_SHARE = 15 / 256  # of a side: padding 256 to 286 and cropping at random
TURN = math.radians(5)


class ImagePool(nn.Module):
    """Shows a discriminator earlier fakes too. It chooses with masks, not branches, so a graph can replay it."""

    images: Tensor
    count: Tensor

    def __init__(self, size: int, side: int) -> None:
        super().__init__()
        self.register_buffer("images", torch.zeros(size, 1, side, side))
        self.register_buffer("count", torch.zeros(1, dtype=torch.int64))

    def forward(self, fakes: Tensor) -> Tensor:
        if not (size := len(self.images)):
            return fakes
        shown = []
        for fake in fakes.split(1):
            filling, swap = self.count < size, torch.rand(1, device=fakes.device) < 0.5
            slot = torch.where(filling, self.count, torch.randint(size, (1,), device=fakes.device))
            stored = self.images.index_select(0, slot)
            shown.append(torch.where(swap & ~filling, stored, fake))
            self.images.index_copy_(0, slot, torch.where(swap | filling, fake, stored))
            self.count.add_(1)
        return torch.cat(shown)


class Side(NamedTuple):
    """One direction, in one half of an iteration."""

    name: str
    generator: nn.Module
    discriminator: DualDiscriminator
    pool: ImagePool
    discriminator_optimiser: torch.optim.Optimizer
    generator_optimiser: torch.optim.Optimizer


class MRGANObjective(Objective):
    reverse: nn.Module

    def __init__(
        self,
        description: Description,
        unpaired: bool = False,
        paired: bool = True,
        learning_rate: float = 2e-4,
        discriminator: str = "D1",
        discriminator_width: int = 64,
        unpaired_loss: str = LEAST_SQUARES,
        paired_loss: str = LOG_LIKELIHOOD,
        real_label: float = 1.0,
        cycle_weight: float = 10.0,
        paired_cycle_weight: float = 10.0,
        voxel_weight: float = 100.0,
        pool_size: int = 50,
    ) -> None:
        super().__init__()
        adversarial.require_plain_generator(description)
        if not (paired or unpaired):
            raise ValueError("one of paired and unpaired must be true")
        source, target = self.contrasts = description.source, description.target
        self.pools = {"sources": (source,), "targets": (target,)} if unpaired else {}
        self.pools |= {"paired": (source, target)} if paired else {}
        self.generator, self.reverse = build_generator(description), build_generator(description)
        self.target_discriminator = DualDiscriminator(discriminator, discriminator_width)
        self.source_discriminator = DualDiscriminator(discriminator, discriminator_width)
        self.target_pool = ImagePool(pool_size * unpaired, description.preprocessing.size)
        self.source_pool = ImagePool(pool_size * unpaired, description.preprocessing.size)
        adversarial.fix_void_biases(self)
        # The dictionaries below are by whether the data are paired.
        self.losses = {
            False: AdversarialLoss(unpaired_loss, real_label),
            True: AdversarialLoss(paired_loss, real_label),
        }
        self.cycle_weights, self.voxel_weight = {False: cycle_weight, True: paired_cycle_weight}, voxel_weight
        self.halves = {half: self._sides(half, learning_rate) for half in [False] * unpaired + [True] * paired}
        self.optimisers = [
            optimiser
            for sides in self.halves.values()
            for side in sides
            for optimiser in (side.discriminator_optimiser, side.generator_optimiser)
        ]

    def _sides(self, paired: bool, learning_rate: float) -> list[Side]:
        def side(name: str, generator: nn.Module, discriminator: DualDiscriminator, pool: ImagePool) -> Side:
            weights = (discriminator.weights(paired), generator.parameters())
            return Side(
                name, generator, discriminator, pool, *(adversarial.adam(one, learning_rate) for one in weights)
            )

        half = "paired" if paired else "unpaired"
        return [
            side(half, self.generator, self.target_discriminator, self.target_pool),
            side(f"{half}_reverse", self.reverse, self.source_discriminator, self.source_pool),
        ]

    def rate(self, share_done: float) -> float:
        return min(1.0, (1 - share_done) / (1 - CONSTANT_SHARE))

    def step(self, batches: Batches) -> dict[str, Tensor]:
        losses: dict[str, Tensor] = {}
        for paired, (forward, backward) in self.halves.items():
            source, target = self.jittered_slices(batches, paired)
            # The reverse generator changes last, so this one pass serves all four updates.
            fake_source = self.run(self.reverse, target)
            # Instance normalisation treats each sample alone, so two inputs can share a pass.
            inputs = [source, fake_source.detach()] if self.cycle_weights[paired] else [source]
            fake_target, *back = self.run(self.generator, torch.cat(inputs)).chunk(len(inputs))
            losses |= self._update(forward, paired, source, target, fake_target, back)
            if back:
                with torch.no_grad():
                    fake_target = self.run(self.generator, source)
                back = [self.run(self.reverse, fake_target)]
            losses |= self._update(backward, paired, target, source, fake_source, back)
        return losses

    def jittered_slices(self, batches: Batches, paired: bool) -> tuple[Tensor, Tensor]:
        source, target = self.contrasts
        one, other = (batches["paired"],) * 2 if paired else (batches["sources"], batches["targets"])
        return jitter(one[source], one[UNIFORM]), jitter(other[target], other[UNIFORM])

    def _update(
        self, side: Side, paired: bool, given: Tensor, wanted: Tensor, fake: Tensor, back: list[Tensor]
    ) -> dict[str, Tensor]:
        """Update a discriminator, then its generator, which made `fake` from `given`. `back` holds `wanted` after
        a round trip that ends in this generator, or nothing if the cycle loss is off."""
        loss, condition = self.losses[paired], [given] if paired else []
        shown = fake.detach() if paired else side.pool(fake.detach())
        scores = self.run(side.discriminator, torch.cat([wanted, shown]), *(torch.cat([one, one]) for one in condition))
        terms = {"discriminator": loss.telling_apart(scores)}
        update(side.discriminator_optimiser, terms["discriminator"])
        other = self.reverse if side.generator is self.generator else self.generator
        with frozen(side.discriminator, other):
            total = terms["adversarial"] = loss.as_real(self.run(side.discriminator, fake, *condition))
            if back:
                terms["cycle"] = functional.l1_loss(self.run(other, fake), given) + functional.l1_loss(back[0], wanted)
                total = total + self.cycle_weights[paired] * terms["cycle"]
        if paired:
            terms["voxel"] = functional.l1_loss(fake, wanted)
            total = total + self.voxel_weight * terms["voxel"]
        update(side.generator_optimiser, total)
        return {f"{side.name}_{name}": term.detach() for name, term in terms.items()}


def jitter(slices: Tensor, draws: Tensor) -> Tensor:
    """The article's flip, crop and turn, as one resampling. `draws` has four uniform numbers for each sample."""
    side = slices.shape[-1]
    flip, across, down, turn = draws[:, :, None, None].unbind(1)
    reach = round(SHIFT_SHARE * side)
    across, down = (((2 * reach + 1) * draw).floor().sub(reach) * 2 / side for draw in (across, down))
    angle = (2 * turn - 1) * TURN
    x = torch.linspace(1 / side - 1, 1 - 1 / side, side, device=slices.device)
    y = x[:, None]
    x, y = x * angle.cos() - y * angle.sin() + across, x * angle.sin() + y * angle.cos() + down
    grid = torch.stack([torch.where(flip < 0.5, -x, x), y], dim=-1)
    # Sampling pads with 0, and air is -1.
    return functional.grid_sample(slices + 1, grid, align_corners=False) - 1
