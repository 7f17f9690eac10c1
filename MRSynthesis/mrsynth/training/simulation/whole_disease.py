"""Disease in three dimensions, with its labels. Densities and looks are those that `disease` draws in slices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mrsynth.core import structures
from mrsynth.core.structures import STRUCTURES, Structure
from mrsynth.training.simulation.levels import CONTRASTS, edge, graded_look, level, look, span
from mrsynth.training.simulation.random_fields import mix, ramp
from mrsynth.training.simulation.whole_channels import PLANES

# How many of each a head has on average, and their radii in mm. Few slices would show one at a clinic's rates.
LUCENCIES, FOCI = (0.9, (11, 46)), (1.5, (4, 11))
MASSES, NODULES = (1.2, (11, 28)), (1.5, (4, 10))
CAVITIES, BLEEDS_IN_FLUID, COLLECTIONS = (0.2, (8, 24)), (0.25, (15, 40)), (0.8, (35, 75))
WATER = (0.28, 0.9)  # the share of a lucent lesion that has turned to water
LEAST_WATER = 0.16  # from this share on, tissue is labelled as lucent

Box = tuple[slice, ...]


@dataclass(frozen=True)
class ThinHead:
    """What disease is drawn into, in place. Arrays are (plane, row, column), with PLANES planes to a slice."""

    hu: Tensor  # of the soft tissue, in whole slices
    mr: Tensor  # with CONTRASTS along a first axis
    index: Tensor  # in STRUCTURES
    depth: Tensor  # within the skull, in mm
    spacing: tuple[float, float, float]

    def among(self, box: Box, wanted: Sequence[Structure]) -> Tensor:
        return torch.tensor([float(one in wanted) for one in STRUCTURES])[self.index[box].int()]

    def paint(self, box: Box, share: Tensor, hu: Tensor | float, looks: dict[str, Tensor] | dict[str, float]) -> None:
        """Replace `share` of each voxel of the `box` in the CT, and in each MR contrast that has a look."""
        slices = self.hu[box[0].start // PLANES : box[0].stop // PLANES, box[1], box[2]]
        gained, lost = (one.unflatten(0, (-1, PLANES)).mean(1) for one in (share * hu, share))
        slices += gained - lost * slices
        self.paint_mr(box, share, looks)

    def paint_mr(self, box: Box, share: Tensor, looks: dict[str, Tensor] | dict[str, float]) -> None:
        for contrast, brightness in looks.items():
            image = self.mr[CONTRASTS.index(contrast)]
            image[box] = mix(image[box], brightness, share)

    def label(self, box: Box, where: Tensor, structure: Structure) -> None:
        self.index[box].masked_fill_(where, STRUCTURES.index(structure))


def smooth_noise(shape: Sequence[int], spacing: Sequence[float], scale_mm: float) -> Tensor:
    """A volume with a spread of about 1 and features of about `scale_mm`."""
    noise = 1.2 * torch.randn([round(length * mm / scale_mm) + 2 for length, mm in zip(shape, spacing, strict=True)])
    for length in shape:  # each turn stretches the first axis and makes it the last
        stretch = functional.interpolate(torch.eye(len(noise))[None, None], (len(noise), length), mode="bicubic")
        noise = torch.tensordot(noise, stretch[0, 0], ([0], [0]))
    return noise


def add_disease(head: ThinHead, random: np.random.Generator) -> None:
    """Draw any number of findings of each kind."""
    kinds = (
        (LUCENCIES, _add_lucency),
        (FOCI, _add_lucency),
        (CAVITIES, _add_cavity),
        (MASSES, _add_mass),
        (NODULES, _add_mass),
        (BLEEDS_IN_FLUID, _add_blood_in_fluid),
        (COLLECTIONS, _add_collection),
    )
    depths = head.depth[::4, ::4, ::4].numpy()
    for (mean_count, radii), add in kinds:
        for _ in range(random.poisson(mean_count)):
            radius = np.exp(random.uniform(*np.log(radii)))
            allowed = (depths > 0) & (depths < 4) if add is _add_collection else depths > min(radius / 2, 9)
            if len(sites := np.argwhere(allowed)):
                add(head, 4 * random.choice(sites), radius, random)


def _blob(
    head: ThinHead, centre: np.ndarray, radius: float, random: np.random.Generator, margin: float = 0.0
) -> tuple[Box, Tensor]:
    """A box of whole slices round a ragged blob, and about the depth in mm inside the blob; negative outside."""
    reach = (1.6 * radius + margin + 2) / np.array(head.spacing)
    units = np.array([PLANES, 1, 1])
    starts = ((centre - reach) // units * units).clip(0).astype(int)
    stops = np.minimum(((centre + reach) // units + 1) * units, head.index.shape).astype(int)
    aspects = np.exp(random.uniform(-0.25, 0.25, 3))
    lines = [
        (torch.arange(start, stop) - middle) * mm
        for start, stop, middle, mm in zip(starts, stops, centre, aspects * head.spacing, strict=True)
    ]
    distance = (lines[0][:, None, None] ** 2 + lines[1][:, None] ** 2 + lines[2] ** 2).sqrt().float()
    lobes = random.uniform(0, 0.2) * smooth_noise(distance.shape, head.spacing, max(0.8 * radius, 7))
    return tuple(map(slice, starts.tolist(), stops.tolist())), radius * (1 + lobes) - distance


def _add_lucency(head: ThinHead, centre: np.ndarray, radius: float, random: np.random.Generator) -> None:
    box, depth = _blob(head, centre, radius, random)
    width = level("blob.least_edge") + radius * span("blob.edge")[1] * random.random() ** 2
    spares_cortex = random.random() > level("infarct.cortex_chance")
    _add_water(head, box, ramp(depth, -width, width), spares_cortex, random)


def _add_water(head: ThinHead, box: Box, region: Tensor, spares_cortex: bool, random: np.random.Generator) -> None:
    tissue = head.among(box, [one for one in structures.BRAIN if not (spares_cortex and one.tissue == "grey")])
    texture = 1 + 0.1 * random.random() * smooth_noise(region.shape, head.spacing, 12)
    water = (region * tissue * texture * random.uniform(*WATER)).clamp(0, 1)
    head.paint(box, water, level("lucent.hu"), {})
    head.paint_mr(box, edge(water, "lucent.shown"), graded_look(water, "lucent"))
    head.label(box, water > LEAST_WATER, structures.LUCENT)


def _add_cavity(head: ThinHead, centre: np.ndarray, radius: float, random: np.random.Generator) -> None:
    box, depth = _blob(head, centre, radius, random)
    share = edge(depth, "lesion.edge") * head.among(box, (*structures.BRAIN, structures.LUCENT))
    head.paint(box, share, random.uniform(*span("cavity.hu")), look("fluid"))
    head.label(box, share > 0.5, structures.FLUID)


def _add_mass(head: ThinHead, centre: np.ndarray, radius: float, random: np.random.Generator) -> None:
    oedema = min(random.uniform(*span("mass.oedema")), radius) * (random.random() < level("mass.oedema_chance"))
    box, depth = _blob(head, centre, radius, random, oedema)
    if oedema:
        _add_water(head, box, ramp(depth, -oedema, 0).sqrt(), True, random)
    hu = random.uniform(level("brain.hu") + level("mass.least_step") + 3, span("blood.hu")[1])
    _add_dense(head, box, edge(depth, "lesion.edge") * edge(head.depth[box], "lesion.depth"), hu, random)


def _add_blood_in_fluid(head: ThinHead, centre: np.ndarray, radius: float, random: np.random.Generator) -> None:
    box, depth = _blob(head, centre, radius, random)
    fluid = head.among(box, (*structures.VENTRICLES, structures.FLUID)) * (head.depth[box] > 4)
    _add_dense(head, box, ramp(depth, -2, 2) * fluid, random.uniform(*span("blood.hu")), random)


def _add_dense(head: ThinHead, box: Box, share: Tensor, mean_hu: float, random: np.random.Generator) -> None:
    hu = mean_hu + 3 * random.random() * smooth_noise(share.shape, head.spacing, 8)
    head.paint(box, share, hu, graded_look(hu, "dense"))
    head.label(box, share > 0.5, structures.DENSE)


def _add_collection(head: ThinHead, centre: np.ndarray, radius: float, random: np.random.Generator) -> None:
    """A crescent or a lens under the skull, over the cerebrum: of fresh blood or of old."""
    box, reach = _blob(head, centre, radius, random)
    is_old = random.random() < level("collection.old_chance")
    thickest = random.uniform(4, 20 if is_old or random.random() < level("epidural.chance") else 11)
    thickness = thickest * ramp(reach, 0, radius * random.uniform(0.3, 1))
    cerebrum = head.among(box, (structures.CORTEX, structures.WHITE, structures.FLUID, structures.LUCENT))
    share = cerebrum * edge(thickness - head.depth[box], "lesion.edge") * ramp(thickness, 1, 2)
    hu = random.uniform(*span("old_blood.hu" if is_old else "collection.hu"))
    fresh = {contrast: float(value) for contrast, value in graded_look(torch.tensor(hu), "dense").items()}
    fresh["t2"] = max(fresh["t2"], level("collection.least_t2"))
    head.paint(box, share, hu, look("old_blood") if is_old else fresh)
    head.label(box, share > 0.5, structures.COLLECTION)
