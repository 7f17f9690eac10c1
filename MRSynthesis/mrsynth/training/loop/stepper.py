"""Runs an objective's step as fast as the device allows."""

import logging
from dataclasses import dataclass

import torch
from torch import Tensor

from mrsynth.core.devices import has_fast_bfloat16
from mrsynth.training.data.batches import Batches
from mrsynth.training.objectives.base import Objective
from mrsynth.training.processes import Processes

WARM_UP_STEPS = 3  # in which optimisers make their state, cuDNN picks its algorithms and the compiler runs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Speed:
    """Choices that change the time taken, and the result only by rounding."""

    mixed_precision: bool = True
    graph: bool = True
    compile: bool = False


class Stepper:
    """On a GPU, a step is thousands of small kernels and launching them takes longer than running them. So after a
    few ordinary steps, one is recorded as a CUDA graph, which is then replayed with one launch.

    A graph holds addresses, not tensors. So the batches and learning rates are changed only in place, and this
    object keeps them, the networks and the optimisers alive.
    """

    def __init__(self, objective: Objective, batches: Batches, processes: Processes, speed: Speed) -> None:
        self.objective, self.batches = objective, batches
        self.names: list[str] = []
        device = processes.device
        objective.mixed_precision = speed.mixed_precision and has_fast_bfloat16(device)
        if speed.compile and _can_compile(device):
            # Each network is compiled for each use: learning, frozen, paired, unpaired.
            torch._dynamo.config.cache_size_limit = 64
            objective.run = torch.compile(objective.run, dynamic=False)  # type: ignore[method-assign]
        self._groups = [group for optimiser in objective.optimisers for group in optimiser.param_groups]
        self._rates = torch.tensor([group["lr"] for group in self._groups], device=device)
        self._current_rates = self._rates.clone()
        for group, rate in zip(self._groups, self._current_rates, strict=True):
            group["lr"] = rate
        for optimiser in objective.optimisers if processes.count > 1 else ():
            optimiser.register_step_pre_hook(lambda stepping, *_: processes.average(_gradients(stepping)))
        self._stream = torch.cuda.Stream() if speed.graph and processes.can_capture else None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._steps = 0

    def __call__(self, rate_factor: float) -> Tensor:
        """Step once on what the batches now hold. The losses, in the order of `names`, stay on the device."""
        torch.mul(self._rates, rate_factor, out=self._current_rates)
        self._steps += 1
        if self._stream is None:
            return self._step()
        if self._steps <= WARM_UP_STEPS:
            return self._warm_up(self._stream)
        if self._graph is None:
            self._graph = self._record(self._stream)
        if self._graph is None:
            self._stream = None
            return self._step()
        self._graph.replay()
        return self._recorded_losses.clone()

    def close(self) -> None:
        """NCCL cannot shut down while a graph of its calls lives."""
        self._graph = None

    def _step(self) -> Tensor:
        losses = self.objective.step(self.batches)
        self.names = list(losses)
        return torch.stack(list(losses.values()))

    def _warm_up(self, stream: "torch.cuda.Stream") -> Tensor:
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            losses = self._step()
        torch.cuda.synchronize()
        return losses.clone()

    def _record(self, stream: "torch.cuda.Stream") -> "torch.cuda.CUDAGraph | None":
        """Recording runs nothing, so after a failure, which gives None, the step is still to be done."""
        self.objective.zero_grad()
        for group in self._groups:
            # A fused optimiser computes the same either way; set earlier, it would warn at each warm-up step.
            group["capturable"] = True
        graph, generator = torch.cuda.CUDAGraph(), torch.cuda.default_generators[torch.cuda.current_device()]
        random_state, usual_stream = generator.clone_state(), torch.cuda.current_stream()
        # NCCL's watchdog thread calls CUDA meanwhile, which the default mode takes for an error.
        try:
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                self._recorded_losses = self._step()
        except RuntimeError as error:
            # torch leaves its random generator, and its choice of stream, as they were in mid-recording.
            generator.graphsafe_set_state(random_state)
            torch.cuda.set_stream(usual_stream)
            self.objective.zero_grad()
            cause = str(error).partition("\n")[0]
            log.warning("The step cannot be recorded as a CUDA graph (%s), so training goes on more slowly.", cause)
            return None
        return graph


def _gradients(optimiser: torch.optim.Optimizer) -> list[Tensor]:
    return [weight.grad for group in optimiser.param_groups for weight in group["params"] if weight.grad is not None]


def _can_compile(device: torch.device) -> bool:
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(2, device=device))
    except RuntimeError as error:  # on Windows there is usually no compiler, nor Triton
        log.warning("torch.compile does not work here (%s), so it is not used.", str(error).partition("\n")[0])
        return False
    return True
