"""The default method: regression on pairs, real or with a simulated CT, with an estimate of its own error."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from mrsynth.models.description import Description
from mrsynth.models.storage import build_generator
from mrsynth.networks import is_local, multiple_of
from mrsynth.training.objectives.augmentation import misaligned
from mrsynth.training.objectives.base import Objective
from mrsynth.training.objectives.examples import LABELS, PAIRED, Examples, RealExamples, SimulatedExamples
from mrsynth.training.objectives.losses import dissimilarity, edge_strength, gradient_size, laplace_surprise, local_mean
from mrsynth.training.objectives.muon import Muon
from mrsynth.training.simulation.random_fields import ramp

WARM_UP, COOL_DOWN = 0.03, 0.8  # shares of the run in which the learning rate rises, and falls
ERROR_WEIGHT = 0.012
SPOT_GAP = 0.1  # in the network's units: 20 % of brain intensity. A gap this wide shows as a spot, and counts twice
TRUE_EDGE = (0.04, 0.15)  # in the same units, over two pixels: the gradient of even tissue, and of a plain edge
SECOND_SCAN_SHIFT = (1, 2)  # in rows and columns
FAINTEST_GUESS = 0.3  # from this much of a guess, a pixel counts wholly as a finding
GUESS_ERROR = 0.35  # in the network's units: 70 % of brain intensity, the typical gap between two looks of a finding


class UNetObjective(Objective):
    """The arguments after `description` are a recipe's `[options]`.

    Args:
        description: The model to train.
        learning_rate: The peak rate of both optimisers.
        weight_decay: Of the hidden layers.
        crop: The side of the training crops, in pixels. It is rounded up to what the network can take.
        smoothing: Errors below this count by their square, which favours soft gradations over flat patches.
        ssim_weight: The weight of structural similarity, beside the absolute error's 1.
        edge_weight: The weight of matching the target's sharpness.
        steadiness_weight: The weight of the difference between two noisy scans of one head.
        misalignment_mm: How far real scans are out of line, which the expected error then allows for.
        simulated: Whether the CT is drawn from MR and label maps.
        label_share: The share of the simulated heads that come from label maps.
        drawn_lesions: Whether disease is drawn into the training scans.
        finding_weight: Scales how much more a finding counts than other tissue. More hides fewer, and invents more.
    """

    def __init__(
        self,
        description: Description,
        learning_rate: float = 3e-3,
        weight_decay: float = 0.05,
        crop: int = 128,
        smoothing: float = 0.0,
        ssim_weight: float = 0.3,
        edge_weight: float = 0.0,
        steadiness_weight: float = 0.0,
        misalignment_mm: float = 0.0,
        simulated: bool = False,
        label_share: float = 0.0,
        drawn_lesions: bool = True,
        finding_weight: float = 1.0,
    ) -> None:
        super().__init__()
        if label_share >= 1:
            raise ValueError("options.label_share must be below 1, since only real heads show the scalp as it is")
        if crop < 1:
            raise ValueError("options.crop must be at least 1")
        self.description, self.smoothing, self.misalignment_mm = description, smoothing, misalignment_mm
        self.loss_weights = {"l1": 1.0, "ssim": ssim_weight, "edges": edge_weight, "steadiness": steadiness_weight}
        self.loss_weights["expected_error"] = ERROR_WEIGHT
        self.generator = build_generator(description).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        # A network with instance norm must see whole slices, as it will in use.
        size, scans = description.preprocessing.size, 2 if steadiness_weight else 1
        multiple = multiple_of(self.generator)
        self.crop = min(math.ceil(crop / multiple) * multiple, size) if is_local(self.generator) else size
        disease = drawn_lesions, finding_weight
        self.maker: RealExamples | SimulatedExamples = RealExamples(description, self.crop, scans, *disease)
        if simulated:
            self.maker = SimulatedExamples(description, self.crop, scans, label_share > 0, *disease)
        self.pools, self.draws_lesions = self.maker.pools, self.maker.draws_lesions
        if LABELS in self.pools:
            self.pool_shares = {PAIRED: 1 - label_share, LABELS: label_share}
        layers = [module.weight for module in self.generator.modules() if isinstance(module, nn.Conv2d)]
        hidden = {id(weight): weight for weight in layers[1:-1]}
        others = [weight for weight in self.generator.parameters() if id(weight) not in hidden]
        self.optimisers = [
            Muon(hidden.values(), learning_rate, weight_decay),
            torch.optim.AdamW(others, learning_rate, betas=(0.9, 0.99), weight_decay=0, fused=True),
        ]

    def rate(self, share_done: float) -> float:
        return min(0.1 + share_done / WARM_UP, 1, 0.01 + (1 - share_done) / COOL_DOWN)

    def examples(self, batches: dict[str, dict[str, Tensor]]) -> tuple[Tensor, Tensor]:
        """The network's inputs, and each target's middle slice, as (sample, channel, row, column)."""
        made = self.maker(batches)
        return made.sources, made.targets

    def step(self, batches: dict[str, dict[str, Tensor]]) -> dict[str, Tensor]:
        with torch.no_grad():
            examples = self.maker(batches)
        sources = self._shifted(examples.sources, 1).contiguous(memory_format=torch.channels_last)
        outputs = self._shifted(self.run(self.generator, sources), -1)
        losses = self.losses(outputs.unflatten(1, (len(self.description.targets), -1)), examples)
        self.generator.zero_grad()
        torch.stack([self.loss_weights[name] * loss for name, loss in losses.items()]).sum().backward()
        for optimiser in self.optimisers:
            optimiser.step()
        return {name: loss.detach() for name, loss in losses.items()}

    def _shifted(self, slices: Tensor, sign: int) -> Tensor:
        """Each head's second scan moved aside, or back, so that a grid drawn to seem sharp counts as unsteady."""
        if not self.loss_weights["steadiness"]:
            return slices
        first, second = slices.chunk(2)
        return torch.cat([first, second.roll([sign * pixels for pixels in SECOND_SCAN_SHIFT], dims=(2, 3))])

    def losses(self, outputs: Tensor, examples: Examples) -> dict[str, Tensor]:
        """By their names in `loss_weights`. `outputs` is (sample, target, output, row, column)."""
        images, targets, weights = outputs[:, :, 0].contiguous(), examples.targets, examples.weights
        coarse_weights = local_mean(weights)
        errors = functional.smooth_l1_loss(images, targets, reduction="none", beta=self.smoothing)
        losses = {"l1": (errors * weights).mean(), "ssim": (dissimilarity(images, targets) * coarse_weights).mean()}
        if self.loss_weights["edges"]:
            losses["edges"] = ((edge_strength(images) - edge_strength(targets)).abs() * coarse_weights).mean()
        if self.loss_weights["steadiness"]:
            # What differs between two scans of one head is invented from noise. What both show stays sharp.
            first, second = images.chunk(2)
            gaps = (first - second).abs()
            # Findings are exempt, or the steadiest way to draw a faint one would be to leave it out.
            healthy = (weights * ramp(examples.guessed, FAINTEST_GUESS, 0))[: len(first)]
            # So are the true edges of the folds, or the steadiest way to draw those would be blurred.
            even = 1 - examples.folds[: len(first)] * ramp(gradient_size(targets[: len(first)]), *TRUE_EDGE)
            losses["steadiness"] = (gaps * (1 + gaps / SPOT_GAP) * healthy * even).mean()
        if outputs.shape[2] > 1:
            acquired = misaligned(targets, self.description.preprocessing.pixel_mm, self.misalignment_mm)
            # The target shows a finding in the look that was chosen for it. A real scan need not.
            errors = (images.detach() - acquired).abs() + GUESS_ERROR * examples.guessed
            losses["expected_error"] = laplace_surprise((outputs[:, :, 1] + 1).abs(), errors).mean()
        return losses
