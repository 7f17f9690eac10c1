"""The anatomy network's method: detail within thick slices, and labels, from heads that were simulated whole."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mrsynth.core.structures import STRUCTURES
from mrsynth.models.description import Description
from mrsynth.models.storage import build_generator
from mrsynth.networks.anatomy_layout import ANATOMY, CONTRASTS, DETAIL, INPUTS
from mrsynth.preprocessing.anatomy_channels import detail_weights, label_weights
from mrsynth.training.data.batches import UNIFORM, Batches
from mrsynth.training.objectives.base import Objective
from mrsynth.training.objectives.muon import Muon
from mrsynth.training.simulation.whole_channels import CHANNELS, HEIGHTS, LEFT, PLANES

WARM_UP, COOL_DOWN = 0.02, 0.7  # shares of the run in which the learning rate rises, and falls
SMOOTHING = 0.04  # in medians of the interior; smaller errors of the detail count by their square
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
        detail_weight: The weight of the thin planes' absolute error, beside the labels' cross-entropy's 1.
        dice_weight: The weight of the structures' mean Dice loss, which looks after the small ones.
        side_weight: The weight of telling left from right.
        first_model: The CT model whose images it takes. That is run once, when the cache is prepared.
    """

    label_weights: Tensor
    detail_weights: Tensor

    def __init__(
        self,
        description: Description,
        learning_rate: float = 3e-3,
        weight_decay: float = 0.05,
        crop: int = 112,
        detail_weight: float = 12.0,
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
        for name, weights in (("label_weights", label_weights), ("detail_weights", detail_weights)):
            self.register_buffer(name, torch.tensor(weights(HEIGHTS)), persistent=False)
        layers = [module.weight for module in self.generator.modules() if isinstance(module, nn.Conv2d)]
        hidden = {id(weight): weight for weight in layers[:-2]}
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
        losses = self._losses(self.run(self.generator, inputs), detail, labels)
        self.generator.zero_grad()
        torch.stack([self.loss_weights[name] * loss for name, loss in losses.items()]).sum().backward()
        for optimiser in self.optimisers:
            optimiser.step()
        return {name: loss.detach() for name, loss in losses.items()}

    def _crops(self, batch: dict[str, Tensor]) -> tuple[dict[str, Tensor], Tensor]:
        """Each channel as (sample, row, column); and, for each sample, whether it was mirrored."""
        draws, side = batch[UNIFORM], batch[INPUTS[0]].shape[-1]
        line, mirrored = torch.arange(self.crop, device=draws.device), draws[:, 2, None, None] < 0.5
        rows, columns = (draws[:, axis, None, None].mul(side - self.crop + 1).long() for axis in (0, 1))
        pixels = (rows + line[:, None]) * side + columns + line.where(~mirrored, line.flip(0))
        crops = {name: batch[name].flatten(1).gather(1, pixels.flatten(1)).view_as(pixels) for name in CHANNELS}
        return crops, mirrored

    def _losses(self, outputs: Tensor, detail: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Each row of pixels is judged in one thin plane. That teaches nearly as much as all of them, for less."""
        planes = torch.randint(PLANES, (len(outputs), self.crop), device=outputs.device)
        weights = torch.cat([self.label_weights, self.detail_weights], dim=2)[planes]
        logits, left, made = (outputs.permute(0, 2, 3, 1) @ weights).split([len(STRUCTURES), 1, len(CONTRASTS)], -1)
        wanted = detail @ self.detail_weights[:, : len(DETAIL)][planes]
        codes = labels.gather(3, planes[:, :, None, None].expand(-1, -1, self.crop, 1)).flatten().long()
        structures, is_left = codes % LEFT, (codes >= LEFT).float()
        surprises = logits.flatten(0, 2).log_softmax(1)
        own = surprises.gather(1, structures[:, None])[:, 0]
        nothing = own.new_zeros(len(STRUCTURES))
        shared, true = (nothing.index_add(0, structures, values) for values in (own.exp(), torch.ones_like(own)))
        dice = (2 * shared + LEAST_PIXELS) / (surprises.exp().sum(0) + true + LEAST_PIXELS)
        return {
            "labels": -own.mean(),
            "dice": 1 - dice.mean(),
            "side": functional.binary_cross_entropy_with_logits(left.flatten(), is_left, (structures > 0).float()),
            "detail": functional.smooth_l1_loss(made, wanted, beta=SMOOTHING),
        }


def _varied(crops: dict[str, Tensor], mirrored: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The network's input; and the detail and the labels, as (sample, row, column, channel).

    The small changes keep it from leaning on the exact levels of one first model, or on one scan's noise.
    """

    def uniform(reach: float) -> Tensor:
        return torch.empty_like(mirrored, dtype=torch.float32).uniform_(-reach, reach)

    for contrast in CONTRASTS:
        gain = 1 + uniform(GAIN)
        crops |= {name: values * gain for name, values in crops.items() if name.startswith(contrast)}
        crops[contrast] = crops[contrast] + 2 * (gain - 1) + uniform(GAIN)  # air stays about where it was
    crops["brain"] = crops["brain"] + uniform(LEVEL) + uniform(NOISE) * torch.randn_like(crops["brain"])
    crops["column"] = crops["column"].where(~mirrored, -crops["column"]) + uniform(0.08)
    crops["row"] = crops["row"] + uniform(0.15)
    known = crops["has_depth"] * (uniform(0.5) > UNKNOWN_DEPTH - 0.5)
    crops["depth"], crops["has_depth"] = (crops["depth"] + uniform(0.25)) * known, known
    inputs, detail, labels = torch.stack(list(crops.values()), dim=-1).split([len(INPUTS), len(DETAIL), PLANES], -1)
    labels = (labels + LEFT * mirrored[..., None]) % (2 * LEFT)
    return inputs.contiguous().permute(0, 3, 1, 2), detail, labels
