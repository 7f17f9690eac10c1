"""Run a generator over a stack of slices, in batches. Imports only torch and numpy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import product
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from mrsynth.core.devices import CPU, has_fast_bfloat16, report_fallback
from mrsynth.core.errors import MRSynthError
from mrsynth.core.progress import Progress, silent
from mrsynth.models.description import Preprocessing
from mrsynth.networks.folding import fold_for_inference

BATCH_PIXELS = {"cpu": 2**17, "cuda": 2**21, "mps": 2**19}  # on the CPU, small batches stay in the cache
MAX_PRECISION_LOSS = 0.005  # mean change, as a share of the image's range


class SliceRunner:
    """Keeps a generator ready.

    Args:
        generator: A network in evaluation mode, which is changed in place.
        settings: The geometry that it was trained with.
        device: Where it runs. If that fails, the CPU finishes the volume with a warning, and the next tries again.
    """

    def __init__(self, generator: nn.Module, settings: Preprocessing, device: torch.device) -> None:
        self.generator = fold_for_inference(generator)
        self.settings = settings
        self.device = device
        # Instance normalisation counts the background, so such a network must see slices of its training size.
        self._window = 0 if generator.local else settings.size
        self.multiple = 2 if self._window else cast(int, generator.multiple)
        self.least_side = self._window

    def __call__(
        self,
        slices: np.ndarray,
        neighbour_step: int = 1,
        progress: Progress = silent,
        channels: Sequence[int] | None = None,
    ) -> np.ndarray:
        """The network's outputs, as (channel, slice, row, column) float32 in about -1 to 1.

        Args:
            slices: (source, slice, row, column) float32 in -1 to 1; one source may lack the first axis. The sides
                are multiples of `multiple`, and at least `least_side`.
            neighbour_step: How many slices lie between a slice and the neighbour that the network sees.
            progress: Hears of each batch.
            channels: The output channels to keep; by default, all.
        """
        sources = torch.from_numpy(slices.reshape(-1, *slices.shape[-3:]))
        count, rows, columns = sources.shape[1:]
        offsets = neighbour_step * torch.arange(-self.settings.neighbours, self.settings.neighbours + 1)
        stacks = (torch.arange(count)[:, None] + offsets).clamp(0, count - 1)
        # Among the planes of all sources, the indices of each slice's input channels.
        planes = torch.cat([stacks + index * count for index in range(len(sources))], dim=1)
        kept = slice(None) if channels is None else list(channels)
        device, batch = self.device, max(1, BATCH_PIXELS[self.device.type] // (rows * columns))
        while True:
            try:
                return self._run(device, sources.flatten(0, 1), planes.split(batch), kept, progress)
            except RuntimeError as error:
                if isinstance(error, torch.OutOfMemoryError) and batch > 1:
                    batch //= 2
                elif device != CPU:
                    report_fallback(device, error)
                    device, batch = CPU, 1
                else:
                    raise

    def _run(
        self,
        device: torch.device,
        planes: Tensor,
        batches: Sequence[Tensor],
        kept: slice | list[int],
        progress: Progress,
    ) -> np.ndarray:
        # A copy of the weights goes to the device for each volume, so an idle or failed GPU holds nothing.
        weights = {name: tensor.to(device) for name, tensor in self.generator.state_dict().items()}
        every = torch.cat(list(batches))
        with torch.inference_mode(), _repeatable():
            reduced = self._gains_from_bfloat16(weights, planes[every[len(every) // 2]][None].to(device))
            result, done = None, 0
            for batch in batches:
                progress(done / len(every), "Synthesizing")
                inputs = planes[batch].to(device)
                outputs = self._forward(weights, inputs, reduced)[:, kept]
                if self.settings.mirror:
                    outputs = (outputs + self._forward(weights, inputs.flip(-1), reduced)[:, kept].flip(-1)) / 2
                if result is None:
                    result = np.empty((outputs.shape[1], len(every), *outputs.shape[2:]), np.float32)
                result[:, done : done + len(batch)] = outputs.cpu().numpy().swapaxes(0, 1)
                done += len(batch)
        if result is None or not np.isfinite(result).all():
            raise MRSynthError("The model gave values that are not numbers. Its weights are unusable: train it again.")
        return result

    def _forward(self, weights: dict[str, Tensor], inputs: Tensor, reduced: bool) -> Tensor:
        """Slices that exceed the network's window are run in several, of which the more central ones prevail."""
        if not self._window or max(inputs.shape[2:]) <= self._window:
            return self._forward_window(weights, inputs, reduced)
        result = None
        for rows, columns in product(*(_windows(side, self._window) for side in inputs.shape[2:])):
            outputs = self._forward_window(weights, inputs[..., rows, columns], reduced)
            if result is None:
                result = outputs.new_empty(*outputs.shape[:2], *inputs.shape[2:])
            result[..., rows, columns] = outputs
        return cast(Tensor, result)

    def _forward_window(self, weights: dict[str, Tensor], inputs: Tensor, reduced: bool) -> Tensor:
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        with torch.autocast(inputs.device.type, torch.bfloat16) if reduced else nullcontext():
            return torch.func.functional_call(self.generator, weights, inputs).float()

    def _gains_from_bfloat16(self, weights: dict[str, Tensor], sample: Tensor) -> bool:
        """Users bring their own models, so the loss of precision is measured, on one slice of the first image."""
        if not has_fast_bfloat16(sample.device):
            return False
        exact, reduced = (self._forward(weights, sample, reduced)[:, 0] for reduced in (False, True))
        return bool((exact - reduced).abs().mean() < MAX_PRECISION_LOSS * (exact.max() - exact.min()))


@contextmanager
def _repeatable() -> Iterator[None]:
    """`cudnn.flags` would also touch the TF32 setting, and fails if a script has made that in torch's newer way."""
    cudnn = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = before


def _windows(side: int, window: int) -> list[slice]:
    """Windows that cover `side` pixels and overlap by at least half, ending with the central one."""
    centre, step = (side - window) // 2, window // 2
    starts = {0, side - window, *range(centre, 0, -step), *range(centre, side - window, step)}
    return [slice(start, start + window) for start in sorted(starts, key=lambda start: -abs(start - centre))]
