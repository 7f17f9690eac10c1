"""DICOM import and export, compressed files, and batches."""

import shutil
from functools import partial

import numpy as np
import SimpleITK as sitk

from mrsynth.testing.phantom import head_phantom
from mrsynth.volumes.dicom.export import write_dicom
from mrsynth.volumes.files import read_volume, write_volume
from mrsynth.volumes.provenance import Provenance, mark_synthetic
from Testing.support.dicom_series import write_series
from Testing.support.models import phantom_image
from Testing.tools.benchmarks.harness import SIZES, Bench


def run(bench: Bench) -> None:
    for size in bench.sizes:
        _import_and_export(bench, size)
    _compressed(bench, bench.sizes[:2][-1])
    _batch(bench)


def _import_and_export(bench: Bench, size: str) -> None:
    shape, (step, *spacing) = SIZES[size]
    values, folder = head_phantom("ct", *SIZES[size]), bench.folder / "dicom"
    levels = np.arange(shape[0])
    uneven = (levels + np.maximum(levels - shape[0] // 2, 0) / 2) * step  # half as wide again in the upper half
    for name, table, tilt in (("tilted and uneven", uneven, 20), ("regular", levels * step, 0)):
        files = write_series(folder / "ct", values, table, tilt, spacing)
        seconds, memory = bench.command("convert", folder / "ct", "-o", folder / "ct.nrrd", "--overwrite")
        bench.report(f"`convert`, {name} DICOM, {size}", f"{seconds:.1f} s, {memory:.2f} GB")
    seconds, memory = bench.command("synthesize", folder / "ct", "-o", folder / "mr", "--dicom")
    bench.report(f"`synthesize --dicom` from DICOM, {size}", f"{seconds:.1f} s, {memory:.2f} GB")
    image = read_volume(folder / "mr")
    seconds = bench.seconds(partial(write_dicom, image, folder / "mr", files, overwrite=True), repeats=1)
    bench.report(f"DICOM export alone, {size}", f"{seconds:.2f} s")
    shutil.rmtree(folder)


def _compressed(bench: Bench, size: str) -> None:
    source, output = bench.volume(size, suffix=".nii.gz"), bench.folder / "t2.nii.gz"
    image = sitk.Cast(phantom_image("t2", *SIZES[size]), sitk.sitkFloat32) * 1.01  # uses all of a float's digits
    mark_synthetic(image, Provenance("benchmark", "", "t2"))
    for work, ours, plain in (
        ("Read", partial(read_volume, source), partial(sitk.ReadImage, source)),
        ("Write", partial(write_volume, image, output), partial(sitk.WriteImage, image, output)),
    ):
        times = f"{bench.seconds(ours):.2f} s (SimpleITK alone: {bench.seconds(plain, repeats=1):.2f} s)"
        bench.report(f"{work} .nii.gz, {size}", times)


def _batch(bench: Bench) -> None:
    count = 2 if bench.quick else 10
    sources = [bench.folder / f"case-{seed}.nii.gz" for seed in range(count)]
    for seed, source in enumerate(sources):
        write_volume(phantom_image("ct", *SIZES["30 slices"], seed), source)
    alone, _ = bench.command("synthesize", sources[0], "-o", bench.folder / "alone.nii.gz")
    seconds, memory = bench.command("synthesize", *sources, "-o", bench.folder / "batch")
    again, _ = bench.command("synthesize", *sources, "-o", bench.folder / "batch")
    bench.report(
        f"Batch of {count} .nii.gz files, 30 slices each",
        f"{seconds:.1f} s, {memory:.2f} GB ({alone:.1f} s for one alone; {again:.1f} s to skip all)",
    )
