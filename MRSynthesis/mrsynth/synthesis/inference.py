"""Run a generator over a stack of slices, in batches. Imports only torch and numpy."""

import numpy as np
import torch
from torch import Tensor, nn

from mrsynth.devices import CPU, has_fast_bfloat16, report_fallback
from mrsynth.errors import MRSynthError
from mrsynth.models.description import Preprocessing
from mrsynth.networks.folding import fold_for_inference
from mrsynth.progress import Progress, silent

BATCH_PIXELS = {"cpu": 2**17, "cuda": 2**21, "mps": 2**19}  # on the CPU, small batches stay in the cache
MAX_PRECISION_LOSS = 0.005  # mean change, as a share of the image's range


class SliceRunner:
    """Keeps a generator ready on a device."""

    def __init__(self, generator: nn.Module, settings: Preprocessing, device: torch.device) -> None:
        self.generator = fold_for_inference(generator)
        self.settings = settings
        self.device = device

    def __call__(self, slices: np.ndarray, neighbour_step: int = 1, progress: Progress = silent) -> np.ndarray:
        """From (slice, row, column) to (output, slice, row, column), both float32 in -1 to 1."""
        offsets = neighbour_step * torch.arange(-self.settings.neighbours, self.settings.neighbours + 1)
        stacks = (torch.arange(len(slices))[:, None] + offsets).clamp(0, len(slices) - 1)
        batch = max(1, BATCH_PIXELS[self.device.type] // slices[0].size)
        while True:
            try:
                return self._run(torch.from_numpy(slices), stacks, batch, progress)
            except RuntimeError as error:
                if isinstance(error, torch.OutOfMemoryError) and batch > 1:
                    batch //= 2
                elif self.device != CPU:
                    report_fallback(self.device, error)
                    self.device, batch = CPU, 1
                else:
                    raise

    def _run(self, slices: Tensor, stacks: Tensor, batch: int, progress: Progress) -> np.ndarray:
        # A copy of the weights goes to the device for each volume, so an idle or failed GPU holds nothing.
        weights = {name: tensor.to(self.device) for name, tensor in self.generator.state_dict().items()}
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, deterministic=True):
            reduced = self._gains_from_bfloat16(weights, slices[stacks[len(stacks) // 2]][None])
            results = []
            for start in range(0, len(stacks), batch):
                progress(start / len(stacks), "Synthesizing")
                inputs = slices[stacks[start : start + batch]]
                outputs = self._forward(weights, inputs, reduced)
                if self.settings.mirror:
                    outputs = (outputs + self._forward(weights, inputs.flip(-1), reduced).flip(-1)) / 2
                results.append(outputs.cpu().numpy().swapaxes(0, 1))
        result = np.concatenate(results, axis=1)
        if not np.isfinite(result).all():
            raise MRSynthError("The model gave values that are not numbers. Its weights are unusable: train it again.")
        return result

    def _forward(self, weights: dict[str, Tensor], inputs: Tensor, reduced: bool) -> Tensor:
        inputs = inputs.to(self.device, memory_format=torch.channels_last)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=reduced):
            return torch.func.functional_call(self.generator, weights, inputs).float()

    def _gains_from_bfloat16(self, weights: dict[str, Tensor], sample: Tensor) -> bool:
        """Users bring their own models, so the loss of precision is measured, on one slice."""
        if not has_fast_bfloat16(self.device):
            return False
        exact, reduced = (self._forward(weights, sample, reduced)[:, 0] for reduced in (False, True))
        return bool((exact - reduced).abs().mean() < MAX_PRECISION_LOSS * (exact.max() - exact.min()))
