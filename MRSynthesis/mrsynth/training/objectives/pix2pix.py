"""The conditional GAN of Kawahara and Nagata (2021)."""

import torch
from torch import Tensor
from torch.nn import functional

from mrsynth.models.description import Description
from mrsynth.models.storage import build_generator
from mrsynth.networks.discriminators import PatchDiscriminator
from mrsynth.training.data.batches import Batches
from mrsynth.training.objectives import adversarial
from mrsynth.training.objectives.base import Objective


class Pix2PixObjective(Objective):
    def __init__(
        self,
        description: Description,
        learning_rate: float = 2e-4,
        voxel_weight: float = 100.0,
        discriminator_width: int = 64,
        decay_share: float = 0.0,
    ) -> None:
        super().__init__()
        adversarial.require_plain_generator(description)
        self.pools = {"paired": (description.source, description.target)}
        self.generator, self.discriminator = build_generator(description), PatchDiscriminator(discriminator_width)
        adversarial.fix_void_biases(self)
        self.optimisers = [
            adversarial.adam(one.parameters(), learning_rate) for one in (self.discriminator, self.generator)
        ]
        self.loss, self.voxel_weight = adversarial.AdversarialLoss(adversarial.LOG_LIKELIHOOD), voxel_weight
        self.decay_share = decay_share

    def rate(self, share_done: float) -> float:
        return min(1.0, (1 - share_done) / self.decay_share) if self.decay_share else 1.0

    def step(self, batches: Batches) -> dict[str, Tensor]:
        source, target = (batches["paired"][name] for name in self.pools["paired"])
        fake = self.run(self.generator, source)
        scores = self.run(self.discriminator, torch.cat([target, fake.detach()]), torch.cat([source, source]))
        telling = self.loss.telling_apart(scores) / 2
        adversarial.update(self.optimisers[0], telling)
        with adversarial.frozen(self.discriminator):
            fooling = self.loss.as_real(self.run(self.discriminator, fake, source))
        voxel = functional.l1_loss(fake, target)
        adversarial.update(self.optimisers[1], fooling + self.voxel_weight * voxel)
        return {"discriminator": telling.detach(), "adversarial": fooling.detach(), "voxel": voxel.detach()}
