"""A label map as whole heads: a CT in thick slices, with the true MR and labels in thin planes within them.

Arrays run superior, posterior, left.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from mrsynth.core import structures
from mrsynth.core.contrasts import CT
from mrsynth.core.structures import STRUCTURES
from mrsynth.training.simulation import heads, scanner
from mrsynth.training.simulation.label_maps import DRAWN, PROPERTIES, head_pitch, slab_maps, tissue_properties
from mrsynth.training.simulation.levels import Draws, level, span
from mrsynth.training.simulation.random_fields import beside, mix, ramp
from mrsynth.training.simulation.tissues import NUMBER, head_box, tissues_of
from mrsynth.training.simulation.whole_channels import LEFT, PLANES
from mrsynth.training.simulation.whole_disease import ThinHead, add_disease, smooth_noise

INDEX = {structure: index for index, structure in enumerate(STRUCTURES)}
QUARTERS = 4  # distances are kept as bytes, in quarters of a mm
KNOT_MM = 8.0  # the warp is straight between knots this far apart
HEIGHTS_MM = (-84.0, 96.0)  # the slices' range, from the thalamus
MOST_SLICES = 33  # thinner slices show only a part of the head, and so cost no more
YAW_DEGREES, PITCH_DEGREES = 14.0, (-14.0, 28.0)
SIZE, STRETCH = (0.9, 1.1), 0.06  # of the whole head, and along each axis
BEND = (40.0, 2.0)  # in mm: the size of the warp's bends, and how far they move the head
BULGE, BULGE_MM = (-0.35, 0.35), 28.0  # how much the middle is magnified, which sizes the ventricles; and its reach
SHIFT = (0.25, 5.0, 30.0)  # mass effect: its chance, its spread in mm, and its reach
HYDROCEPHALUS = (0.27, 2.0, 40.0)  # its chance, and by how many mm the lateral ventricles grow at least and at most
MANTLE_MM, NUCLEI_YIELD = (
    (10.0, 28.0),
    (0.45, 1.0),
)  # the brain that is left, and how nuclei give way beside white matter
FISSURE_MM = 12.0  # of growth, before the ventricles take other fluid
SLITS = (0.3, 1.0, 2.2)  # the chance that the lateral ventricles shrink, and by how many mm at least and at most
ILL = 0.75  # the chance of findings
STRIPPED = 0.04  # the chance that nothing is left but what the skull holds
SPILL = (0.4, 0.12)  # the chance that slices hold some of both neighbours, and how much at most
INTERPOLATED = (0.15, 0.5)  # likewise for one neighbour, as where uneven steps were put on a regular grid
# Faults that a plain scan lacks, and their chances as shares of those in single slices, since they spoil a whole head.
FAULTS = {"band.chance": 0.35, "window.chance": 0.6, "rounding.chance": 1.0}
SMOOTHING_MM = 0.55  # takes the steps off the true MR's edges


class _ScanDraws(Draws):
    faulty = True

    def happens(self, name: str) -> Tensor:
        return self.sometimes(level(name) * (self.faulty * FAULTS[name] if name in FAULTS else 1))


@dataclass(frozen=True)
class WholeHead:
    """One simulated scan of a head."""

    maps: heads.Maps  # of its slices, each (1, slice, row, column): `heads.SHAPES`, and "hu" of the soft tissue
    mr: np.ndarray  # (contrast, plane, row, column) in medians of the interior, with PLANES planes to a slice
    labels: np.ndarray  # (plane, row, column): the index in STRUCTURES, plus LEFT on the patient's left
    depths: np.ndarray  # of each slice below the top of the head, in mm
    pixel_mm: float

    def ct(self, lone: np.ndarray | None = None, plain: bool = False) -> np.ndarray:
        """A CT of its slices in HU, from a new scanner; or of the `lone` ones, each from a scanner of its own.

        A `plain` one has no metal, and is stored as it was acquired.
        """
        maps = self.maps if lone is None else {name: one[0, lone, None] for name, one in self.maps.items()}
        draws = _ScanDraws(maps["hu"], self.pixel_mm)
        draws.faulty = not plain
        bone, air = (ramp(maps[name], draws.mostly_small("bone.trace") / 2, 1) for name in ("bone", "air"))
        hu = mix(maps["hu"] + bone * draws.uniform("bone.hu") * (1 + draws.pattern("bone.texture")), CT.air, air)
        each = draws.by_slice()
        hu = mix(hu, beside(hu, torch.tensor(0.5)), draws.sometimes(SPILL[0]) * draws.between(0, 2 * SPILL[1]))
        ghosts = draws.sometimes(0 if plain else INTERPOLATED[0]) * each.between(0, INTERPOLATED[1])
        hu = mix(hu, beside(hu, each.sometimes(0.5)), ghosts)
        hu = draws.smoothed(hu, "scanner.blur")
        hu, _ = scanner.add_skull_artefacts(hu, maps | {"metal_streaks": torch.zeros_like(hu)}, draws)
        hu = scanner.as_stored(scanner.add_scanner_artefacts(hu, draws), maps["depth"], draws, 1)
        return hu.where(maps["depth"] > 0, CT.air).flatten(0, 1).numpy()


@dataclass(frozen=True)
class LabelMap:
    """A label map, ready to be posed any number of times."""

    voxels: np.ndarray  # bytes along a last axis: tissue, label, depth in the skull, distance to a lateral ventricle
    spacing: np.ndarray  # mm
    centre: np.ndarray  # of the thalamus, in voxels
    pitch: float  # degrees

    @classmethod
    def of(cls, labels: np.ndarray, spacing: tuple[float, ...]) -> Self:
        """From FreeSurfer-style `labels` of a whole head. Draws the scalp's fat from torch's random numbers."""
        tissue = tissues_of(labels, spacing)
        labels = labels[head_box(labels)].astype(np.int32).clip(0)
        index, left = _structures(labels, spacing)
        skin = _depth(np.stack([ndimage.binary_fill_holes(one) for one in tissue[::2, ::2, ::2] > 0]), tissue, spacing)
        lateral = index == INDEX[structures.LATERAL]
        distances = (_depth(mask[::2, ::2, ::2], tissue, spacing) for mask in (index > 0, ~lateral))
        layers = [_with_fat(tissue, skin, spacing), index + LEFT * left]
        layers += [(QUARTERS * distance).clip(0, 255) for distance in distances]
        voxels = np.stack([layer.astype(np.uint8) for layer in layers], axis=-1)
        centre = np.argwhere(tissue == NUMBER["thalamus"]).mean(axis=0) + 1
        return cls(np.pad(voxels, [(1, 1)] * 3 + [(0, 0)]), np.array(spacing), centre, head_pitch(tissue, spacing))

    def head(
        self,
        step_mm: float,
        size: int,
        pixel_mm: float,
        random: np.random.Generator,
        plain: bool = False,
    ) -> WholeHead:
        """In a new pose, shape and age, in slices of `step_mm` with `size` pixels a side. Seed torch too.

        Unless it is `plain`, it may get findings, wider or narrower ventricles, or lose its skull.
        """
        voxels, heights, top = self._posed(step_mm, size, pixel_mm, random)
        tissue, codes, depth, distance = (np.ascontiguousarray(voxels[..., layer]) for layer in range(4))
        index, left, spacing = codes % LEFT, codes // LEFT, (step_mm / PLANES, pixel_mm, pixel_mm)
        if not plain and random.random() < HYDROCEPHALUS[0]:
            _widen_ventricles(tissue, index, depth, distance, random)
        elif not plain and random.random() < SLITS[0]:
            _narrow_ventricles(tissue, index, spacing, random.uniform(*SLITS[1:]))
        if not plain and random.random() < STRIPPED:
            tissue[index == 0] = NUMBER["air"]
        table = tissue_properties(random)
        _follow_tissues(index, tissue, table)
        stored = slab_maps(tissue.reshape(-1, PLANES, size, size), table, pixel_mm, random)
        shapes, _ = heads.from_label_maps(
            {name: torch.from_numpy(stored[name]).float()[None] for name in heads.SHAPES}, (), pixel_mm
        )
        healthy = heads.healthy_heads(shapes, {}, Draws(shapes["grey"], pixel_mm))
        mr = np.stack([table[:, PROPERTIES.index(name)].take(tissue) for name in DRAWN])
        if not plain and random.random() < ILL:
            depth_mm = torch.from_numpy(depth) / QUARTERS
            add_disease(
                ThinHead(healthy.hu[0], torch.from_numpy(mr), torch.from_numpy(index), depth_mm, spacing), random
            )
        mr = ndimage.gaussian_filter(mr, SMOOTHING_MM / np.array(spacing), axes=(1, 2, 3), radius=1)
        return WholeHead(shapes | {"hu": healthy.hu}, mr, index + LEFT * left, top - heights, pixel_mm)

    def _posed(
        self, step_mm: float, size: int, pixel_mm: float, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """`voxels` in thin planes; and the heights of the slices and of the head's top, in mm above the thalamus."""
        angles = [random.uniform(-YAW_DEGREES, YAW_DEGREES), random.uniform(*span("labels.roll"))]
        turn = Rotation.from_euler("xyz", [*angles, self.pitch - random.uniform(*PITCH_DEGREES)], degrees=True)
        scale = random.uniform(*SIZE) * random.uniform(1 - STRETCH, 1 + STRETCH, 3)
        to_indices = turn.as_matrix() * (scale / self.spacing)[:, None]
        head = np.argwhere(self.voxels[::4, ::4, ::4, 2] > 0) * 4 - self.centre
        places = np.linalg.solve(to_indices, head.T)
        top, middle = places[0].max() + level("skull.thickest"), (places.max(axis=1) + places.min(axis=1)) / 2
        heights = np.arange(HEIGHTS_MM[0] + random.uniform(0, step_mm), min(top + step_mm, HEIGHTS_MM[1]), step_mm)
        first = random.integers(max(len(heights) - MOST_SLICES, 0) + 1)
        heights = heights[first : first + MOST_SLICES]
        shape = np.array([len(heights) * PLANES, size, size])
        halves = (shape - 1) / 2 * [step_mm / PLANES, pixel_mm, pixel_mm]
        lines = [
            torch.linspace(centre - half, centre + half, round(2 * half / KNOT_MM) + 2)
            for centre, half in zip((heights.mean(), *middle[1:]), halves, strict=True)
        ]
        points = _warped(torch.stack(torch.meshgrid(*lines, indexing="ij")), random)
        knots = torch.tensordot(torch.tensor(to_indices).float(), points, 1)
        flat = torch.zeros(tuple(shape), dtype=torch.int64)
        for along, centre, length in zip(knots, self.centre, self.voxels.shape, strict=False):
            fine = functional.interpolate(
                along[None, None] + centre, tuple(shape), mode="trilinear", align_corners=True
            )
            flat.mul_(length).add_(fine[0, 0].round_().clamp_(0, length - 1).int())
        voxels = self.voxels.view(np.uint32).take(flat.numpy())  # all four bytes at once
        return voxels[..., None].view(np.uint8), heights, top


def _warped(points: Tensor, random: np.random.Generator) -> Tensor:
    """Where `points`, which are (axis, ...) in mm from the thalamus, take their anatomy from."""

    def bell(centre: np.ndarray, reach_mm: float) -> Tensor:
        return torch.exp(-(points - torch.tensor(centre).float().view(3, 1, 1, 1)).square().sum(0) / (2 * reach_mm**2))

    moved = points * (1 - random.uniform(*BULGE) * bell(np.array([10, 0, 0]), BULGE_MM))
    moved += BEND[1] * torch.stack([smooth_noise(points.shape[1:], (KNOT_MM,) * 3, BEND[0]) for _ in range(3)])
    if random.random() < SHIFT[0]:
        moved[2] += random.normal(0, SHIFT[1]) * bell(random.normal([20, 0, 0], 12), SHIFT[2])
    return moved


def _structures(labels: np.ndarray, spacing: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's index in STRUCTURES, and whether it lies on the patient's left."""
    indices, sides = np.zeros((2, max(labels.max() + 1, 1000)), np.int8)
    for index, structure in enumerate(STRUCTURES):
        indices[[*structure.parts, *structure.numbers]] = index
        if structure.numbers[1:] and structure not in structures.FINDINGS:
            sides[list(structure.numbers)] = (1, -1)
    index, side = indices[labels], sides[labels]
    # The fluid round the cord is not inside the skull.
    index[: np.isin(index, [INDEX[structures.BRAINSTEM], INDEX[structures.CEREBELLUM]]).any(axis=(1, 2)).argmax()] = 0
    parts, _ = ndimage.label(index > 0)  # some maps have specks of fluid in the air
    index *= parts == np.bincount(parts[index > 0]).argmax()
    nearest = ndimage.gaussian_filter(side[::2, ::2, ::2].astype(np.float32), 2.5 / np.array(spacing))
    return index.view(np.uint8), np.where(side, side > 0, _enlarged(nearest, side.shape) > 0)


def _depth(coarse_mask: np.ndarray, like: np.ndarray, spacing: tuple[float, ...]) -> np.ndarray:
    """The depth in mm within a mask of every second voxel, on the whole grid. It is negative just outside."""
    depth = ndimage.distance_transform_edt(np.pad(coarse_mask, 1, "edge"), 2 * np.array(spacing))[1:-1, 1:-1, 1:-1]
    return _enlarged(depth.astype(np.float32), like.shape) - np.float32(min(spacing))


def _enlarged(coarse: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    sizes = [2 * length - 1 for length in coarse.shape]
    fine = functional.interpolate(torch.from_numpy(coarse)[None, None], sizes, mode="trilinear", align_corners=True)
    return np.pad(fine[0, 0].numpy(), [(0, wanted - size) for wanted, size in zip(shape, sizes, strict=True)], "edge")


def _with_fat(tissue: np.ndarray, skin_depth: np.ndarray, spacing: tuple[float, ...]) -> np.ndarray:
    """The maps' soft tissue as fat or muscle: a layer under the skin, and planes and pads between the muscles."""

    def noise(name: str) -> np.ndarray:
        return smooth_noise(tissue.shape, spacing, level(name)).numpy()

    def uniform(name: str) -> float:
        return float(torch.empty(()).uniform_(*span(name)))

    layer = skin_depth < uniform("fat.layer") * (1 + level("fat.layer_spread") * noise("fat.layer_scale"))
    between = np.abs(noise("fat.plane_scale")) < uniform("fat.plane_width") / 2
    fat = (layer | between | (noise("fat.pad_scale") > level("fat.pad_threshold"))) & (skin_depth > uniform("fat.skin"))
    return np.where(tissue == NUMBER["soft"], np.where(fat, NUMBER["orbit"], NUMBER["muscle"]), tissue)


def _widen_ventricles(
    tissue: np.ndarray, index: np.ndarray, depth: np.ndarray, distance: np.ndarray, random: np.random.Generator
) -> None:
    """Hydrocephalus, in place. White matter gives way more than the nuclei do, and a mantle of brain is left."""
    growth, nuclei = np.exp(random.uniform(*np.log(HYDROCEPHALUS[1:]))), random.uniform(*NUCLEI_YIELD)
    reach = np.zeros(len(STRUCTURES))
    reach[[INDEX[one] for one in structures.BRAIN if one.numbers[1:] and "cerebellar" not in one.name]] = (
        nuclei * growth
    )
    reach[[INDEX[structures.WHITE], INDEX[structures.LUCENT]]] = growth
    reach[INDEX[structures.FLUID]] = max(nuclei * growth - FISSURE_MM, 0)
    grown = (distance < (reach * QUARTERS).astype(np.uint8).take(index)) & (
        depth > random.uniform(*MANTLE_MM) * QUARTERS
    )
    tissue[grown], index[grown] = NUMBER["ventricle"], INDEX[structures.LATERAL]


def _narrow_ventricles(tissue: np.ndarray, index: np.ndarray, spacing: tuple[float, ...], mm: float) -> None:
    """In place, their walls grow inwards by `mm`; but where they are narrow already, a slit is left."""
    lateral = index == INDEX[structures.LATERAL]
    for inner in ndimage.find_objects(lateral.view(np.uint8)):
        box = tuple(slice(max(along.start - 1, 0), along.stop + 1) for along in inner)
        depth, wall = ndimage.distance_transform_edt(lateral[box], spacing, return_indices=True)
        filled = depth <= np.minimum(mm, ndimage.maximum_filter(depth, 5) - 0.5)
        for layer in (tissue[box], index[box]):
            layer[filled] = layer[tuple(wall)][filled]


def _follow_tissues(index: np.ndarray, tissue: np.ndarray, table: np.ndarray) -> None:
    """The maps' sulci are narrowed for each head. In place, label as cortex or skull what has mostly become that."""
    fluid = index == INDEX[structures.FLUID]
    brain, bone = (table[:, PROPERTIES.index(name)] > 0.5 for name in ("brain", "bone"))
    becomes = np.select([brain, bone], [INDEX[structures.CORTEX], 0], INDEX[structures.FLUID])
    cerebellum = (index[::2, ::2, ::2] == INDEX[structures.CEREBELLUM]).astype(np.float32)
    cerebellum -= index[::2, ::2, ::2] == INDEX[structures.CORTEX]
    nearer = ndimage.uniform_filter(cerebellum, 5)[tuple(along // 2 for along in np.nonzero(fluid))] > 1e-3
    labels = becomes[tissue[fluid]]
    index[fluid] = np.where(nearer & (labels == INDEX[structures.CORTEX]), INDEX[structures.CEREBELLUM], labels)
