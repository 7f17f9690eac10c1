"""The anatomy network's method: detail within thick slices, and labels, from heads that were simulated whole."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mrsynth.core.structures import STRUCTURES
from mrsynth.models.description import Description
from mrsynth.models.storage import build_generator
from mrsynth.networks.anatomy import CORNERS, AnatomyNet
from mrsynth.networks.anatomy_layout import ANATOMY, CONTRASTS, DETAIL, INPUTS, OUTPUTS
from mrsynth.preprocessing.anatomy_channels import label_weights
from mrsynth.training.data.batches import UNIFORM, Batches
from mrsynth.training.objectives.base import Objective
from mrsynth.training.objectives.muon import Muon
from mrsynth.training.simulation.whole_channels import CHANNELS, HEIGHTS, LEFT, PLANES

WARM_UP, COOL_DOWN = 0.02, 0.7  # shares of the run in which the learning rate rises, and falls
SMOOTHING = 1.5  # in the detail's unit. Smaller errors, mostly of folds that no CT shows, count by their square
LEAST_PIXELS = 40.0  # keeps the Dice loss calm where a batch shows little or nothing of a structure
GAIN, LEVEL, NOISE = 0.06, 0.15, 0.15  # how far the MR's gain varies, and the level and noise of the CT's brain window
UNKNOWN_DEPTH = 0.25  # the share of samples that are not told how far below the top of the head they lie


class AnatomyObjective(Objective):
    """The arguments after `description` are a recipe's `[options]`.

    Args:
        description: The model to train.
        learning_rate: The peak rate of both optimisers.
        weight_decay: Of the hidden layers.
        crop: The side of the training crops, in pixels; an even number.
        detail_weight: The weight of the error in the detail, beside the labels' cross-entropy's 1.
        dice_weight: The weight of the structures' mean Dice loss, which looks after the small ones.
        side_weight: The weight of telling left from right.
        first_model: The CT model whose images it takes. That is run once, when the cache is prepared.
    """

    generator: AnatomyNet
    spreads: Tensor  # of the detail's polynomials over a slab
    plane_weights: (
        Tensor  # (plane, output, score): to the structures' logits, the left's, and the detail's coefficients
    )

    def __init__(
        self,
        description: Description,
        learning_rate: float = 3e-3,
        weight_decay: float = 0.05,
        crop: int = 112,
        detail_weight: float = 9.0,
        dice_weight: float = 0.7,
        side_weight: float = 0.3,
        first_model: str = "",
    ) -> None:
        super().__init__()
        if description.target_contrasts != CONTRASTS or not description.source.is_ct:
            raise ValueError(f"the anatomy network goes from ct to {'+'.join(CONTRASTS)}")
        if not first_model:
            raise ValueError("options.first_model must name the CT model that it follows")
        if description.preprocessing.pixel_mm != 1:
            raise ValueError("the anatomy network needs slices.pixel_mm to be 1")
        if crop % 2 or not 0 < crop <= description.preprocessing.size:
            raise ValueError("options.crop must be even, and at most slices.size")
        self.crop, self.pools, self.draws_lesions = crop, {ANATOMY: CHANNELS}, True
        self.loss_weights = {"labels": 1.0, "dice": dice_weight, "side": side_weight, "detail": detail_weight}
        self.generator = build_generator(description).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        detail = torch.eye(len(OUTPUTS), len(DETAIL)).expand(PLANES, -1, -1)
        weights = torch.cat([torch.tensor(label_weights(HEIGHTS)), detail], dim=2)
        spreads = torch.tensor([(2 * order + 1) ** -0.5 for _, order in DETAIL])
        self.register_buffer("spreads", spreads[:, None], persistent=False)
        self.register_buffer("plane_weights", weights, persistent=False)
        layers = [module.weight for module in self.generator.modules() if isinstance(module, nn.Conv2d)]
        hidden = {id(weight): weight for weight in layers[:-1]}
        others = [weight for weight in self.generator.parameters() if id(weight) not in hidden]
        self.optimisers = [
            Muon(hidden.values(), learning_rate, weight_decay),
            torch.optim.AdamW(others, learning_rate, betas=(0.9, 0.99), weight_decay=0, fused=True),
        ]

    def rate(self, share_done: float) -> float:
        return min(0.1 + share_done / WARM_UP, 1, 0.01 + (1 - share_done) / COOL_DOWN)

    def step(self, batches: Batches) -> dict[str, Tensor]:
        with torch.no_grad():
            inputs, detail, labels = _varied(*self._crops(batches[ANATOMY]))
        losses = self._losses(inputs, detail, labels)
        self.generator.zero_grad()
        torch.stack([self.loss_weights[name] * loss for name, loss in losses.items()]).sum().backward()
        # Muon's products take as long as the network's, and need no more precision.
        with torch.autocast(inputs.device.type, torch.bfloat16, self.mixed_precision, cache_enabled=False):
            for optimiser in self.optimisers:
                optimiser.step()
        return {name: loss.detach() for name, loss in losses.items()}

    def _crops(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """(channel, sample, row, column); and, for each sample, whether it was mirrored."""
        draws, side = batch[UNIFORM], batch[INPUTS[0]].shape[-1]
        line, mirrored = torch.arange(self.crop, device=draws.device), draws[:, 2, None, None] < 0.5
        rows, columns = (draws[:, axis, None, None].mul(side - self.crop + 1).long() for axis in (0, 1))
        pixels = (rows + line[:, None]) * side + columns + line.where(~mirrored, line.flip(0))
        crops = draws.new_empty(len(CHANNELS), *pixels.shape)
        for name, crop in zip(CHANNELS, crops, strict=True):
            torch.gather(batch[name].flatten(1), 1, pixels.flatten(1), out=crop.flatten(1))
        return crops, mirrored

    def _losses(self, inputs: Tensor, detail: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Each pixel's labels are judged in one thin plane. That teaches nearly as much as all of them, for a fifth."""
        planes = torch.rand(len(inputs), PLANES, device=inputs.device).argsort()[:, :CORNERS]
        weights = self.plane_weights[planes]
        scores = self.run(self.generator.scores, inputs, weights)  # type: ignore[arg-type]
        logits, left, made = scores.split([len(STRUCTURES), 1, len(DETAIL)], dim=2)
        codes = _by_corner(labels).gather(2, planes[:, :, None, None].expand_as(left)).long()
        structures, is_left = codes & (LEFT - 1), (codes >= LEFT).float()
        surprises = logits.log_softmax(2)
        own = surprises.gather(2, structures).flatten()
        nothing = own.new_zeros(len(STRUCTURES))
        shared, true = (nothing.scatter_add(0, structures.flatten(), one) for one in (own.exp(), torch.ones_like(own)))
        dice = (2 * shared + LEAST_PIXELS) / (surprises.exp().sum((0, 1, 3)) + true + LEAST_PIXELS)
        return {
            "labels": -own.mean(),
            "dice": 1 - dice.mean(),
            "side": functional.binary_cross_entropy_with_logits(left, is_left, (structures > 0).float()),
            "detail": functional.smooth_l1_loss(made * self.spreads, _by_corner(detail) * self.spreads, beta=SMOOTHING),
        }


def _by_corner(crops: Tensor) -> Tensor:
    """From (channel, sample, row, column) to the order of `AnatomyNet.scores`."""
    cells = crops.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).permute(1, 3, 5, 0, 2, 4)
    return cells.reshape(len(cells), CORNERS, len(crops), -1)


def _varied(crops: Tensor, mirrored: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The network's input; and the detail and the labels, which stay in the order of the `crops`. Changes those.

    The small changes keep it from leaning on the exact levels of one first model, or on one scan's noise.
    """

    def uniform(reach: float) -> Tensor:
        return torch.empty_like(mirrored, dtype=torch.float32).uniform_(-reach, reach)

    named = dict(zip(CHANNELS, crops, strict=True))
    for contrast in CONTRASTS:
        gain = 1 + uniform(GAIN)
        for name in (name for name in CHANNELS if name.startswith(contrast)):
            named[name] *= gain
        named[contrast] += 2 * (gain - 1) + uniform(GAIN)  # air stays about where it was
    named["brain"] += uniform(LEVEL) + uniform(NOISE) * torch.randn_like(named["brain"])
    named["column"].mul_(1 - 2 * mirrored.float()).add_(uniform(0.08))
    named["row"] += uniform(0.15)
    named["has_depth"] *= uniform(0.5) > UNKNOWN_DEPTH - 0.5
    named["depth"].add_(uniform(0.25)).mul_(named["has_depth"])
    inputs, detail, labels = crops.split([len(INPUTS), len(DETAIL), PLANES])
    labels = labels.to(torch.uint8) ^ (LEFT * mirrored.to(torch.uint8))
    return inputs.transpose(0, 1).contiguous(memory_format=torch.channels_last), detail, labels
