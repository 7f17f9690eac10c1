"""Which device computes, and in what precision. torch is imported only where a GPU or training needs it."""

import ctypes
import logging
import os
import runpy
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from mrsynth.core.errors import MRSynthError

if TYPE_CHECKING:
    import torch

DEVICES = ("auto", "cpu", "cuda", "mps")
PRECISION = "MRSYNTH_PRECISION"  # an environment variable, so that child processes follow it
MOST_THREADS = 16  # each holds a slice's activations

log = logging.getLogger(__name__)


def cpu_threads() -> int:
    """How many threads should compute: OMP_NUM_THREADS if it is set, or else the cores that this process may use."""
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min((int(wanted) if wanted.isdecimal() else 0) or cores, MOST_THREADS)


def has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def expected_gpu(wanted: str = "auto") -> str | None:
    """The kind of GPU to try, or None for the CPU."""
    if wanted not in DEVICES:
        raise MRSynthError(f"There is no device '{wanted}'. Choose one of: {', '.join(DEVICES)}.")
    if wanted == "auto":
        return "cuda" if _torch_finds_gpu() else None
    return None if wanted == "cpu" else wanted


@cache
def _torch_finds_gpu() -> bool:
    """Importing torch takes longer than a small synthesis, so its build and the driver are looked at first."""
    spec, has_driver = find_spec("torch"), has_nvidia_driver()
    build = runpy.run_path(str(Path(spec.origin).with_name("version.py"))) if spec and spec.origin else {}
    if build.get("hip") or (build.get("cuda") and has_driver):
        try:
            import torch
        except (ImportError, OSError) as error:
            report_fallback("cuda", f"torch cannot be loaded: {error}")
            return False
        if torch.cuda.is_available():
            return True
    if has_driver and not build.get("cuda"):
        log.info("The NVIDIA GPU needs a CUDA build of PyTorch (see pytorch.org), so the CPU is used.")
    else:
        log.info("No CUDA GPU was found, so the CPU is used.")
    return False


def choose_device(wanted: str = "auto") -> "torch.device":
    """The wanted device if it works; otherwise the CPU, with a notice."""
    import torch

    if gpu := expected_gpu(wanted):
        try:
            # A GPU that is too old or too new for this build of torch is listed, but fails at its first kernel.
            torch.ones(1, device=gpu).add(1).item()
            return torch.device(gpu)
        except (RuntimeError, AssertionError) as error:
            report_fallback(gpu, error)
    return torch.device("cpu")


def report_fallback(gpu: str, cause: object) -> None:
    log.warning("The %s device does not work (%s), so the CPU is used.", gpu, str(cause).partition("\n")[0])


def has_fast_bfloat16(device: "torch.device") -> bool:
    """Whether the device has instructions for bfloat16. Emulating it is slower than float32.

    The environment can overrule this, to get the same numbers on every processor or to test either way.
    """
    import torch

    if wanted := os.environ.get(PRECISION):
        if wanted not in ("float32", "bfloat16"):
            raise MRSynthError(f"{PRECISION} must be float32 or bfloat16, not '{wanted}'.")
        return wanted == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
