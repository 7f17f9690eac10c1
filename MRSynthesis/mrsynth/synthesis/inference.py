"""Run a model's network over a stack of slices: by its graph on the CPU, and in torch on a GPU."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from mrsynth.core.devices import cpu_threads, expected_gpu, report_fallback
from mrsynth.core.errors import MRSynthError, NeedsTorch, is_out_of_memory
from mrsynth.core.progress import Progress, silent
from mrsynth.core.threads import chunks, in_threads
from mrsynth.models.description import ModelInfo
from mrsynth.models.tensors import read_tensors, reporting_damage
from mrsynth.networks import GENERATORS
from mrsynth.networks.graph import GraphNetwork

if TYPE_CHECKING:
    from mrsynth.synthesis.torch_network import TorchNetwork

BATCH_PIXELS = {"cpu": 2**17, "cuda": 2**21, "mps": 2**19}  # for torch; on the CPU, small batches stay in the cache

Forward = Callable[[np.ndarray], np.ndarray]  # from and to (batch, channel, row, column)

log = logging.getLogger(__name__)


class SliceRunner:
    """Keeps a model's network ready.

    Args:
        model: Its file.
        device: "auto", "cpu", "cuda" or "mps". If a GPU fails, the CPU does the volume with a warning, and the next
            tries again.
        reverse: Run the file's reverse generator.
    """

    def __init__(self, model: ModelInfo, device: str = "cpu", reverse: bool = False) -> None:
        self.model, self.settings, self._reverse = model, model.description.preprocessing, reverse
        weights, graph = read_tensors(model, reverse)
        with reporting_damage(model):
            self._graph = None if graph is None else GraphNetwork(graph, weights)
        if model.description.architecture.name not in GENERATORS and device in ("auto", "cuda", "mps"):
            level, device = logging.INFO if device == "auto" else logging.WARNING, "cpu"
            log.log(
                level, "%s has its author's own network, which runs from its graph, so the CPU is used.", model.name
            )
        self.gpu = expected_gpu(device)
        network = self._graph or self._torch
        # Instance normalisation counts the background, so such a network must see slices of its training size.
        self._window = 0 if network.local else self.settings.size
        self.multiple = 2 if self._window else network.multiple
        self.least_side = self._window

    @cached_property
    def _torch(self) -> "TorchNetwork":
        try:
            from mrsynth.models.storage import load_generator
            from mrsynth.synthesis.torch_network import TorchNetwork
        except ImportError as error:
            raise NeedsTorch("A GPU" if self._graph else f"The older model {self.model.name}") from error
        return TorchNetwork(load_generator(self.model, self._reverse))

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
        sources = slices.reshape(-1, *slices.shape[-3:])
        count, rows, columns = sources.shape[1:]
        offsets = neighbour_step * np.arange(-self.settings.neighbours, self.settings.neighbours + 1)
        stacks = (np.arange(count)[:, None] + offsets).clip(0, count - 1)
        kept = slice(None) if channels is None else list(channels)

        def inputs(batch: slice) -> np.ndarray:
            return np.concatenate([source[stacks[batch]] for source in sources], axis=1, dtype=np.float32)

        device = self.gpu or "cpu"
        size = max(1, BATCH_PIXELS[device] // (rows * columns))
        while True:
            try:
                if device == "cpu" and self._graph:
                    return self._run(self._by_graph, inputs, count, 1, cpu_threads(), kept, progress)
                middle = inputs(slice(count // 2, count // 2 + 1))
                sample = middle[self._windows(middle)[-1]]
                return self._run(self._torch.on(device, sample), inputs, count, size, 1, kept, progress)
            except (RuntimeError, AssertionError, NeedsTorch) as error:  # a CPU build of torch asserts
                if is_out_of_memory(error) and size > 1:
                    size //= 2
                elif device != "cpu":
                    report_fallback(device, "PyTorch is not installed" if isinstance(error, NeedsTorch) else error)
                    device, size = "cpu", 1
                else:
                    raise

    def _by_graph(self, inputs: np.ndarray) -> np.ndarray:
        assert self._graph is not None
        try:
            return self._graph(inputs)
        except RuntimeError as error:
            raise MemoryError if is_out_of_memory(error) else self._failure(error) from error

    def _failure(self, cause: object) -> MRSynthError:
        return MRSynthError(f"The model {self.model.name} fails to run: {cause}")

    def _run(
        self,
        network: Forward,
        inputs: Callable[[slice], np.ndarray],
        count: int,
        size: int,
        threads: int,
        kept: slice | list[int],
        progress: Progress,
    ) -> np.ndarray:
        """`count` slices, in batches of this `size`."""

        def outputs(batch: slice) -> np.ndarray:
            given = inputs(batch)
            made = self._in_windows(network, given)[:, kept]
            if self.settings.mirror:
                made = (made + self._in_windows(network, given[..., ::-1])[:, kept, :, ::-1]) / 2
            if not np.isfinite(made).all():
                raise MRSynthError(
                    "The model gave values that are not numbers. Its weights are unusable: train it again."
                )
            return made.swapaxes(0, 1)

        batches = chunks(count, size)
        progress(0, "Synthesizing")
        with closing(in_threads(outputs, batches, threads)) as each:
            for batch, made in zip(batches, each, strict=True):
                if not batch.start:
                    result = np.empty((len(made), count, *made.shape[2:]), np.float32)
                result[:, batch] = made
                progress(batch.stop / count, "Synthesizing")
        return result

    def _in_windows(self, network: Forward, inputs: np.ndarray) -> np.ndarray:
        """Slices that exceed the network's window are run in several, of which the more central ones prevail."""
        windows, channels = self._windows(inputs), self.model.description.output_channels
        result = np.empty((len(inputs), channels, *inputs.shape[2:]), np.float32)
        for window in windows:
            made = network(inputs[window])
            if made.shape != result[window].shape:
                raise self._failure(f"it gives an array of {made.shape} for one of {result[window].shape}")
            if len(windows) == 1:
                return made
            result[window] = made
        return result

    def _windows(self, inputs: np.ndarray) -> list[tuple[slice, ...]]:
        whole = [slice(None)]
        return list(product(whole, whole, *(_spans(side, self._window or side) for side in inputs.shape[2:])))


def _spans(side: int, window: int) -> list[slice]:
    """Windows that cover `side` pixels and overlap by at least half, ending with the central one."""
    centre, step = (side - window) // 2, max(window // 2, 1)
    starts = {0, side - window, *range(centre, 0, -step), *range(centre, side - window, step)}
    return [slice(start, start + window) for start in sorted(starts, key=lambda start: -abs(start - centre))]
