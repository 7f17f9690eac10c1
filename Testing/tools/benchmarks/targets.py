"""The speeds that the project aims at, in a few minutes: the first table of docs/performance.md."""

import os
from functools import partial
from unittest.mock import patch

import torch

import mrsynth
from mrsynth.core.devices import PRECISION, cpu_threads, has_fast_bfloat16
from mrsynth.synthesis.inference import SliceRunner
from Testing.tools.benchmarks import panel, review
from Testing.tools.benchmarks.harness import SIZES, Bench
from Testing.tools.benchmarks.peer import peer_seconds

# Times the baseline's speed. The second is for processors without bfloat16, on which the baseline is slower too.
AIMS = {"30 slices": (12, 16), "160 slices": (30, 36)}
IMPORTS = "import os, mrsynth.cli.synthesize, mrsynth.synthesis.synthesizer, tqdm; os._exit(0)"


def run(bench: Bench) -> None:
    has = "with" if has_fast_bfloat16(torch.device("cpu")) else "without"
    bench.report("Processor", f"{cpu_threads()} threads, {has} bfloat16")
    per_slice, output = bench.baseline_per_slice, ("-o", bench.folder / "made.nrrd", "--overwrite", "--device", "cpu")
    for size in bench.sizes[:2]:
        for precision, aim in zip(("bfloat16", "float32"), AIMS[size], strict=True):
            with patch.dict(os.environ, {PRECISION: precision}):
                seconds, peak = bench.command("synthesize", bench.volume(size), *output, repeats=5)
            ratio = f"{per_slice * SIZES[size][0][0] / seconds:.1f} times the baseline's speed (aim: {aim})"
            bench.report(f"Whole command, {size}, {PRECISION}={precision}", f"{seconds:.2f} s, {ratio}; {peak:.2f} GB")
        bench.report("Of that, the network", f"{_network_seconds(bench, size):.2f} s")
    bench.report("Of either, Python and its imports", f"{min(bench.python('-c', IMPORTS)[0] for _ in range(5)):.2f} s")

    ours = bench.command("synthesize", bench.volume("30 slices"), *output, "--model=ct-t1", "--spacing=1", repeats=3)[0]
    peer = peer_seconds(bench)
    work = "A network of SynthSR's shape, against our whole command for T1 at 1 mm from 30 slices"
    bench.report(work, f"{peer:.1f} s against {ours:.2f} s, {peer / ours:.1f} times (aim: 15)")
    review.cohort(bench)
    panel.three_contrasts(bench, bench.sizes[:2][-1])


def _network_seconds(bench: Bench, size: str) -> float:
    with patch.object(SliceRunner, "__call__", autospec=True, side_effect=SliceRunner.__call__) as call:
        mrsynth.synthesize(bench.volume(size), device="cpu")
    return bench.seconds(partial(SliceRunner.__call__, *call.call_args.args))
