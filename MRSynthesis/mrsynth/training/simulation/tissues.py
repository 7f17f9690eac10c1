"""From the labels of a FreeSurfer-style whole-head label map to the tissues that the simulator tells apart."""

import numpy as np
from scipy import ndimage

from mrsynth.core.errors import MRSynthError
from mrsynth.training.simulation.levels import LEVELS, level

LABELS = {
    "air": (0,),
    "white": (2, 41, 7, 46, 85, 251, 252, 253, 254, 255),
    "cortex": (3, 42, 17, 53, 18, 54),
    "striatum": (11, 50, 12, 51, 26, 58),
    "thalamus": (10, 49),
    "pallidum": (13, 52),
    "brainstem": (16, 28, 60, 512),
    "cerebellum": (8, 47),
    "leukoaraiosis": (25, 57, 77),
    "ventricle": (4, 43, 5, 44, 14, 15, 72),
    "sulcus": (24,),
    "choroid": (31, 63, 136, 137, 163, 164),
    "artery": (30, 62, 502),
    "vein": (514,),
    "eye": (506,),
    "muscle": (508, 530),
    "mucosa": (509,),
    "soft": (507, 511),  # fat and muscle share these, and so does any label that is not listed
    "compact_bone": (515,),
    "marrow": (516,),
}
LEFT_CEREBRUM, RIGHT_CEREBRUM, CEREBELLUM = (2, 3, 17), (41, 42, 53), (7, 8, 46, 47)
SULCUS_WIDTHS = tuple(f"sulcus_{rank}" for rank in range(len(LEVELS["labels.sulcus_classes"]) + 1))
TISSUES = (*LABELS, "dura", "inner_cortex", "by_skull", "near_skull", "orbit", *SULCUS_WIDTHS)
NUMBER = {name: number for number, name in enumerate(TISSUES)}
BRAIN = TISSUES[NUMBER["white"] : NUMBER["ventricle"]]


def head_box(labels: np.ndarray) -> tuple[slice, ...]:
    """The part of a map that is not all air."""
    return ndimage.find_objects((labels > 0).view(np.uint8))[0] if labels.max() > 0 else ()


def tissues_of(labels: np.ndarray, spacing: tuple[float, ...]) -> np.ndarray:
    """Each voxel's index in TISSUES, within the head's box.

    The maps draw sulci too wide and have no falx, so their fluid is divided further.
    """
    labels = labels[head_box(labels)].astype(np.int32)
    table = np.full(max(int(labels.max()), *map(max, LABELS.values())) + 1, NUMBER["soft"], np.uint8)
    for name, numbers in LABELS.items():
        table[list(numbers)] = NUMBER[name]
    tissue = table[labels.clip(0)]
    if missing := [name for name in ("white", "cortex", "thalamus", "compact_bone") if NUMBER[name] not in tissue]:
        name = missing[0]
        raise MRSynthError(f"The label map has no {name.replace('_', ' ')} (labels {LABELS[name]}).")

    def having(*names: str) -> np.ndarray:
        return np.isin(np.arange(len(TISSUES)), [NUMBER[name] for name in names])[tissue]

    def smooth(values: np.ndarray, name: str) -> np.ndarray:
        return ndimage.gaussian_filter(values.astype(np.float32), level(name) / np.array(spacing), truncate=3)

    fluid, bone = having("sulcus"), having("compact_bone", "marrow")
    cistern = smooth(having("brainstem", "thalamus"), "labels.cistern_reach") > level("labels.cistern")
    openness = 1 - smooth(having(*BRAIN), "labels.sulcus_scale")
    narrowed = NUMBER[SULCUS_WIDTHS[0]] + np.digitize(openness[fluid & ~cistern], LEVELS["labels.sulcus_classes"])
    by_skull = ndimage.binary_dilation(bone)
    changes = {
        "inner_cortex": having("cortex") & ndimage.binary_dilation(having("white")),
        "orbit": having("soft") & (smooth(having("muscle"), "labels.orbit_reach") > level("labels.orbit")),
        "near_skull": fluid & ~cistern & ndimage.binary_dilation(by_skull),
        "by_skull": fluid & by_skull,
    }
    left, right, below = (np.isin(labels, part).view(np.int8) for part in (LEFT_CEREBRUM, RIGHT_CEREBRUM, CEREBELLUM))
    folds = [_boundary(smooth(sides, "labels.fold_reach")) for sides in (left - right, left + right - below)]
    changes["dura"] = fluid & ~cistern & (folds[0] | folds[1])
    tissue[fluid & ~cistern] = narrowed
    for name, where in changes.items():
        tissue[where] = NUMBER[name]
    return tissue


def _boundary(sides: np.ndarray) -> np.ndarray:
    """The sheet, one voxel thick, where positive meets negative: the falx, or the tentorium."""
    return (sides > 0) & ndimage.binary_dilation(sides < 0)
