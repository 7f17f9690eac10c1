"""Scoring one case, a cohort, and their reports."""

import SimpleITK as sitk

from mrsynth import evaluate
from mrsynth.evaluation.blinding import StudyCase, prepare_study
from mrsynth.volumes.files import read_volume, write_volume
from Testing.support.models import phantom_image
from Testing.support.motion import moved, random_start
from Testing.tools.benchmarks.harness import SIZES, Bench


def run(bench: Bench) -> None:
    acquired = bench.folder / "acquired.nii.gz"
    write_volume(moved(phantom_image("t2", (28, 320, 320), (5.0, 0.72, 0.72)), random_start(0)), acquired)
    page = bench.folder / "report.html"
    for size in bench.sizes:
        synthetic = bench.folder / "synthetic.nrrd"
        write_volume(sitk.Cast(read_volume(bench.volume(size, "t2")), sitk.sitkFloat32), synthetic)
        for name, options in (("`evaluate`", []), ("`evaluate --report`", ["--report", page, "--overwrite"])):
            seconds, peak = bench.command("evaluate", synthetic, acquired, *options)
            bench.report(f"{name}, {size}, with registration", f"{seconds:.1f} s, {peak:.2f} GB")

    ct, made, real = map(read_volume, (bench.volume("30 slices"), bench.volume("30 slices", "t2"), acquired))
    bench.report(
        "Compare in a warm worker, 30 slices", f"{bench.seconds(lambda: evaluate(made, real, source=ct)):.1f} s"
    )
    case = StudyCase(ct, real, {"phantom": made})
    seconds = bench.seconds(lambda: prepare_study([case], bench.folder / "study"), repeats=1)
    bench.report("Preparing a reader study, one case of 30 slices", f"{seconds:.1f} s")
    cohort(bench)


def cohort(bench: Bench) -> None:
    patients, page = 2 if bench.quick else 5, bench.folder / "cohort.html"
    for seed in range(patients):
        for contrast in ("ct", "t2"):
            image = phantom_image(contrast, *SIZES["30 slices"], seed)
            write_volume(image, bench.folder / "cohort" / str(seed) / f"{contrast}.nii.gz")
    seconds, peak = bench.command("compare", bench.folder / "cohort", "--report", page, "--overwrite")
    slices = f"as long as {seconds / bench.baseline_per_slice:.0f} slices of the baseline"
    work = f"`compare --report`, one model, {patients} patients of 30 slices"
    bench.report(work, f"{seconds:.1f} s, {slices}; {peak:.2f} GB")
