"""What the U-Net learns from: cached slices as varied sources and their targets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mrsynth.core.contrasts import CT
from mrsynth.core.scales import CT_WINDOW_HU, IntensityScale
from mrsynth.models.description import Description, ScaledContrast
from mrsynth.training.objectives.augmentation import LONE_SLICES, vary_mr, warped_crops, with_faulty_neighbours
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
    folds: Tensor  # 1 in the cortex and the face, where an uncertain edge is harmless


@dataclass(frozen=True)
class RealExamples:
    """From acquired scans. Disease is drawn into them too, since a few patients never show enough of it.

    Attributes:
        description: The model that learns from them.
        crop: Their side, in pixels.
        scans: How often each head is shown, each time with another scanner's faults.
        drawn_lesions: Whether to draw disease where the contrasts allow it.
        finding_weight: Scales how much more a finding counts than other tissue.
    """

    description: Description
    crop: int
    scans: int
    drawn_lesions: bool = True
    finding_weight: float = 1.0

    @property
    def pools(self) -> dict[str, tuple[str, ...]]:
        return {PAIRED: tuple(self.description.scales)}

    @property
    def draws_lesions(self) -> bool:
        return self.drawn_lesions and (self._is_ct_to_mr or self._is_mr_to_mr)

    @property
    def _is_ct_to_mr(self) -> bool:
        model = self.description
        return model.source.is_ct and not model.sources[1:] and set(model.target_contrasts) <= set(CONTRASTS)

    @property
    def _is_mr_to_mr(self) -> bool:
        return {"t1", "t2"} <= set(self.description.scales) <= set(CONTRASTS)

    def __call__(self, batches: Mapping[str, Mapping[str, Tensor]]) -> Examples:
        model, pixel_mm = self.description, self.description.preprocessing.pixel_mm
        crops = warped_crops({name: batches[PAIRED][name] for name in model.scales}, model.scales, self.crop, pixel_mm)
        scans = {name: scale.window.to_values(crops[name]) for name, scale in model.scales.items()}
        draws = Draws(crops[model.source], pixel_mm)
        scans, weights, guessed = self._with_disease(scans, draws)
        lone = draws.sometimes(LONE_SLICES)
        scans = {name: stacks.repeat(self.scans, 1, 1, 1) for name, stacks in scans.items()}
        draws = Draws(scans[model.source], pixel_mm)
        sources = [one.scale.window.to_levels(_rescanned(scans[one.contrast], one, draws)) for one in model.sources]
        targets = torch.cat([one.scale.window.to_levels(middle(scans[one.contrast])) for one in model.targets], dim=1)
        weights, guessed, lone = (values.repeat(self.scans, 1, 1, 1) for values in (weights, guessed, lone))
        stacks = torch.cat(with_faulty_neighbours(sources, lone, draws), dim=1)
        return Examples(stacks, targets, weights, guessed, 0 * weights)

    def _with_disease(self, scans: dict[str, Tensor], draws: Draws) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """The scans, and their examples' `weights` and `guessed`."""
        model = self.description
        even = torch.ones_like(middle(scans[model.source]))
        if self.drawn_lesions and self._is_ct_to_mr:
            hu, mr = scans[model.source], {str(name): middle(scans[name]) for name in model.target_contrasts}
            drawn = heads.SimulatedHeads(hu, mr, heads.brain_maps(hu, draws))
            disease.add_brain_lesions(drawn, draws)
            drawn.maps = heads.vault_maps(hu, draws)
            disease.add_collection(drawn, draws)
            drawn.hu = mix(drawn.hu, CT.air, drawn.maps["air"])
            findings = level("loss.findings") * drawn.guessed + level("loss.slight") * drawn.slight
            return drawn.mr | {model.source: drawn.hu}, even + self.finding_weight * findings, drawn.guessed
        if not self._is_mr_to_mr:
            return scans, even, 0 * even
        found = disease.find_mr_lesions(middle(scans["t1"]), middle(scans["t2"]), draws)
        if self.drawn_lesions:
            scans = disease.add_mr_lesions(scans, draws)
        return scans, even + self.finding_weight * level("mr_finding.weight") * found, 0 * even


@dataclass(frozen=True)
class SimulatedExamples:
    """CT that is drawn from real MR and, if `with_labels`, from label maps. The rest is as in `RealExamples`."""

    description: Description
    crop: int
    scans: int
    with_labels: bool
    drawn_lesions: bool = True
    finding_weight: float = 1.0

    @property
    def draws_lesions(self) -> bool:
        return self.drawn_lesions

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
        maps["metal_streaks"] = torch.zeros_like(drawn.hu)
        lone = draws.sometimes(LONE_SLICES)
        harsh = mix(draws.happens("harsh.chance"), draws.happens("harsh.lone_chance"), lone)
        if self.drawn_lesions:
            disease.add_disease(drawn, draws, harsh)
        cloth, cloth_hu = scanner.cloth_on_skin(maps["depth"], draws)
        hu = torch.maximum(scanner.ideal_ct(drawn, draws, lone), mix(CT.air, cloth_hu, cloth))

        def each_scan(stacks: Tensor) -> Tensor:
            return stacks.repeat(self.scans, 1, 1, 1)

        hu, kept = each_scan(hu), each_scan(scanner.kept_region(maps, cloth, draws))
        scan_draws = Draws(hu, pixel_mm)
        needed = {name: each_scan(maps[name]) for name in scanner.ARTEFACT_MAPS}
        hu, streaked = scanner.add_skull_artefacts(hu, needed, scan_draws, each_scan(harsh))
        hu = scanner.as_stored(scanner.add_scanner_artefacts(hu, scan_draws), maps["depth"], draws, self.scans, harsh)
        levels = model.sources[0].scale.window.to_levels(hu)
        (source,) = with_faulty_neighbours([mix(-1.0, levels, kept)], each_scan(lone), scan_draws)
        images = torch.cat([drawn.mr[name] for name in model.target_contrasts], dim=1)
        images = each_scan(images * edge(middle(maps["depth"]), "head.edge")) * middle(kept)
        inside = middle(needed["inside"])
        weights = mix(level("loss.outside"), 1.0, edge(inside, "loss.edge"))
        folds = edge(inside.abs(), "loss.folds_start") * edge(inside, "loss.folds_end")
        guessed = torch.maximum(each_scan(drawn.guessed), streaked) * middle(kept)
        findings = level("loss.findings") * guessed + level("loss.slight") * each_scan(drawn.slight)
        rim = level("loss.rim") + level("loss.harsh_rim") * each_scan(harsh) * (1 - guessed)
        rim = rim * edge(inside, "loss.rim_depth") * edge(inside, "dura.edge")
        weights = (weights + self.finding_weight * findings) * (1 + rim)
        return Examples(source, model.targets[0].scale.window.to_levels(images), weights, guessed, folds)

    def _healthy(self, pool: str, batch: Mapping[str, Tensor]) -> tuple[heads.Maps, heads.Maps]:
        pixel_mm, contrasts = self.description.preprocessing.pixel_mm, self.description.target_contrasts
        targets = [name for name in self.pools[pool] if name.startswith(("clean_", "drawn_"))]
        chosen = _mostly_brain(middle(batch["inside"]))
        maps = {name: (middle(batch[name]) if name in targets else batch[name])[chosen] for name in self.pools[pool]}
        maps = warped_crops(maps, (*targets, "fluid", "bone"), self.crop, pixel_mm, level(f"bulge.{pool}"))
        if pool == LABELS:
            return heads.from_label_maps(maps, contrasts, pixel_mm)
        in_medians = {name: IntensityScale.MR_MEDIAN.window.to_values(maps[name]) for name in ("t1", "t2")}
        return heads.from_mr(maps | in_medians, contrasts, pixel_mm)


def _mostly_brain(inside: Tensor) -> Tensor:
    """The batch's indices, drawn again by how much brain each slice shows. Many show only the neck or the vertex."""
    chances = (inside > 0).flatten(1).float().mean(1) + level("slices.least_brain")
    return (chances / chances.new_empty(len(chances), len(chances)).exponential_()).argmax(1)


def _rescanned(source: Tensor, kind: ScaledContrast, draws: Draws) -> Tensor:
    if not kind.contrast.is_ct:
        return vary_mr(source, draws, kind.contrast)
    # A real CT has noise of its own, and may have been clipped to its window.
    unclipped = ramp(source, 0, 4) * ramp(source, CT_WINDOW_HU, CT_WINDOW_HU - 4)
    return mix(source, scanner.add_scanner_artefacts(source, draws), unclipped * draws.uniform("scanner.rescan"))
