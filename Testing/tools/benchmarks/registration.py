"""Registration's error and time beside itk-elastix's default rigid recipe, its spread, and whom it refuses.

Needs --data, and the `benchmark` extra for the elastix rows. Errors are mean distances over the head, in mm.
"""

import time
from importlib.util import find_spec
from itertools import combinations, product

import numpy as np
import SimpleITK as sitk

from mrsynth.calibration import calibrate
from mrsynth.registration.align import RegistrationFailed, find_registration
from mrsynth.registration.resampling import resample
from mrsynth.volumes.files import read_volume
from Testing.support.motion import distance_mm, matrix_of, mirrored, moved, random_start
from Testing.tools.benchmarks.harness import Bench

STARTS = 20


def run(bench: Bench) -> None:
    for size in bench.sizes:
        ct, t2 = bench.volume(size), bench.volume("30 slices", "t2")
        seconds, peak = bench.command("register", ct, t2, "-o", bench.folder / "moved.tfm", "--overwrite")
        bench.report(f"`register`, {size} and a 30-slice MR", f"{seconds:.2f} s, {peak:.2f} GB")
    if bench.data is None:
        return
    starts = [random_start(seed) for seed in range(2 if bench.quick else STARTS)]
    subjects = sorted(bench.data.glob("t1-t2/*/m*"))
    exact_truth(bench, subjects[:1] if bench.quick else subjects, starts)
    for folder in sorted(bench.data.glob("*/test/*"))[: 1 if bench.quick else None]:
        real_pair(bench, folder, starts)
    for cohort, contrast in (("t1-t2/*", "t1"), ("ct-mr/test", "ct")):
        anatomy(bench, cohort, contrast)


def anatomy(bench, cohort, contrast):
    """Each subject's scan against every subject's T2, and against the mirror image of their own."""
    folders = sorted(bench.data.glob(f"{cohort}/*"))[: 2 if bench.quick else None]
    scans, t2s = ([read_volume(folder / f"{name}.nii.gz") for folder in folders] for name in (contrast, "t2"))
    pairs = {"true pairs": [], "strangers": [], "mirror images": list(zip(scans, map(mirrored, t2s), strict=True))}
    for one, other in product(range(len(folders)), repeat=2):
        pairs["true pairs" if one == other else "strangers"].append((scans[one], t2s[other]))
    counts = [f"{sum(is_refused(*pair) for pair in some)} of {len(some)} {kind}" for kind, some in pairs.items()]
    bench.report(f"Refused in {cohort}", ", ".join(counts))


def is_refused(fixed, moving):
    try:
        return bool(find_registration(fixed, moving).notices)
    except RegistrationFailed:
        return True


def exact_truth(bench, subjects, starts):
    """Each start once, the subjects taking turns."""
    pairs = [simulated_pair(folder) for folder in subjects]
    methods = {"MRSynthesis": lambda fixed, moving: matrix_of(find_registration(fixed, moving).transform)}
    if find_spec("itk"):
        methods["itk-elastix"] = elastix
    for name, method in methods.items():
        method(*pairs[0])  # loads its libraries
        errors, times = [], []
        for number, start in enumerate(starts):
            ct, t2 = pairs[number % len(pairs)]
            moving, began = moved(t2, start), time.perf_counter()
            found = method(ct, moving)
            times.append(time.perf_counter() - began)
            errors.append(distance_mm(found, start, ct))
        bench.report(
            f"Simulated CT to real T2, {len(starts)} starts, {name}",
            f"median {np.median(errors):.2f} mm, worst {max(errors):.2f} mm, {np.median(times):.2f} s",
        )


def real_pair(bench, folder, starts):
    fixed, moving = (read_volume(path) for path in sorted(folder.glob("??.nii.gz")))
    ends = [
        np.linalg.inv(start) @ matrix_of(find_registration(fixed, moved(moving, start)).transform) for start in starts
    ]
    spread = max(distance_mm(first, second, fixed) for first, second in combinations(ends, 2))
    away = max(distance_mm(end, np.eye(4), fixed) for end in ends)
    bench.report(
        f"Real pair {folder.name}, {len(starts)} starts", f"{spread:.2f} mm apart, {away:.1f} mm from published"
    )


def simulated_pair(folder):
    """A CT drawn from a subject's T1 and T2, in a head holder, and the untouched T2. The truth is the identity.

    The CT gets slices of its own, thinner and tilted, so that no method gains from a shared grid.
    """
    import torch

    from mrsynth.training.simulation import heads, scanner
    from mrsynth.training.simulation.anatomy import tissue_maps
    from mrsynth.training.simulation.levels import Draws
    from mrsynth.volumes.axial import AxialView

    t1, t2 = (read_volume(folder / f"{contrast}.nii.gz") for contrast in ("t1", "t2"))
    views = {"t1": AxialView.of(resample(t1, t2, find_registration(t2, t1).transform)), "t2": AxialView.of(t2)}
    spacing, inside = views["t2"].spacing, calibrate(t2).head.fine_mask(views["t2"].voxels.shape)
    maps = {name: view.voxels / np.median(view.voxels[inside]) for name, view in views.items()}
    maps |= tissue_maps(maps, inside, spacing)
    torch.manual_seed(0)
    tensors = {name: torch.tensor(values, dtype=torch.float32)[:, None] for name, values in maps.items()}
    # Each slice is drawn alone: mixing in its neighbours would move the CT off the truth.
    shapes, mr = heads.from_mr(tensors, (), spacing[1])
    draws = Draws(shapes["inside"], spacing[1])
    ct = scanner.add_scanner_artefacts(scanner.ideal_ct(heads.healthy_heads(shapes, mr, draws), draws), draws)
    hu = np.where(inside, ct[:, 0].numpy(), -1000)
    rows, columns = (np.indices(hu.shape[1:]).T - np.divide(hu.shape[1:], 2)).T * spacing[1]
    hu[(np.abs(np.hypot(rows, 1.15 * columns) - 108) < 1.5) & (rows > 0) & ~inside] = 300
    return _resliced(views["t2"].restore(hu)), t2


def _resliced(ct):
    spacing, tilt = np.array([0.5, 0.5, 4.0]), sitk.VersorTransform((1, 0, 0), np.radians(8))
    extent = np.multiply(ct.GetSize(), ct.GetSpacing()) - (0, 0, 35)  # stays within the slices that there are
    size = (extent / spacing).astype(int)
    axes = np.reshape(tilt.GetMatrix(), (3, 3)) @ np.reshape(ct.GetDirection(), (3, 3))
    centre = ct.TransformContinuousIndexToPhysicalPoint(((np.array(ct.GetSize()) - 1) / 2).tolist())
    origin = centre - axes @ ((size - 1) / 2 * spacing)
    geometry = origin.tolist(), spacing.tolist(), axes.ravel().tolist()
    return sitk.Resample(ct, size.tolist(), sitk.Transform(), sitk.sitkLinear, *geometry, -1000)


def elastix(fixed, moving):
    """The default rigid parameter map, started from the volumes' centres, with no result image."""
    import itk

    def converted(image):
        copy = itk.image_from_array(sitk.GetArrayViewFromImage(image).astype(np.float32))
        copy.SetOrigin(image.GetOrigin())
        copy.SetSpacing(image.GetSpacing())
        copy.SetDirection(np.reshape(image.GetDirection(), (3, 3)))
        return copy

    recipe = itk.ParameterObject.New()
    recipe.AddParameterMap(recipe.GetDefaultParameterMap("rigid"))
    recipe.SetParameter("AutomaticTransformInitialization", "true")
    recipe.SetParameter("WriteResultImage", "false")
    _, result = itk.elastix_registration_method(converted(fixed), converted(moving), parameter_object=recipe)
    found = result.GetParameterMap(0)
    transform = sitk.Euler3DTransform([float(value) for value in found["CenterOfRotationPoint"]])
    transform.SetParameters([float(value) for value in found["TransformParameters"]])
    return matrix_of(transform)
