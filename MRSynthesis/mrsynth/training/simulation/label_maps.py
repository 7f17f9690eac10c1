"""A label map as stacks of slices for the simulator, made once when the slice cache is prepared.

Label maps teach what thick 1.5 T scans cannot: the deep nuclei, thin slices, and a true skull with its streaks.
"""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from mrsynth.models.description import Preprocessing
from mrsynth.training.simulation.anatomy import depth_in_slices
from mrsynth.training.simulation.levels import CONTRASTS, LEVELS, level, look, span
from mrsynth.training.simulation.projection import BINNING, streak_fields
from mrsynth.training.simulation.tissues import BRAIN, NUMBER, SULCUS_WIDTHS, TISSUES, tissues_of

THIN_MM = 1.0  # slabs are averaged from slices this thick
DRAWN = tuple(f"drawn_{contrast}" for contrast in CONTRASTS)
PROPERTIES = ("brain", "cavity", "grey", "fluid", "vessel", "plexus", "soft", "fat", "bone", "air", *DRAWN)


def label_stacks(
    labels: np.ndarray, spacing: tuple[float, ...], settings: Preprocessing, seed: int
) -> list[dict[str, np.ndarray]]:
    """One stack for each slice thickness, each in another pose, with `heads.LABEL_CHANNELS` as (slice, row, column).

    `labels` runs superior, posterior, left, and `spacing` is in mm along those axes.
    """
    random = np.random.default_rng(seed)
    tissue = tissues_of(labels, spacing)
    centre, pitch = _centre_of(tissue, "thalamus"), head_pitch(tissue, spacing)
    stacks = []
    for thickness_mm in LEVELS["labels.thicknesses"]:
        angles = [0, random.uniform(*span("labels.roll")), pitch - random.uniform(*span("labels.pitch"))]
        to_indices = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() / np.array(spacing)[:, None]
        slabs = _slabs(tissue, centre, to_indices, settings, round(thickness_mm / THIN_MM), random)
        stacks.append(slab_maps(slabs, tissue_properties(random), settings.pixel_mm, random))
    return stacks


def _centre_of(tissue: np.ndarray, name: str) -> np.ndarray:
    return np.argwhere(tissue == NUMBER[name]).mean(axis=0)


def head_pitch(tissue: np.ndarray, spacing: tuple[float, ...]) -> float:
    """By how many degrees the line from the eyes to the cerebellum falls; 0 if the map lacks either."""
    if NUMBER["eye"] not in tissue or NUMBER["cerebellum"] not in tissue:
        return 0.0
    rise, back, _ = (_centre_of(tissue, "cerebellum") - _centre_of(tissue, "eye")) * spacing
    return float(np.degrees(np.arctan2(-rise, back)))


def _slabs(
    tissue: np.ndarray,
    centre: np.ndarray,
    to_indices: np.ndarray,
    settings: Preprocessing,
    thin: int,
    random: np.random.Generator,
) -> np.ndarray:
    """(slab, thin slice, row, column), round `centre`. `to_indices` takes mm along their axes to steps in `tissue`.

    The slabs are bent at random, so that no two stacks show the same folds.
    """
    rows, columns = (np.indices((settings.size,) * 2) - (settings.size - 1) / 2) * settings.pixel_mm
    bend = level("labels.bend") * _field(random, (1, *rows.shape), level("labels.bend_scale") / settings.pixel_mm)[0]
    plane = (np.tensordot(to_indices, [bend, rows, columns], 1) + centre[:, None, None]).astype(np.float32)
    step = max(thin * THIN_MM, level("labels.least_step"))
    heights = np.arange(*span("labels.heights"), step)[:, None] + random.uniform(0, step) + np.arange(thin) * THIN_MM
    padded = np.pad(tissue, 1)  # what lies beyond the map is air

    def cut(height: float) -> np.ndarray:
        indices = np.rint(plane + (to_indices[:, :1, None] * height + 1).astype(np.float32)).astype(np.intp)
        return padded.take(np.ravel_multi_index(tuple(indices), padded.shape, mode="clip"))

    slabs = np.array([[cut(height) for height in slab] for slab in heights])
    shown = np.flatnonzero((slabs > 0).mean(axis=(1, 2, 3)) > level("labels.least_head"))
    return slabs[shown[0] : shown[-1] + 1]


def slab_maps(
    tissue: np.ndarray, table: np.ndarray, pixel_mm: float, random: np.random.Generator
) -> dict[str, np.ndarray]:
    """`heads.LABEL_CHANNELS` of the `tissue` in (slab, thin slice, row, column), given its `tissue_properties`."""
    means = np.stack([table.take(slab, axis=0).mean(axis=0) for slab in tissue])
    smoothed = ndimage.gaussian_filter(means, level("labels.smoothing") / pixel_mm, axes=(1, 2), radius=1)
    maps = dict(zip(PROPERTIES, np.moveaxis(smoothed, -1, 0), strict=True))
    brain, cavity, soft = (maps.pop(name) for name in ("brain", "cavity", "soft"))
    maps["grey"] = (maps["grey"] + level("labels.least_brain")) / (brain + level("labels.least_brain"))
    inner, head = (_filled(share > 0.5) for share in (cavity, 1 - maps["air"]))
    maps["inside"] = ndimage.gaussian_filter(depth_in_slices(inner) - depth_in_slices(~inner), (0, 1, 1)) * pixel_mm
    maps["depth"] = depth_in_slices(head) * pixel_mm
    fat = soft * _fat_share(maps["depth"], pixel_mm, random)
    maps["fat"] = maps["fat"] + fat
    for name, contrast in zip(DRAWN, CONTRASTS, strict=True):
        maps[name] = maps[name] + fat * (look("fat")[contrast] - look("muscle")[contrast])
    bone, air = (_binned(table[:, PROPERTIES.index(name)].take(tissue)) for name in ("bone", "air"))
    bone *= level("streaks.bone")
    hardening, maps["partial_volume"] = streak_fields(1 - air + bone, bone, pixel_mm)
    # Scanners correct the mean effect of beam hardening, and calibration removes the rest of it.
    maps["hardening"] = hardening - (np.median(hardening[inner]) if inner.any() else 0)
    return {name: values.astype(np.float16) for name, values in maps.items()}


def tissue_properties(random: np.random.Generator) -> np.ndarray:
    """(tissue, property) for one head, in which the width of the sulci and the density of each nucleus are drawn."""

    def row(name: str, **shares: float) -> np.ndarray:
        return np.array([shares.get(one, 0.0) for one in PROPERTIES[: -len(DRAWN)]] + [*look(name).values()])

    def uniform(name: str) -> float:
        return random.uniform(*span(name))

    def blend(first: str, second: str, share: float) -> np.ndarray:
        return rows[first] + share * (rows[second] - rows[first])

    rows = {name: row(name, brain=1, cavity=1, grey=uniform(f"{name}.grey")) for name in BRAIN}
    rows |= {name: row("fluid", cavity=1, fluid=1) for name in ("ventricle", "sulcus")}
    rows |= {name: row(name, cavity=float(name != "artery"), vessel=1) for name in ("artery", "vein", "dura")}
    rows |= {name: row(name) for name in ("muscle", "mucosa")}
    rows["choroid"] = row("choroid", cavity=1, plexus=1, fluid=uniform("choroid.fluid"))
    rows["air"], rows["eye"] = row("air", air=1), row("eye", fluid=1)
    rows["soft"], rows["orbit"] = row("muscle", soft=1), row("fat", fat=1)
    rows["compact_bone"], rows["marrow"] = row("compact_bone", bone=1), row("marrow", bone=uniform("marrow.density"))
    youth = min(uniform("labels.youth"), 1.0)
    for name, least in zip(SULCUS_WIDTHS, LEVELS["labels.young_sulci"], strict=True):
        rows[name] = blend("sulcus", "cortex", youth * (1 - least))
    rows["inner_cortex"] = blend("cortex", "white", youth * level("labels.young_white"))
    rows["dura"] = blend("dura", SULCUS_WIDTHS[2], uniform("labels.fold_fluid"))
    skull = uniform("labels.skull_growth")  # in voxels, inwards
    rows["by_skull"] = blend(SULCUS_WIDTHS[2], "compact_bone", min(max(skull, 0), 1))
    rows["near_skull"] = blend(SULCUS_WIDTHS[3], "compact_bone", min(max(skull - 1, 0), 1))
    return np.array([rows[name] for name in TISSUES], np.float32)


def _fat_share(depth_mm: np.ndarray, pixel_mm: float, random: np.random.Generator) -> np.ndarray:
    """A layer under the skin, and planes and pads between the muscles."""

    def field(name: str) -> np.ndarray:
        return _field(random, depth_mm.shape, level(name) / pixel_mm)

    thickness = random.uniform(*span("fat.layer")) * np.exp(level("fat.layer_spread") * field("fat.layer_scale"))
    planes = 1 - np.abs(field("fat.plane_scale")) / random.uniform(*span("fat.plane_width"))
    pads = 2 * (field("fat.pad_scale") - level("fat.pad_threshold"))
    under_skin = (depth_mm - random.uniform(*span("fat.skin"))).clip(0, 1)
    return np.maximum(thickness - depth_mm, np.maximum(planes, pads)).clip(0, 1) * under_skin


def _field(random: np.random.Generator, shape: tuple[int, ...], scale_pixels: float) -> np.ndarray:
    """Smooth noise of spread 1, which changes slowly from slice to slice."""
    knots = max(2, round(shape[-1] / scale_pixels))
    stretch = ndimage.zoom(np.eye(knots, dtype=np.float32), (shape[-1] / knots, 1), order=3, mode="nearest")
    coarse = ndimage.gaussian_filter1d(random.standard_normal((shape[0], knots, knots), np.float32), 1, axis=0)
    return stretch @ (coarse / coarse.std()) @ stretch.T


def _binned(images: np.ndarray) -> np.ndarray:
    corners = [images[..., row::BINNING, column::BINNING] for row, column in np.ndindex(BINNING, BINNING)]
    return np.mean(corners, axis=0)


def _filled(mask: np.ndarray) -> np.ndarray:
    return np.stack([ndimage.binary_fill_holes(one) for one in mask])
