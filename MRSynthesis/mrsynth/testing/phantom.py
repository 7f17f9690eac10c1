"""A drawn head, for self-tests and benchmarks that must work without any scan. Needs only numpy."""

import numpy as np

# Per tissue: CT in HU, T1, T2 and FLAIR in arbitrary units.
TISSUES = {
    "air": {"ct": -1000, "t1": 0, "t2": 0, "flair": 0},
    "scalp": {"ct": 40, "t1": 900, "t2": 380, "flair": 520},
    "bone": {"ct": 1100, "t1": 90, "t2": 40, "flair": 50},
    "fluid": {"ct": 7, "t1": 170, "t2": 1150, "flair": 70},
    "grey": {"ct": 38, "t1": 440, "t2": 500, "flair": 520},
    "white": {"ct": 29, "t1": 580, "t2": 370, "flair": 420},
}
NOISE = {"ct": 2.5, "t1": 10, "t2": 10, "flair": 10}


def head_phantom(
    contrast: str = "ct",
    shape: tuple[int, int, int] = (24, 128, 112),
    spacing: tuple[float, float, float] = (6.0, 1.8, 1.8),
    seed: int = 0,
) -> np.ndarray:
    """Draw a head, centred, as int16. `shape` and `spacing` (mm) run superior, posterior, left: an axial LPS volume.

    One seed gives one anatomy in every contrast. The head is not symmetric, so a flip shows.
    """
    random = np.random.default_rng(seed)
    size, phase = random.uniform(0.93, 1.05), random.uniform(0, 6)
    z, y, x = ((np.arange(n, dtype=np.float32) - (n - 1) / 2) * mm / size for n, mm in zip(shape, spacing, strict=True))
    values = np.array([tissue[contrast] for tissue in TISSUES.values()], np.float32)
    volume = np.empty(shape, np.int16)
    for index, height in enumerate(z):
        plane = values[_tissue_plane(x[None, :], y[:, None], height, phase)]
        plane += NOISE[contrast] * random.standard_normal(plane.shape, np.float32)
        volume[index] = np.rint(plane if contrast == "ct" else np.abs(plane))
    return volume


def _tissue_plane(x: np.ndarray, y: np.ndarray, z: float, phase: float) -> np.ndarray:
    """Index into TISSUES at each point; coordinates are LPS mm from the head's centre."""

    def radius(centre: tuple[float, float, float], axes: tuple[float, float, float]) -> np.ndarray:
        return np.hypot(np.hypot((x - centre[0]) / axes[0], (y - centre[1]) / axes[1]), (z - centre[2]) / axes[2])

    head = radius((0, 0, 0), (76, 96, 82))
    folds = np.sin(x / 5 + phase) * np.sin(y / 6 - phase) * np.cos(z / 9)
    ventricles = (radius((-11, -4, 6), (6, 30, 13)) < 1) | (radius((12, 2, 6), (8, 26, 15)) < 1)
    layers = [
        ("scalp", (head < 1) | (radius((0, -92, -30), (11, 16, 20)) < 1)),
        ("bone", head < 0.93),
        ("fluid", head < 0.85),
        ("grey", head < 0.83 - 0.1 * np.clip(folds - 0.6, 0, 1) / 0.4),
        ("white", head < 0.69 - 0.1 * folds),
        ("grey", radius((-27, -12, -6), (9, 15, 12)) < 1),
        ("fluid", ventricles),
    ]
    labels = np.zeros(head.shape, np.uint8)
    for tissue, region in layers:
        labels[region] = list(TISSUES).index(tissue)
    return labels
