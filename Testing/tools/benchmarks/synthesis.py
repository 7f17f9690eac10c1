"""Synthesis through the command line and the API, against MR-GAN's generator in plain PyTorch."""

from functools import partial
from math import inf, prod
from unittest.mock import patch

import numpy as np
import torch

from mrsynth.core.devices import choose_device, has_fast_bfloat16
from mrsynth.models.catalogue import find_model
from mrsynth.models.storage import build_generator, load_generator, save_model
from mrsynth.networks import folding
from mrsynth.synthesis.inference import SliceRunner
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.training.recipe import load_recipe
from mrsynth.volumes.files import read_volume
from Testing.tools.benchmarks.harness import SIZES, Bench
from Testing.tools.benchmarks.peer import SynthSRShape


def run(bench: Bench) -> None:
    device = choose_device()
    bench.report("Device", f"{device.type}, {'with' if has_fast_bfloat16(device) else 'without'} bfloat16")
    for arguments in ("--help", "models"):
        bench.report(f"`mrsynth {arguments}`", f"{min(bench.command(arguments)[0] for _ in range(3)):.2f} s")
    command_seconds = {size: _command(bench, size, "ct-t2") for size in bench.sizes}
    size = bench.sizes[:2][-1]
    _command(bench, size, "ct-t2", ".nii.gz")
    _command(bench, size, "t1-t2")
    synthesizer = Synthesizer()
    for size in bench.sizes[:2]:
        image = read_volume(bench.volume(size))
        plain, both = (bench.seconds(partial(synthesizer, image, uncertainty=flag)) for flag in (False, True))
        bench.report(
            f"Loaded `Synthesizer`, {size}", f"{_against(bench, size, plain)}; {both:.2f} s with the error map"
        )
        three = bench.seconds(partial(synthesizer.all_targets, image))
        bench.report(f"All three contrasts, {size}", f"{three:.2f} s, {three / plain:.2f} times as long as one")
    for recipe in ("mrgan", "pix2pix-256"):
        _published(bench, recipe)
    if not bench.quick:
        _peer(bench, command_seconds[bench.sizes[1]])


def _peer(bench: Bench, ours: float) -> None:
    """Only the network, on a 1 mm head, and twice since SynthSR averages with the mirror image."""
    network, head = SynthSRShape().eval(), torch.rand(1, 1, 160, 224, 192)
    with torch.no_grad():
        seconds = 2 * bench.seconds(partial(network, head), repeats=1)
    bench.report("A network of SynthSR's shape", f"{seconds:.1f} s, {seconds / ours:.1f} times our whole command")


def _command(bench: Bench, size: str, model: str, suffix: str = ".nrrd") -> float:
    source, output = bench.volume(size, model.split("-")[0], suffix), bench.folder / f"synthetic{suffix}"
    words = ("synthesize", source, "-o", output, "--model", model, "--overwrite")  # or the repeat would be skipped
    seconds, peak = min(bench.command(*words) for _ in range(2))
    output.unlink()
    memory = f"{peak:.2f} GB (the volume is {4 * prod(SIZES[size][0]) / 1e9:.2f} GB as float32)"
    bench.report(f"`synthesize`, {model}, {size}, {suffix}", f"{_against(bench, size, seconds)}; {memory}")
    return seconds


def _against(bench: Bench, size: str, seconds: float) -> str:
    return f"{seconds:.2f} s, {bench.baseline_per_slice * SIZES[size][0][0] / seconds:.1f} times the baseline's speed"


def _published(bench: Bench, name: str) -> None:
    """Untrained weights take as long as trained ones."""
    recipe = load_recipe(name)
    description = recipe.describe("ct", "t2")
    path = save_model(bench.folder / f"{name}.safetensors", description, build_generator(description).state_dict()).path
    runner = SliceRunner(load_generator(find_model(path)), description.preprocessing, choose_device())
    slices = np.random.default_rng(0).uniform(-1, 1, (2 if bench.quick else 16, 256, 256)).astype(np.float32)
    each = bench.seconds(partial(runner, slices), repeats=2) / len(slices)
    ratio = bench.baseline_per_slice / each
    bench.report(f"The {name} generator alone", f"{each * 1000:.0f} ms a slice, {ratio:.1f} times the baseline's speed")
    if name == "mrgan":
        with patch.object(folding, "WINOGRAD_LEAST_WIDTH", inf):
            direct = SliceRunner(load_generator(find_model(path)), description.preprocessing, choose_device())
        gain = bench.seconds(partial(direct, slices), repeats=2) / len(slices) / each
        bench.report("The same without Winograd's convolution", f"{gain:.2f} times as long")
    if not bench.quick:
        size = bench.sizes[0]
        seconds, peak = bench.command(
            "synthesize", bench.volume(size), "-o", path.with_suffix(".nrrd"), "--model", path
        )
        bench.report(f"`synthesize`, a {name} model, {size}", f"{_against(bench, size, seconds)}; {peak:.2f} GB")
