"""MR-GAN as the public GAN toolkits would write it: float32, eager, each update with forward passes of its own.

It shares only the networks with the product. Tests take it as the truth, and the benchmark as the baseline.
"""

import copy
import random

import torch
from torch.nn.functional import binary_cross_entropy_with_logits, l1_loss, mse_loss


class PlainMRGAN:
    def __init__(self, objective, pool_size=50):
        networks = (
            objective.generator,
            objective.reverse,
            objective.target_discriminator,
            objective.source_discriminator,
        )
        self.G, self.F, self.D_MR, self.D_CT = (copy.deepcopy(network).requires_grad_(True) for network in networks)
        self.optimisers = {
            (network, paired): torch.optim.Adam(network.parameters(), 2e-4, (0.5, 0.999))
            for network in (self.G, self.F, self.D_MR, self.D_CT)
            for paired in (False, True)
        }
        self.pools, self.pool_size = {self.D_MR: [], self.D_CT: []}, pool_size

    def step(self, lone_ct, lone_mr, ct, mr):
        """The losses, in the product's order."""
        return [
            *self._side(self.G, self.F, self.D_MR, lone_ct, lone_mr, False),
            *self._side(self.F, self.G, self.D_CT, lone_mr, lone_ct, False),
            *self._side(self.G, self.F, self.D_MR, ct, mr, True),
            *self._side(self.F, self.G, self.D_CT, mr, ct, True),
        ]

    def _side(self, there, back, judge, given, wanted, paired):
        def adversarial(image, label):
            scores = judge(image, given) if paired else judge(image)
            return (binary_cross_entropy_with_logits if paired else mse_loss)(scores, torch.full_like(scores, label))

        with torch.no_grad():
            fake = there(given) if paired else self._from_pool(judge, there(given))
        telling = adversarial(wanted, 1) + adversarial(fake, 0)
        self._update(judge, paired, telling)
        fake = there(given)
        terms = [adversarial(fake, 1), l1_loss(back(fake), given) + l1_loss(there(back(wanted)), wanted)]
        terms += [l1_loss(fake, wanted)] * paired
        self._update(there, paired, sum(weight * term for weight, term in zip((1, 10, 100), terms, strict=False)))
        return [loss.item() for loss in (telling, *terms)]

    def _update(self, network, paired, loss):
        network.zero_grad()
        loss.backward(inputs=list(network.parameters()))
        self.optimisers[network, paired].step()

    def _from_pool(self, judge, fake):
        pool = self.pools[judge]
        if len(pool) < self.pool_size:
            pool.append(fake)
        elif random.random() < 0.5:
            slot = random.randrange(len(pool))
            fake, pool[slot] = pool[slot], fake
        return fake
