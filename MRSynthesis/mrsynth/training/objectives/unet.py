"""The default method: regression on pairs, real or with a simulated CT, with an estimate of its own error."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mrsynth.models.description import Description
from mrsynth.networks import build_generator
from mrsynth.training.augmentation import Chance, ramp, vary_mr, warped_crop
from mrsynth.training.muon import Muon
from mrsynth.training.objectives.base import Objective
from mrsynth.training.simulation.ct import CHANNELS, scan, simulate_ct
from mrsynth.training.simulation.lesions import add_mr_lesions

# The network's -1 to 1 spans 80 HU, or 4 medians of an MR head's interior.
HALF_CT_WINDOW, HALF_MR_WINDOW = 40.0, 2.0
SSIM_RANGE = 1.4  # about the 99.5th percentile of a head, in the network's units
WARM_UP = 0.03
ERROR_WEIGHT, LEAST_ERROR = 0.012, 0.01


class UNetObjective(Objective):
    def __init__(
        self,
        description: Description,
        learning_rate: float = 3e-3,
        weight_decay: float = 0.05,
        crop: int = 128,
        ssim_weight: float = 0.3,
        edge_weight: float = 0.0,
        misalignment_mm: float = 0.0,
        simulated: bool = False,
    ) -> None:
        super().__init__()
        self.description, self.simulated = description, simulated
        self.ssim_weight, self.edge_weight, self.misalignment_mm = ssim_weight, edge_weight, misalignment_mm
        self.generator = build_generator(description).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        # A network with instance norm must see whole slices, as it will in use.
        size = description.preprocessing.size
        self.crop = min(crop, size) if self.generator.local else size
        self.pools = {"paired": CHANNELS if simulated else (description.source, description.target)}
        layers = [module.weight for module in self.generator.modules() if isinstance(module, nn.Conv2d)]
        hidden = {id(weight): weight for weight in layers[1:-1]}
        others = [weight for weight in self.generator.parameters() if id(weight) not in hidden]
        self.optimisers = [
            Muon(hidden.values(), learning_rate, weight_decay),
            torch.optim.AdamW(others, learning_rate, betas=(0.9, 0.99), weight_decay=0, fused=True),
        ]

    def rate(self, share_done: float) -> float:
        return min(0.1 + share_done / WARM_UP, 1, 0.01 + (1 - share_done) / 0.8)

    def step(self, batches: dict[str, dict[str, Tensor]]) -> dict[str, Tensor]:
        with torch.no_grad():
            source, target = self.examples(batches["paired"])
        outputs = self.run(self.generator, source.contiguous(memory_format=torch.channels_last))
        image = outputs[:, :1].contiguous()
        losses = {"l1": functional.l1_loss(image, target), "ssim": 1 - _ssim(image + 1, target + 1)}
        total = losses["l1"] + self.ssim_weight * losses["ssim"]
        if self.edge_weight:
            losses["edges"] = functional.l1_loss(_edge_strength(image), _edge_strength(target))
            total = total + self.edge_weight * losses["edges"]
        if outputs.shape[1] > 1:
            # A Laplace likelihood, whose best scale is the mean absolute error, small or large alike.
            error, scale = (image.detach() - self._as_acquired(target)).abs(), (outputs[:, 1:] + 1).abs()
            losses["expected_error"] = (
                (error + LEAST_ERROR) / (scale + LEAST_ERROR) + (scale + LEAST_ERROR).log()
            ).mean()
            total = total + ERROR_WEIGHT * losses["expected_error"]
        self.generator.zero_grad()
        total.backward()
        for optimiser in self.optimisers:
            optimiser.step()
        return {name: loss.detach() for name, loss in losses.items()}

    def examples(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Augmented sources and their targets, in -1 to 1."""
        pixel_mm = self.description.preprocessing.pixel_mm
        names = self.pools["paired"]
        scans = ("t1", "t2") if self.simulated else names
        # MR goes into medians of the interior, with air at 0 as the warp needs.
        stack = torch.cat(
            [(batch[name] + 1) * HALF_MR_WINDOW if name in scans else batch[name] for name in names], dim=1
        )
        if self.simulated:
            # Beyond the slice's edge the warp gives 0, which must read as far outside the dura.
            stack[:, names.index("inside")] += 50
        crops = warped_crop(stack, self.crop, pixel_mm, bulge=0.4 if self.simulated else 0)
        maps = dict(zip(names, crops.chunk(len(names), dim=1), strict=True))
        if self.simulated:
            hu, target = simulate_ct(maps | {"inside": maps["inside"] - 50}, pixel_mm)
            source = hu / HALF_CT_WINDOW
        else:
            source, target = self._vary(maps, Chance(crops, pixel_mm))
        return (source - 1).clamp(-1, 1), (target / HALF_MR_WINDOW - 1).clamp(-1, 1)

    def _vary(self, maps: dict[str, Tensor], chance: Chance) -> tuple[Tensor, Tensor]:
        if set(maps) == {"t1", "t2"}:
            maps = dict(zip(("t1", "t2"), add_mr_lesions(maps["t1"], maps["t2"], chance), strict=True))
        source, target = maps[self.description.source], maps[self.description.target]
        middle = source.shape[1] // 2
        # A lone slice, and the ends of a volume, have no neighbours.
        source = torch.lerp(source, source[:, middle, None], chance.sometimes(0.1))
        if self.description.source == "ct":
            hu = source * (HALF_CT_WINDOW / HALF_MR_WINDOW)
            unclipped = ramp(hu, 0, 4) * ramp(hu, 2 * HALF_CT_WINDOW, 2 * HALF_CT_WINDOW - 4)
            source = torch.lerp(hu, scan(hu, chance), unclipped * chance.between(0, 0.7)) / HALF_CT_WINDOW
        else:
            source = vary_mr(source, chance, self.description.source) / HALF_MR_WINDOW
        return source, target[:, middle, None]

    def _as_acquired(self, target: Tensor) -> Tensor:
        """An acquired image is never aligned as exactly, nor shaded as evenly, as a simulated pair is."""
        if not self.misalignment_mm:
            return target
        chance = Chance(target, self.description.preprocessing.pixel_mm)
        line = torch.linspace(-1, 1, self.crop, device=target.device)
        reach = 2 * self.misalignment_mm / (self.crop * chance.pixel_mm)
        grid = torch.cat([line + reach * chance.field(30), line[:, None] + reach * chance.field(30)], dim=1)
        moved = functional.grid_sample(target, grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=True)
        return (moved + 1) * (1 + 0.06 * chance.field(40)) - 1


def _local_mean(images: Tensor) -> Tensor:
    """Over 8 x 8 windows at every fourth pixel."""
    return functional.avg_pool2d(functional.avg_pool2d(images, 4), 2, 1)


def _ssim(first: Tensor, second: Tensor) -> Tensor:
    moments = _local_mean(torch.cat([first, second, first.square() + second.square(), first * second], dim=1))
    mean_first, mean_second, squares, product = moments.unbind(1)
    means_product, means_squares = mean_first * mean_second, mean_first.square() + mean_second.square()
    brightness = (2 * means_product + (0.01 * SSIM_RANGE) ** 2) / (means_squares + (0.01 * SSIM_RANGE) ** 2)
    floor = (0.03 * SSIM_RANGE) ** 2
    similarity = brightness * (2 * (product - means_product) + floor) / (squares - means_squares + floor)
    # In air the measure is all rounding, and its steep gradient would drown the rest.
    return 1 - ((1 - similarity) * ramp(mean_second, 0.02, 0.1)).mean()


def _edge_strength(images: Tensor) -> Tensor:
    """The local mean gradient. Matching it keeps edges as steep as the target's, wherever exactly they lie."""
    down, along = images[..., 2:, 1:-1] - images[..., :-2, 1:-1], images[..., 1:-1, 2:] - images[..., 1:-1, :-2]
    return _local_mean((down.square() + along.square() + 1e-5).sqrt())
