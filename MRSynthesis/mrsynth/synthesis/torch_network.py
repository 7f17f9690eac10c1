"""Run a generator in torch: on a GPU, or on the CPU if its file has no graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from mrsynth.core.devices import has_fast_bfloat16
from mrsynth.networks import is_local, multiple_of
from mrsynth.networks.folding import fold_for_inference

MAX_PRECISION_LOSS = 0.005  # mean change, as a share of the image's range


class TorchNetwork:
    """Holds a `generator` in evaluation mode, which is changed in place."""

    def __init__(self, generator: nn.Module) -> None:
        self.generator = fold_for_inference(generator)
        self.multiple, self.local = multiple_of(generator), is_local(generator)

    def on(self, device: str, sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The network as a function of (batch, channel, row, column) arrays such as `sample`, for one volume.

        It holds its own copy of the weights, so an idle or failed GPU holds nothing.
        """
        weights = {name: tensor.to(device) for name, tensor in self.generator.state_dict().items()}

        def forward(inputs: np.ndarray, reduced: bool) -> Tensor:
            batch = torch.from_numpy(np.ascontiguousarray(inputs)).to(device, memory_format=torch.channels_last)
            precision = torch.autocast(device, torch.bfloat16) if reduced else nullcontext()
            with torch.inference_mode(), _repeatable(), precision:
                return torch.func.functional_call(self.generator, weights, batch).float()

        # Users bring their own models, so the loss of precision is measured, on one slice of the first image.
        if reduced := has_fast_bfloat16(torch.device(device)):
            exact, rough = (forward(sample, reduced)[:, 0] for reduced in (False, True))
            reduced = bool((exact - rough).abs().mean() < MAX_PRECISION_LOSS * (exact.max() - exact.min()))
        return lambda inputs: forward(inputs, reduced).cpu().numpy()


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
