"""What every benchmark shares: timing, peak memory, the baseline, and a table of results."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import SimpleITK as sitk

from Testing.support.models import phantom_image

# (slice, row, column) and mm: a clinical CT, a thin-slice one, and ten times that.
SIZES = {
    "30 slices": ((30, 512, 512), (5.0, 0.45, 0.45)),
    "160 slices": ((160, 512, 512), (1.0, 0.45, 0.45)),
    "1600 slices": ((1600, 512, 512), (0.1, 0.45, 0.45)),
}
# A child's peak memory starts from its parent's, so a small go-between starts the command and reports on it.
MEASURE = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(json.dumps([time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6]))
"""


@dataclass
class Bench:
    folder: Path  # scratch space, removed afterwards
    data: Path | None = None  # public scans, for the benchmarks that can use them
    quick: bool = False  # smallest inputs and one repeat: checks the benchmark, measures nothing
    rows: list[tuple[str, str]] = field(default_factory=list)

    @property
    def sizes(self) -> list[str]:
        return list(SIZES)[:1] if self.quick else list(SIZES)

    def report(self, work: str, result: str) -> None:
        self.rows.append((work, result))
        print(f"| {work} | {result} |", flush=True)

    def seconds(self, work: Callable[[], object], repeats: int = 3) -> float:
        """The best wall time of a call in this process."""
        times = []
        for _ in range(1 if self.quick else repeats):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        return min(times)

    def command(self, *arguments: object, repeats: int = 1) -> tuple[float, float]:
        """The best wall seconds of a whole `mrsynth` command, and its peak GB, on Linux."""
        return min(self.python("-m", "mrsynth", *arguments) for _ in range(1 if self.quick else repeats))

    def python(self, *arguments: object) -> tuple[float, float]:
        command = [sys.executable, "-c", MEASURE, sys.executable, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return tuple(json.loads(done.stdout))

    def volume(self, size: str, contrast: str = "ct", suffix: str = ".nrrd") -> Path:
        """A phantom of one of SIZES, as a file."""
        path = self.folder / f"{contrast}-{size.split()[0]}{suffix}"
        if not path.exists():
            sitk.WriteImage(phantom_image(contrast, *SIZES[size]), path)
        return path

    @cached_property
    def baseline_per_slice(self) -> float:
        """Seconds for one 256 x 256 slice through MR-GAN's generator in plain PyTorch: float32, eager, batch 1."""
        import torch

        from mrsynth.networks.resnet import ResnetGenerator

        generator, slices = ResnetGenerator(1, 1).eval(), torch.rand(1 if self.quick else 10, 1, 1, 256, 256)
        with torch.no_grad():
            generator(slices[0])
            total = self.seconds(lambda: [generator(one) for one in slices])
        self.report("Baseline: MR-GAN's generator in plain PyTorch", f"{1000 * total / len(slices):.0f} ms a slice")
        return total / len(slices)
