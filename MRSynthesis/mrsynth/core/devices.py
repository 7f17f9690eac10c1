"""Which device computes, and in what precision."""

import logging
import os
from functools import cache

import torch

from mrsynth.core.errors import MRSynthError

DEVICES = ("auto", "cpu", "cuda", "mps")
PRECISION = "MRSYNTH_PRECISION"  # an environment variable, so that child processes follow it
CPU = torch.device("cpu")

log = logging.getLogger(__name__)


def choose_device(wanted: str = "auto") -> torch.device:
    """The wanted device if it works; otherwise the CPU, with a notice."""
    if wanted not in DEVICES:
        raise MRSynthError(f"There is no device '{wanted}'. Choose one of: {', '.join(DEVICES)}.")
    if wanted == "cpu":
        return CPU
    if wanted == "auto" and not torch.cuda.is_available():
        _report_no_gpu()
        return CPU
    device = torch.device("cuda" if wanted == "auto" else wanted)
    try:
        # A GPU that is too old or too new for this build of torch is listed, but fails at its first kernel.
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError) as error:
        report_fallback(device, error)
        return CPU
    return device


@cache
def _report_no_gpu() -> None:
    """Once, however many models are loaded."""
    log.info("No CUDA GPU was found, so the CPU is used.")


def report_fallback(device: torch.device, error: Exception) -> None:
    log.warning("The %s device does not work (%s), so the CPU is used.", device.type, str(error).partition("\n")[0])


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for bfloat16. Emulating it is slower than float32.

    The environment can overrule this, to get the same numbers on every processor or to test either way.
    """
    if wanted := os.environ.get(PRECISION):
        if wanted not in ("float32", "bfloat16"):
            raise MRSynthError(f"{PRECISION} must be float32 or bfloat16, not '{wanted}'.")
        return wanted == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
