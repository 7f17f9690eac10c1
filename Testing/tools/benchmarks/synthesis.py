"""Synthesis through the command line and the API, against MR-GAN's generator in plain PyTorch."""

from functools import partial
from math import prod

import numpy as np

import mrsynth
from mrsynth.core.devices import expected_gpu
from mrsynth.models.storage import build_generator, save_model
from mrsynth.synthesis.inference import SliceRunner
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.training.recipe import load_recipe
from mrsynth.volumes.files import read_volume
from Testing.tools.benchmarks.harness import SIZES, Bench


def run(bench: Bench) -> None:
    bench.report("Device", expected_gpu() or "cpu")
    for arguments in ("--help", "models"):
        bench.report(f"`mrsynth {arguments}`", f"{bench.command(arguments, repeats=3)[0]:.2f} s")
    for size in bench.sizes:
        _command(bench, size, "ct-t2")
    size = bench.sizes[:2][-1]
    _command(bench, size, "ct-t2", ".nii.gz")
    _command(bench, size, "t1-t2")
    synthesizer = Synthesizer()
    for size in bench.sizes[:2]:
        _loaded(bench, size, synthesizer)
        for verb, *options in (("synthesize", "--spacing=1"), ("segment",), ("segment", "--spacing=1")):
            words = (verb, bench.volume(size), "-o", bench.folder / "made.nrrd", "--overwrite", *options)
            seconds, peak = bench.command(*words, repeats=2)
            bench.report(f"`{' '.join([verb, *options])}`, {size}", f"{seconds:.2f} s, {peak:.2f} GB")
    for recipe in ("mrgan", "pix2pix-256"):
        _published(bench, recipe)


def _loaded(bench: Bench, size: str, synthesizer: Synthesizer) -> None:
    image = read_volume(bench.volume(size))
    plain = bench.seconds(partial(synthesizer, image))
    bench.report(f"Loaded `Synthesizer`, {size}", _against(bench, size, plain))
    for work, call in (
        ("with the expected error", partial(synthesizer, uncertainty=True)),
        ("for all three contrasts", synthesizer.all_targets),
        ("at 1 mm", partial(synthesizer, spacing=1)),
        ("in `mrsynth.segment`", partial(mrsynth.segment, model=synthesizer)),
    ):
        seconds = bench.seconds(partial(call, image))
        bench.report(f"The same {work}", f"{seconds:.2f} s, {seconds / plain:.2f} times as long")


def _command(bench: Bench, size: str, model: str, suffix: str = ".nrrd") -> None:
    source, output = bench.volume(size, model.split("-")[0], suffix), bench.folder / f"synthetic{suffix}"
    words = ("synthesize", source, "-o", output, "--model", model, "--overwrite")  # or the repeat would be skipped
    seconds, peak = bench.command(*words, repeats=2)
    output.unlink()
    memory = f"{peak:.2f} GB (the volume is {4 * prod(SIZES[size][0]) / 1e9:.2f} GB as float32)"
    bench.report(f"`synthesize`, {model}, {size}, {suffix}", f"{_against(bench, size, seconds)}; {memory}")


def _against(bench: Bench, size: str, seconds: float) -> str:
    return f"{seconds:.2f} s, {bench.baseline_per_slice * SIZES[size][0][0] / seconds:.1f} times the baseline's speed"


def _published(bench: Bench, name: str) -> None:
    """Untrained weights take as long as trained ones."""
    recipe = load_recipe(name)
    description = recipe.describe("ct", "t2")
    model = save_model(bench.folder / f"{name}.safetensors", description, build_generator(description).state_dict())
    path, runner = model.path, SliceRunner(model, "auto")
    slices = np.random.default_rng(0).uniform(-1, 1, (2 if bench.quick else 16, 256, 256)).astype(np.float32)
    each = bench.seconds(partial(runner, slices), repeats=2) / len(slices)
    ratio = bench.baseline_per_slice / each
    bench.report(f"The {name} generator alone", f"{each * 1000:.0f} ms a slice, {ratio:.1f} times the baseline's speed")
    if not bench.quick:
        size = bench.sizes[0]
        seconds, peak = bench.command(
            "synthesize", bench.volume(size), "-o", path.with_suffix(".nrrd"), "--model", path
        )
        bench.report(f"`synthesize`, a {name} model, {size}", f"{_against(bench, size, seconds)}; {peak:.2f} GB")
