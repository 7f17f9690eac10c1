"""What a CT scanner makes of a head, and what becomes of the scan on its way to us."""

import torch
from torch import Tensor

from mrsynth.core.contrasts import CT
from mrsynth.training.simulation.heads import Maps, SimulatedHeads
from mrsynth.training.simulation.levels import Draws, edge, level, look
from mrsynth.training.simulation.random_fields import beside, middle, mix, ramp

ARTEFACT_MAPS = ("inside", "depth", "hardening", "partial_volume", "metal_streaks")


def ideal_ct(heads: SimulatedHeads, draws: Draws, lone: Tensor | float = 0.0) -> Tensor:
    """In HU, with bone, air and the scanner's blur, but no noise. `lone` is 1 for heads without neighbours."""
    # The maps' edges are softer than those of a real scan, and bone is so dense that a trace of it hides brain.
    bone = ramp(heads.maps["bone"], draws.mostly_small("bone.trace"), 1)
    air = ramp(heads.maps["air"], draws.mostly_small("bone.trace"), 1)
    bone, air = _with_ghosts(heads, bone, air, lone, draws)
    hu = heads.hu + bone * draws.uniform("bone.hu") * (1 + draws.pattern("bone.texture"))
    return draws.smoothed(mix(hu, CT.air, air), "scanner.blur")


def _with_ghosts(
    heads: SimulatedHeads, bone: Tensor, air: Tensor, lone: Tensor | float, draws: Draws
) -> tuple[Tensor, Tensor]:
    """`bone` and `air` with a faint copy of the next slice's, which also darkens the heads' MR.

    Interpolation between thick slices leaves such a copy. Beside the skull it is as dense as blood, and only its
    outline in the next slice tells it from a subdural.
    """
    share = draws.happens("ghost.chance") * draws.by_slice().log_uniform("ghost.share")
    share = share * torch.maximum(draws.happens("ghost.whole_chance"), draws.patches("ghost.patches"))
    from_above, is_steep = draws.sometimes(0.5), draws.happens("ghost.steep_chance") * (1 - lone)
    share = mix(share, draws.by_slice().log_uniform("ghost.steep_share"), is_steep)
    bone = torch.maximum(bone, is_steep * _narrower_skull(heads.maps["inside"], from_above, draws))
    ghosted = [mix(tissue, beside(tissue, from_above), share) for tissue in (bone, air)]
    gained = (ghosted[0] - bone).relu()
    heads.paint_mr(gained + (ghosted[1] - air).relu(), look("compact_bone"))
    # To take a ghost for blood must cost as much as to miss a collection.
    heads.slight = torch.maximum(heads.slight, middle(edge(gained, "ghost.seen") * edge(bone, "ghost.clear")))
    return ghosted[0], ghosted[1]


def _narrower_skull(inside: Tensor, above: Tensor, draws: Draws) -> Tensor:
    """Further bone for the slices above or below the middle one, whose ghost is then as wide as a thick subdural."""
    side = (torch.arange(draws.stack_height, device=draws.device) - draws.stack_height // 2).sign()[:, None, None]
    width = draws.uniform("ghost.steep") * (1 + draws.pattern("ghost.steep_unevenness"))
    ring = edge(width - middle(inside), "lesion.edge") * edge(inside, "dura.edge")
    return (side == 2 * above - 1) * ring


def cloth_on_skin(depth: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    """Where hair, a dressing or a cushion lies on the skin, from 0 to 1, and its HU. It gives no MR signal."""
    near = edge(draws.smoothed(edge(middle(depth), "head.edge"), "cloth.reach"), "cloth.edge")
    where = draws.happens("cloth.chance") * draws.patches("cloth.where") * near * (1 - edge(depth, "skin.depth"))
    density = draws.log_uniform("cloth.density") * (1 + draws.pattern("cloth.texture"))
    return where, CT.air * (1 - density)


def add_skull_artefacts(hu: Tensor, maps: Maps, draws: Draws, harsh: Tensor | float = 0.0) -> tuple[Tensor, Tensor]:
    """The CT with cupping and streaks; and, for the middle slice, 1 where the streaks are heavy."""
    within = maps["inside"].relu()
    glow = draws.mostly_small("cupping.glow") * torch.exp(-within / draws.log_uniform("cupping.glow_reach"))
    glow += harsh * (draws.uniform("harsh.glow") * torch.exp(-within / draws.uniform("harsh.glow_reach")) - glow)
    reach = draws.uniform("cupping.reach")
    depth = draws.mostly_small("cupping.depth") + harsh * draws.uniform("harsh.cupping") * draws.patches("harsh.side")
    cupping = depth * (torch.exp(-within / reach) - torch.exp(-level("cupping.level") / reach))
    at_base = edge(maps["depth"] - maps["inside"], "streaks.base_cover") * (
        1 + draws.pattern("streaks.base_unevenness")
    )
    band, pins = _band_between_pins(maps["inside"], draws)
    streaks = (
        band
        + draws.mostly_small("streaks.hardening_left") * maps["hardening"]
        + draws.mostly_small("streaks.partial_volume") * maps["partial_volume"]
        + draws.uniform("streaks.metal") * maps["metal_streaks"]
        - draws.mostly_small("streaks.base") * at_base
    )
    hu = hu + (cupping + glow) * (1 + draws.pattern("cupping.unevenness")) + streaks
    hu = mix(hu, draws.uniform("metal.hu"), pins * edge(hu, "band.pin_bone"))
    return hu, middle(edge(streaks.abs(), "streaks.heavy") * edge(maps["inside"], "lesion.depth"))


def _band_between_pins(inside: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    """The dark band between two pieces of metal, in HU; and where they lie in the skull, if they show."""
    _, across = draws.axes(level("band.spread"))
    width = draws.log_uniform("band.width")
    offset = (across / width).square().clamp(max=level("band.reach"))
    present = draws.happens("band.chance") * draws.by_slice().happens("band.slice_chance")
    band = present * torch.exp(-offset)
    flanks = present * draws.mostly_small("band.flanks") * offset * torch.exp(-offset / 2)
    shows_pins = torch.maximum(draws.happens("band.pin_chance"), edge(width, "band.wide"))
    pins = shows_pins * edge(band, "band.pin") * edge(inside, "band.pin_depth")
    fading = torch.exp(-inside.relu() / draws.log_uniform("band.fading"))
    return (flanks - band) * fading * draws.log_uniform("band.depth"), pins


def add_scanner_artefacts(hu: Tensor, draws: Draws) -> Tensor:
    """Calibration, shading, mottle, fine streaks and noise."""
    each, brain = draws.by_slice(), level("brain.hu")
    hu = brain + (hu - brain) * draws.log_uniform("scanner.gain") + draws.uniform("scanner.offset")
    hu = hu + each.uniform("scanner.slice_offset") + draws.pattern("scanner.shading")
    # Mottle is as wide as a sulcus. Without it the network takes every faint patch for fluid.
    mottle = sum(each.pattern(name) for name in ("mottle.fine", "mottle.medium", "mottle.coarse"))
    hu = hu + draws.uniform("mottle.strength") * mottle
    along, across = draws.axes(level("blob.spread"))
    ripple = 2 * torch.sin(across / draws.uniform("ripple.beat")) + along / level("ripple.fan")
    reach = torch.exp(-(across / draws.log_uniform("ripple.reach")).square().clamp(max=level("band.reach")))
    ripples = torch.sin(across / draws.log_uniform("ripple.width") + ripple) * reach
    hu = hu + draws.happens("ripple.chance") * each.log_uniform("ripple.hu") * ripples
    grain = draws.uniform("noise.grain")
    noise = draws.blur(each.noise(), grain)
    # Filtered back-projection leaves little noise at low frequencies.
    noise = noise - draws.uniform("noise.high_pass") * draws.blur(noise, level("noise.high_pass_scale") * grain)
    return hu + draws.uniform("noise.hu") * noise / noise.std(dim=(1, 2, 3), keepdim=True)


def as_stored(hu: Tensor, depth: Tensor, draws: Draws, scans: int, harsh: Tensor | float = 0.0) -> Tensor:
    """Some CTs reach us rounded to 8 bits, clipped to a window, or rebuilt from a picture of one.

    `depth` (in mm under the skin) and `draws` are for the heads, and `hu` holds `scans` scans of each. All scans of a
    head are stored alike.
    """
    hu = hu.unflatten(0, (scans, -1))
    hu = hu + (draws.happens("rounding.chance") + harsh).clamp(max=1) * _rounding_error(hu, draws)
    is_narrow = draws.happens("window.narrow_chance")
    low = mix(draws.uniform("window.wide_low"), draws.uniform("window.narrow_low"), is_narrow)
    high = mix(draws.uniform("window.wide_high"), draws.uniform("window.narrow_high"), is_narrow)
    # In a picture, white is taken for bone, and black that joins the background for air.
    picture = mix(hu.clamp(low, high), level("picture.bone"), edge(hu - high, "picture.bone_edge"))
    joined = torch.maximum(
        draws.happens("picture.open_chance"), edge(draws.uniform("picture.air_depth") - depth, "lesion.edge")
    )
    picture = mix(picture, CT.air, joined * edge(hu, "picture.air_edge"))
    windowed = mix(hu.clamp(low, high), picture, draws.happens("picture.chance") * is_narrow)
    return mix(hu, windowed, draws.happens("window.chance")).flatten(0, 1)


def _rounding_error(hu: Tensor, draws: Draws) -> Tensor:
    """As the network sees it: softened by resampling, and without its mean in the brain, which calibration removes."""
    step = draws.uniform("rounding.step")
    steps = hu / step + draws.between(0, 1)
    error = draws.smoothed((steps.round() - steps) * step, "rounding.blur")
    brain, within = edge((hu - level("brain.hu")).abs(), "rounding.brain"), (-3, -2, -1)
    return error - (error * brain).sum(within, keepdim=True) / (brain.sum(within, keepdim=True) + 1)


def kept_region(maps: Maps, cloth: Tensor, draws: Draws) -> Tensor:
    """1 where the scan shows the head, or `cloth` on it. Some have lost the face, or all but the brain."""
    cut = draws.happens("cut.chance") * edge(draws.axes()[0] - draws.uniform("cut.distance"), "lesion.edge")
    stripped = draws.happens("stripped.chance") * edge(draws.uniform("stripped.margin") - maps["inside"], "lesion.edge")
    return (1 - cut) * (1 - stripped) * torch.maximum(edge(maps["depth"], "head.edge"), cloth)
