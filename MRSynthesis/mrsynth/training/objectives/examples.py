"""What the U-Net learns from: cached slices as varied sources and their targets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mrsynth.core.companding import BRAIN_HU, BRAIN_LEVEL, GAIN, KNEE_HU
from mrsynth.core.contrasts import CT
from mrsynth.core.windows import CT_WINDOW_HU, MR_WINDOW
from mrsynth.models.description import CT_RANGE_HU, Description, ScaledContrast
from mrsynth.training.objectives.augmentation import vary_mr, warped_crops, with_faulty_neighbours
from mrsynth.training.simulation import disease, heads, scanner
from mrsynth.training.simulation.levels import CONTRASTS, Draws, edge, level
from mrsynth.training.simulation.random_fields import middle, mix, ramp

PAIRED, LABELS = "paired", "labels"


class Examples(NamedTuple):
    """Each is (sample, channel, row, column). All heads' first scans come before their second."""

    sources: Tensor  # the network's input
    targets: Tensor  # each target's middle slice, in -1 to 1
    weights: Tensor  # how much each pixel counts
    guessed: Tensor  # 1 where the source cannot tell what a real scan would show


@dataclass(frozen=True)
class RealExamples:
    """From acquired scans. Disease is drawn into them too, since a few patients never show enough of it.

    Attributes:
        description: The model that learns from them.
        crop: Their side, in pixels.
        scans: How often each head is shown, each time with another scanner's faults.
    """

    description: Description
    crop: int
    scans: int

    @property
    def pools(self) -> dict[str, tuple[str, ...]]:
        return {PAIRED: tuple(self.description.scales)}

    def __call__(self, batches: Mapping[str, Mapping[str, Tensor]]) -> Examples:
        model, pixel_mm = self.description, self.description.preprocessing.pixel_mm
        crops = warped_crops({name: batches[PAIRED][name] for name in model.scales}, model.scales, self.crop, pixel_mm)
        scans = {name: to_values(crops[name], scale) for name, scale in model.scales.items()}
        scans, weights, guessed = self._with_disease(scans, Draws(crops[model.source], pixel_mm))
        scans = {name: stacks.repeat(self.scans, 1, 1, 1) for name, stacks in scans.items()}
        draws = Draws(scans[model.source], pixel_mm)
        sources = [to_levels(_rescanned(scans[one.contrast], one, draws), one.scale) for one in model.sources]
        targets = torch.cat([to_levels(middle(scans[one.contrast]), one.scale) for one in model.targets], dim=1)
        weights, guessed = (values.repeat(self.scans, 1, 1, 1) for values in (weights, guessed))
        return Examples(torch.cat(with_faulty_neighbours(sources, draws), dim=1), targets, weights, guessed)

    def _with_disease(self, scans: dict[str, Tensor], draws: Draws) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """The scans, and their examples' `weights` and `guessed`."""
        model = self.description
        even = torch.ones_like(middle(scans[model.source]))
        if model.source.is_ct and not model.sources[1:] and set(model.target_contrasts) <= set(CONTRASTS):
            hu, mr = scans[model.source], {str(name): middle(scans[name]) for name in model.target_contrasts}
            drawn = heads.SimulatedHeads(hu, mr, heads.brain_maps(hu, draws))
            disease.add_brain_lesions(drawn, draws)
            drawn.maps = heads.vault_maps(hu, draws)
            disease.add_collection(drawn, draws)
            drawn.hu = mix(drawn.hu, CT.air, drawn.maps["air"])
            weights = even + level("loss.findings") * drawn.guessed + level("loss.slight") * drawn.slight
            return drawn.mr | {model.source: drawn.hu}, weights, drawn.guessed
        if not {"t1", "t2"} <= set(scans) <= set(CONTRASTS):
            return scans, even, 0 * even
        found = disease.find_mr_lesions(middle(scans["t1"]), middle(scans["t2"]), draws)
        return disease.add_mr_lesions(scans, draws), even + level("mr_finding.weight") * found, 0 * even


@dataclass(frozen=True)
class SimulatedExamples:
    """CT that is drawn from real MR and, if `with_labels`, from label maps. The rest is as in `RealExamples`."""

    description: Description
    crop: int
    scans: int
    with_labels: bool

    @property
    def pools(self) -> dict[str, tuple[str, ...]]:
        flair = ("clean_flair",) if "flair" in self.description.scales else ()
        return {PAIRED: heads.MR_CHANNELS + flair} | ({LABELS: heads.LABEL_CHANNELS} if self.with_labels else {})

    def __call__(self, batches: Mapping[str, Mapping[str, Tensor]]) -> Examples:
        model, pixel_mm = self.description, self.description.preprocessing.pixel_mm
        parts = [self._healthy(pool, batches[pool]) for pool in self.pools if pool in batches]
        maps, mr = (
            {name: torch.cat([part[name] for part in side]) for name in side[0]} for side in zip(*parts, strict=True)
        )
        draws = Draws(maps["inside"], pixel_mm)
        drawn = heads.healthy_heads(maps, mr, draws)
        disease.add_disease(drawn, draws)
        hu = scanner.ideal_ct(drawn, draws)

        def each_scan(stacks: Tensor) -> Tensor:
            return stacks.repeat(self.scans, 1, 1, 1)

        hu, kept = each_scan(hu), each_scan(scanner.kept_region(maps, draws))
        scan_draws = Draws(hu, pixel_mm)
        needed = {name: each_scan(maps[name]) for name in scanner.ARTEFACT_MAPS}
        hu, streaked = scanner.add_skull_artefacts(hu, needed, scan_draws)
        hu = scanner.as_stored(scanner.add_scanner_artefacts(hu, scan_draws), maps["depth"], draws, self.scans)
        (source,) = with_faulty_neighbours([mix(-1.0, to_levels(hu, model.sources[0].scale), kept)], scan_draws)
        images = each_scan(torch.cat([drawn.mr[name] for name in model.target_contrasts], dim=1)) * middle(kept)
        weights = mix(level("loss.outside"), 1.0, edge(middle(needed["inside"]), "loss.edge"))
        guessed = torch.maximum(each_scan(drawn.guessed), streaked) * middle(kept)
        weights = weights + level("loss.findings") * guessed + level("loss.slight") * each_scan(drawn.slight)
        return Examples(source, to_levels(images, model.targets[0].scale), weights, guessed)

    def _healthy(self, pool: str, batch: Mapping[str, Tensor]) -> tuple[heads.Maps, heads.Maps]:
        pixel_mm, contrasts = self.description.preprocessing.pixel_mm, self.description.target_contrasts
        targets = [name for name in self.pools[pool] if name.startswith(("clean_", "drawn_"))]
        maps = {name: middle(batch[name]) if name in targets else batch[name] for name in self.pools[pool]}
        maps = warped_crops(maps, (*targets, "fluid", "bone"), self.crop, pixel_mm, level(f"bulge.{pool}"))
        if pool == LABELS:
            return heads.from_label_maps(maps, contrasts, pixel_mm)
        return heads.from_mr(
            maps | {name: to_values(maps[name], "mr-median") for name in ("t1", "t2")}, contrasts, pixel_mm
        )


def to_values(levels: Tensor, scale: str) -> Tensor:
    """From the network's -1 to 1 to HU, or to medians of an MR head's interior."""
    if scale == "ct-full":
        return BRAIN_HU + KNEE_HU * torch.sinh((levels - BRAIN_LEVEL) / GAIN)
    low, high = _span(scale)
    return low + (levels + 1) * ((high - low) / 2)


def to_levels(values: Tensor, scale: str) -> Tensor:
    """The inverse of `to_values`, clipped to -1 and 1."""
    if scale == "ct-full":
        return (BRAIN_LEVEL + GAIN * torch.asinh((values - BRAIN_HU) / KNEE_HU)).clamp(-1, 1)
    low, high = _span(scale)
    return ((values - low) * (2 / (high - low)) - 1).clamp(-1, 1)


def _span(scale: str) -> tuple[float, float]:
    return {"ct-hu": CT_RANGE_HU, "ct-window": (0, CT_WINDOW_HU), "ct-centred": (0, CT_WINDOW_HU)}.get(
        scale, (0, MR_WINDOW)
    )


def _rescanned(source: Tensor, kind: ScaledContrast, draws: Draws) -> Tensor:
    if not kind.contrast.is_ct:
        return vary_mr(source, draws, kind.contrast)
    # A real CT has noise of its own, and may have been clipped to its window.
    unclipped = ramp(source, 0, 4) * ramp(source, CT_WINDOW_HU, CT_WINDOW_HU - 4)
    return mix(source, scanner.add_scanner_artefacts(source, draws), unclipped * draws.uniform("scanner.rescan"))
