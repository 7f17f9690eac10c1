"""Simulated disease. Its look in MR follows from its density alone: all that is denser than brain goes one way, and
all that is more lucent the other. Between two opposite looks the network would draw their mean, which is normal brain.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from mrsynth.training.simulation.heads import SimulatedHeads
from mrsynth.training.simulation.levels import CONTRASTS, Draws, edge, graded_look, level, look
from mrsynth.training.simulation.random_fields import middle, mix, ramp


def add_disease(heads: SimulatedHeads, draws: Draws, harsh: Tensor | float = 0.0) -> None:
    add_brain_lesions(heads, draws)
    _add_blood_in_fluid(heads, draws)
    add_collection(heads, draws, harsh)
    _add_surgery(heads, draws)
    _add_clip(heads, draws)


def add_brain_lesions(heads: SimulatedHeads, draws: Draws) -> None:
    """What lies within the brain. Of the maps, it needs only "inside", "fluid" and "grey"."""
    inside = edge(heads.maps["inside"], "lesion.depth")
    mass_depth, cavity_depth = (draws.blob(draws.log_uniform(f"{name}.radius")) for name in ("mass", "cavity"))
    has_mass, has_cavity = (draws.happens(f"{name}.chance") * inside for name in ("mass", "cavity"))
    white = edge(draws.smoothed(heads.maps["grey"], "oedema.smoothing"), "oedema.grey")
    halo = (
        has_mass * draws.happens("mass.oedema_chance") * ramp(mass_depth, -draws.log_uniform("mass.oedema"), 0).sqrt()
    )
    gliosis = has_cavity * ramp(cavity_depth, -draws.uniform("cavity.gliosis"), 0) * draws.happens("cavity.scar_chance")
    regions = [halo * white, gliosis, *_lucent_regions(heads, white, draws)]
    waters = [region * draws.log_uniform("lucent.water") for region in regions]
    _add_lucency(heads, [*waters, *_lacunes(heads, draws)], inside, draws)
    heads.paint(has_cavity * edge(cavity_depth, "lesion.edge"), draws.uniform("cavity.hu"), look("fluid"))
    _add_dense(heads, mass_depth, has_mass, draws)
    # A ring round a dead centre, as a tumour or an abscess shows after contrast agent.
    centre = edge(mass_depth - draws.uniform("ring.thickness"), "lesion.edge") * draws.happens("ring.chance")
    water = draws.uniform("ring.water")
    centre_hu = mix(level("brain.hu"), level("lucent.hu"), water)
    heads.paint(has_mass * centre, centre_hu, graded_look(water, "lucent"), level("lucent.guess"))
    for _ in range(int(level("nodule.count"))):
        depth = draws.blob(draws.log_uniform("nodule.radius"))
        _add_dense(heads, depth, draws.happens("nodule.chance") * inside, draws)
    for _ in range(int(level("small_bleed.count"))):
        depth = draws.blob(draws.log_uniform("small_bleed.radius"))
        bleed = draws.happens("small_bleed.chance") * inside * edge(depth, "lesion.edge")
        _paint_dense(heads, bleed, draws.uniform("small_bleed.hu"))
        heads.slight = torch.maximum(heads.slight, middle(bleed))
    calcium = draws.happens("calcium.chance") * inside * draws.soft_blob("calcium.radius")
    heads.paint(calcium * draws.patches("calcium.grains"), draws.log_uniform("calcium.hu"), look("calcium"), 1.0)


def add_collection(heads: SimulatedHeads, draws: Draws, harsh: Tensor | float = 0.0) -> None:
    """A subdural crescent or an epidural lens: of fresh blood, of old blood, or of air. `harsh` is 1 in harsh scans."""
    radius, is_lens = draws.uniform("collection.radius"), draws.happens("epidural.chance")
    # Laid along a random direction, it meets the skull in most crops.
    along, across = draws.axes(level("collection.spread"))
    reach = torch.minimum(radius - along.abs(), across)
    is_old, is_air = draws.happens("collection.old_chance"), draws.happens("collection.air_chance")
    thickest = draws.log_uniform("subdural.thickness") + harsh * level("harsh.thicker")
    thickest = mix(thickest, draws.log_uniform("old_blood.thickness"), is_old)
    crescent = thickest * ramp(reach, 0, draws.log_uniform("subdural.taper"))
    lens = draws.uniform("epidural.thickness") * ramp(reach, 0, radius).sqrt()
    thickness = mix(crescent, lens, is_lens) * (1 + draws.by_slice().pattern("collection.unevenness"))
    inside = heads.maps["inside"]
    where = draws.happens("collection.chance") * edge(inside, "collection.depth") * ramp(thickness, 0, 1)
    where = where * edge(heads.maps["depth"] - inside, "collection.cover")  # under the vault, not at the skull base
    share = where * edge(thickness - inside, "lesion.edge")
    # A line of fluid tells fresh blood from the cortex beneath it.
    heads.paint_mr(where * edge(thickness - inside, "collection.line") * (1 - is_air) * (1 - is_old), look("membrane"))
    hu = draws.log_uniform("collection.hu") + harsh * level("harsh.denser") + draws.pattern("mass.texture")
    hu = mix(hu, draws.uniform("old_blood.hu"), is_old)
    fresh = graded_look(middle(hu), "dense")
    fresh["t2"].clamp_(min=level("collection.least_t2"))
    fresh["flair"].clamp_(min=level("collection.least_flair"))
    looks = {name: mix(fresh[name], look("old_blood")[name], is_old) for name in heads.mr}
    hu = hu - (1 - is_old) * draws.uniform("collection.layering") * edge(inside, "collection.layer")
    heads.paint(share * (1 - is_air), hu, looks, 1.0)
    heads.slight = torch.maximum(heads.slight, middle(share) * (1 - is_air) * (1 - is_old))
    bubble = edge(draws.blob(draws.log_uniform("bubble.radius")), "lesion.edge") * edge(inside, "dura.edge")
    air = torch.maximum(share * is_air, draws.happens("bubble.chance") * bubble)
    heads.paint_mr(air, look("air"))
    heads.maps["air"] = torch.maximum(heads.maps["air"], air)


def add_mr_lesions(scans: dict[str, Tensor], draws: Draws) -> dict[str, Tensor]:
    """Oedema and subacute blood, in stacks of real "t1", "t2" and perhaps "flair", in medians of the interior."""
    brain = edge(middle(scans["t2"]), "mr_lesion.least_t2") * edge(middle(scans["t1"]), "mr_lesion.most_t1")
    region = edge(draws.smoothed(brain, "mr_lesion.margin"), "mr_lesion.region") * edge(scans["t2"], "mr_lesion.fluid")
    blobs = torch.maximum(draws.soft_blob("mr_lesion.radius"), draws.soft_blob("focus.radius"))
    share = draws.happens("mr_lesion.chance") * draws.uniform("mr_lesion.share") * blobs * region
    is_blood = draws.happens("mr_lesion.blood_chance")
    looks = {name: mix(look("mr_oedema")[name], look("mr_blood")[name], is_blood) for name in CONTRASTS}
    return {name: mix(scan, looks[name] * draws.uniform("mr_lesion.gain"), share) for name, scan in scans.items()}


def find_mr_lesions(t1: Tensor, t2: Tensor, draws: Draws) -> Tensor:
    """1 in wide regions that are bright on T2, yet neither fluid nor fat on T1: tumours, oedema and large plaques."""
    suspect = edge(t2, "mr_finding.t2") * edge(t1, "mr_finding.fluid") * edge(t1, "mr_finding.fat")
    return suspect * edge(draws.smoothed(suspect, "mr_finding.width"), "mr_finding.wide")


def _lucent_regions(heads: SimulatedHeads, white: Tensor, draws: Draws) -> list[Tensor]:
    """Oedema, which spares the cortex, or an infarct, which does not; small-vessel disease; and small foci."""
    large = draws.happens("infarct.chance") * draws.soft_blob("infarct.radius")
    large = large * torch.maximum(white, draws.happens("infarct.cortex_chance"))
    patches = draws.happens("patches.chance") * draws.patches("patches.shape") * white
    foci = [draws.happens("focus.chance") * draws.soft_blob("focus.radius") for _ in range(int(level("focus.count")))]
    return [large, patches * edge(heads.maps["inside"], "patches.depth"), *foci]


def _lacunes(heads: SimulatedHeads, draws: Draws) -> Iterator[Tensor]:
    """The water of each. Only the slice beneath tells one from the roof of a ventricle."""
    deep = edge(heads.maps["inside"], "lacune.depth")
    for _ in range(int(level("lacune.count"))):
        region = deep * edge(draws.blob(draws.log_uniform("lacune.radius")), "lesion.edge")
        yield draws.happens("lacune.chance") * region * draws.uniform("lacune.water")


def _add_lucency(heads: SimulatedHeads, waters: list[Tensor], inside: Tensor, draws: Draws) -> None:
    """Each lesion turns a share of the tissue that is left into water, so a lesion within another still shows."""
    left = torch.ones_like(heads.hu)
    for share in waters:
        left = left * (1 - share)
    tissue = inside * (1 - heads.maps["fluid"]).relu()
    water = ((1 - left) * (1 + draws.pattern("lucent.texture"))).clamp(0, 1)
    heads.hu = mix(heads.hu, level("lucent.hu"), water * tissue)
    shown = edge(water, "lucent.shown") * tissue
    heads.paint_mr(shown, graded_look(middle(water), "lucent"), level("lucent.guess"))
    heads.slight = torch.maximum(heads.slight, middle(shown.square() * edge(water, "lucent.faint")))


def _add_dense(heads: SimulatedHeads, depth: Tensor, present: Tensor, draws: Draws) -> None:
    """A mass or a clot, which a CT cannot tell apart."""
    hu = mix(draws.uniform("mass.hu"), draws.uniform("blood.hu"), draws.happens("blood.chance"))
    hu = torch.maximum(hu + draws.pattern("mass.texture"), heads.hu + level("mass.least_step"))
    _paint_dense(heads, present * edge(depth, "lesion.edge"), hu)


def _paint_dense(heads: SimulatedHeads, share: Tensor, hu: Tensor) -> None:
    heads.paint(share, hu, graded_look(middle(hu), "dense"), 1.0)


def _add_blood_in_fluid(heads: SimulatedHeads, draws: Draws) -> None:
    """Subarachnoid and ventricular blood."""
    region = draws.happens("subarachnoid.chance") * draws.soft_blob("subarachnoid.radius")
    fluid = edge(heads.maps["fluid"], "subarachnoid.fluid") * edge(heads.maps["inside"], "subarachnoid.depth")
    _paint_dense(heads, region * fluid, draws.uniform("subarachnoid.hu") + draws.pattern("mass.texture"))


def _add_surgery(heads: SimulatedHeads, draws: Draws) -> None:
    """A craniotomy's saw cuts, or a craniectomy's gap."""
    depth = draws.blob(draws.log_uniform("craniotomy.radius"))
    flap = edge(depth - draws.uniform("craniotomy.cut"), "lesion.edge") * draws.happens("craniotomy.flap_chance")
    gap = draws.happens("craniotomy.chance") * (edge(depth, "lesion.edge") - flap)
    heads.paint(gap * edge(heads.maps["bone"], "craniotomy.bone"), draws.uniform("scar.hu"), look("scar"), 1.0)
    heads.maps["bone"] = heads.maps["bone"] * (1 - gap)


def _add_clip(heads: SimulatedHeads, draws: Draws) -> None:
    """A clip or a coil with its star of streaks."""
    each = draws.by_slice()
    along, across = draws.axes(level("blob.spread"))
    distance, angle = torch.hypot(along, across), torch.atan2(across, along)
    has_clip = draws.happens("clip.chance") * each.happens("metal.slice_chance")
    clip = has_clip * edge(draws.uniform("clip.radius") - distance, "lesion.edge") * (1 - heads.maps["air"])
    spokes = [torch.cos(2 * draws.log_uniform("clip.spokes").round() * angle + each.uniform("phase")) for _ in range(3)]
    star = has_clip * sum(spokes) * draws.log_uniform("clip.streaks") / (distance + level("clip.core"))
    heads.paint(clip, draws.uniform("metal.hu"), look("air"), 1.0)
    heads.maps["metal_streaks"] = star
