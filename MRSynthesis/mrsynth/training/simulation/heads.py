"""Healthy heads, as CT and MR, from cached maps. Every CT level is random, so real CT looks like one more draw."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional

from mrsynth.training.simulation.levels import Draws, edge, level, look, span
from mrsynth.training.simulation.random_fields import beside, middle, mix, ramp

MR_CHANNELS = ("t1", "t2", "inside", "depth", "fluid", "grey", "signal", "clean_t2")
SHAPES = ("inside", "depth", "fluid", "grey", "vessel", "plexus", "fat", "bone", "air", "hardening", "partial_volume")
LABEL_CHANNELS = (*SHAPES, "drawn_t2", "drawn_t1", "drawn_flair")
FAR_MM = 100.0  # beyond every finding

Maps = dict[str, Tensor]


@dataclass
class SimulatedHeads:
    """CT and maps are (batch, slice, row, column). The other images hold only the middle slice."""

    hu: Tensor  # of the soft tissue alone: bone and air are in `maps`
    mr: Maps  # by contrast, in medians of the head's interior
    maps: Maps  # SHAPES: distances in mm, shares of the voxel, and streaks in HU
    guessed: Tensor = field(init=False)  # 1 where the CT cannot tell what a real MR would show
    slight: Tensor = field(init=False)  # 1 in small or faint findings, and in what mimics them

    def __post_init__(self) -> None:
        self.guessed = self.slight = torch.zeros_like(middle(self.hu))

    def paint(self, share: Tensor, hu: Tensor | float, mr: Mapping[str, Tensor | float], guess: float = 0.0) -> None:
        """Replace `share` of each voxel with a finding."""
        self.hu = mix(self.hu, hu, share)
        self.paint_mr(share, mr, guess)

    def paint_mr(self, share: Tensor, mr: Mapping[str, Tensor | float], guess: float = 0.0) -> None:
        self.mr = {contrast: mix(image, mr[contrast], middle(share)) for contrast, image in self.mr.items()}
        if guess:
            self.guessed = torch.maximum(self.guessed, guess * middle(share))


def from_label_maps(maps: Maps, contrasts: Sequence[str], pixel_mm: float) -> tuple[Maps, Maps]:
    """SHAPES and the MR images, from LABEL_CHANNELS."""
    draws = Draws(maps["grey"], pixel_mm)
    # Labels are even and real tissue is not. What varies in the CT varies in the MR too.
    texture = (draws.pattern("tissue.grain") + draws.pattern("tissue.marbling")) * edge(maps["inside"], "dura.edge")
    shown = middle(texture * (1 - maps["fluid"] - maps["vessel"]).relu())
    mr = {name: maps[f"drawn_{name}"] + shown * (look("cortex")[name] - look("white")[name]) for name in contrasts}
    return {name: maps[name] for name in SHAPES} | {"grey": maps["grey"] + texture}, mr


def from_mr(maps: Maps, contrasts: Sequence[str], pixel_mm: float) -> tuple[Maps, Maps]:
    """SHAPES and the MR images, from MR_CHANNELS (and "clean_flair"), with "t1" and "t2" in medians of the interior."""
    draws = Draws(maps["grey"], pixel_mm)
    inside = edge(maps["inside"], "dura.edge")
    fluid, grey = maps["fluid"].clamp(0, 1) * inside, maps["grey"]
    # The scans' T1 is spin echo, with little contrast. Within the dura it is drawn again, as an MP-RAGE.
    mp_rage = mix(mix(look("white")["t1"], look("cortex")["t1"], grey), look("fluid")["t1"], fluid)
    scalp = middle(maps["t1"] * edge(maps["signal"], "scalp.t1_floor"))
    mr = {"t2": middle(maps["clean_t2"]), "t1": mix(scalp, middle(mp_rage), middle(inside))}
    if "flair" in contrasts:
        # Some FLAIRs suppress fat and others do not, which no CT can tell. So the scalp is taken from the T1.
        mr["flair"] = mix(level("scalp.flair") * scalp, middle(maps["clean_flair"]), middle(inside))
    mr = {name: mr[name] for name in contrasts}
    fluid = _with_atrophy(fluid, maps["inside"], mr, draws)
    # A thick or tilted CT slice also holds fluid that the MR slice does not.
    next_fluid = beside(fluid, draws.patches("fluid.beside_where"))
    fluid = ramp(mix(fluid, next_fluid, draws.uniform("fluid.beside")), 0, draws.uniform("fluid.whole"))
    eyes = edge(maps["t2"] - maps["t1"], "eye.t2_over_t1") * (1 - inside)
    _, across = draws.axes(level("blob.spread"))
    bands = torch.sin(across / draws.uniform("bands.width") + draws.by_slice().pattern("bands.bend"))
    at_base = edge((maps["depth"] - maps["inside"]).mean(dim=(2, 3), keepdim=True), "bands.cover")
    shapes = {
        "fluid": fluid + eyes,
        "grey": grey - draws.uniform("white.deep") * edge(draws.smoothed(grey, "white.deep_scale"), "white.deep_grey"),
        "vessel": edge(maps["t2"], "vessel.t2") * inside,
        "plexus": edge(maps["inside"], "plexus.depth") * edge(draws.smoothed(fluid, "fluid.width"), "fluid.wide"),
        # These heads have no true skull to cast streaks, so they get drawn ones.
        "hardening": at_base * bands * draws.pattern("bands.strength"),
        "partial_volume": torch.zeros_like(fluid),
    }
    return {name: maps[name] for name in ("inside", "depth")} | shapes | _surroundings(maps, draws), mr


def brain_maps(hu: Tensor, draws: Draws) -> Maps:
    """What `disease.add_brain_lesions` needs to know, read off a real CT."""
    smooth = draws.smoothed(hu, "real_ct.smoothing")
    soft = draws.smoothed(edge(smooth, "real_ct.least") * edge(smooth, "real_ct.most"), "real_ct.margin")
    inside = edge(soft, "real_ct.inside") * level("real_ct.depth")
    return {"inside": inside, "fluid": edge(smooth, "real_ct.fluid"), "grey": edge(smooth, "real_ct.grey")}


def vault_maps(hu: Tensor, draws: Draws) -> Maps:
    """What `disease.add_collection` needs to know, read off a real CT."""
    bone, reach, least = edge(hu, "real_ct.bone"), level("real_ct.vault_reach"), level("real_ct.vault_limit")
    near = draws.blur(bone, torch.full_like(hu[:, :1, :1, :1], reach))
    # A blurred edge falls like the normal distribution, so its inverse gives the distance in mm.
    distance = reach * math.sqrt(2) * torch.erfinv(1 - 2 * near.clamp(least, 1 - least))
    inside = mix(distance.where(near > least, FAR_MM), -reach, bone)
    smooth, (low, high) = draws.smoothed(hu, "real_ct.smoothing"), span("real_ct.brain_hu")
    brain = draws.smoothed(((smooth > low) & (smooth < high)).float(), "real_ct.brain_reach")
    return {"inside": inside, "depth": inside + FAR_MM * (1 - edge(brain, "real_ct.brain_side")), "air": 0 * hu}


def healthy_heads(maps: Maps, mr: Maps, draws: Draws) -> SimulatedHeads:
    """Give each tissue of SHAPES its Hounsfield units."""
    brain = level("brain.hu") + draws.uniform("grey.step") * (maps["grey"] - level("brain.grey"))
    muscle = draws.uniform("muscle.hu") + draws.pattern("muscle.texture")
    hu = mix(muscle, brain, edge(maps["inside"], "dura.edge"))
    # Real sulci are fainter on CT than their brightness on T2 suggests; ventricles are not.
    wide = edge(draws.smoothed(maps["fluid"], "fluid.width"), "fluid.wide")
    fluid_hu = draws.uniform("fluid.hu") + (1 - wide) * draws.uniform("sulcus.extra")
    hu = mix(hu, fluid_hu, maps["fluid"].clamp(0, 1))
    enhancement = draws.happens("contrast_agent.chance") * draws.uniform("contrast_agent.hu")
    hu = mix(hu, draws.uniform("vessel.hu") + draws.pattern("vessel.texture") + enhancement, maps["vessel"].clamp(0, 1))
    hu = mix(hu, draws.uniform("fat.hu"), maps["fat"].clamp(0, 1))
    heads = SimulatedHeads(hu + maps["plexus"] * enhancement / 2, mr, maps)
    # Calcium in the choroid plexus and the pineal gland is normal, and hardly shows on MR.
    calcium = draws.happens("plexus.calcium_chance") * maps["plexus"] * draws.by_slice().patches("plexus.calcium")
    heads.paint(calcium, draws.log_uniform("plexus.calcium_hu"), look("calcium"))
    return heads


def _with_atrophy(fluid: Tensor, inside: Tensor, mr: Maps, draws: Draws) -> Tensor:
    """Widen the sulci and the ventricles, in `mr` too. The training subjects are young; most CT patients are not."""
    amount = draws.happens("atrophy.chance") * (draws.uniform("atrophy.width") + draws.pattern("atrophy.spread"))
    wider = _dilated(fluid) * edge(inside, "atrophy.depth")
    gained = (wider - fluid).relu() * amount.clamp(0, 1) * edge(wider, "atrophy.least_fluid")
    share = middle(gained / (1 - fluid).clamp(min=torch.finfo(fluid.dtype).eps)).clamp(0, 1)
    for name, image in mr.items():
        mr[name] = mix(image, look("fluid")[name], share)
    return fluid + gained


def _dilated(slices: Tensor) -> Tensor:
    """The greatest of each 3 x 3 pixels; on a CPU, far faster than max pooling."""
    padded = functional.pad(slices, (1, 1, 1, 1))
    rows = padded[..., :-2, :].maximum(padded[..., 1:-1, :]).maximum(padded[..., 2:, :])
    return rows[..., :-2].maximum(rows[..., 1:-1]).maximum(rows[..., 2:])


def _surroundings(maps: Maps, draws: Draws) -> Maps:
    """Fat, bone and air round a real head's brain."""
    inside, depth, outside = maps["inside"], maps["depth"], -maps["inside"]
    fat = edge(maps["t1"] - draws.uniform("fat.t1"), "fat.t1_edge") * edge(depth, "fat.depth")
    # Bone and air look alike on MR. Wide spaces are mostly air, in a wall of bone.
    deep = edge(depth, "void.depth")
    void = edge(maps["signal"] - draws.uniform("void.signal"), "void.edge") * deep
    gap = outside + depth  # from the dura to the skin
    air = edge(draws.smoothed(void, "air.width") + draws.pattern("air.septa"), "air.wide")
    air = air * edge(outside + draws.pattern("air.mastoid"), "air.distance") * edge(gap, "air.cover")
    # How far the dura moves from one slice to the next. Where the skull slopes, it fills a part of more voxels.
    slope = (inside[:, -1:] - inside[:, :1]).abs().clamp(max=level("skull.most_slope")) / max(inside.shape[1] - 1, 1)
    width = level("skull.least_edge") + draws.smoothed(slope, "skull.slope_scale") * draws.uniform("skull.slope_edge")
    # The vault takes about half of the way from dura to skin; under the temporal muscle and the orbit it is thin.
    vault = (gap * draws.uniform("skull.vault")).clamp(max=level("skull.thickest"))
    thickness = mix(
        vault, draws.uniform("skull.base") + draws.pattern("skull.base_spread").abs(), edge(gap, "skull.cover")
    )
    skull = ramp(thickness - outside, -width, width) * (1 - draws.uniform("skull.marrow") * maps["signal"].clamp(0, 1))
    beyond = ramp(outside - draws.uniform("skull.dura"), -width, width)
    bone = torch.maximum(skull, void * draws.uniform("void.bone")) * beyond * (1 - air)
    air = torch.maximum(air * beyond, 1 - edge(depth, "skin.depth"))
    return {"fat": fat * edge(outside, "fat.depth"), "bone": bone * (1 - air), "air": air}
