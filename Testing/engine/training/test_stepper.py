"""The GPU's way of stepping, as far as a CPU can show it."""

import contextlib
import copy
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from mrsynth.training.loop import stepper as stepping
from mrsynth.training.loop.stepper import Speed, Stepper
from Testing.support.training_data import random_batches, small_objective

# These read a value back to the host, or bring one from it.
FORBIDDEN = {"_local_scalar_dense", "nonzero", "masked_select", "is_nonzero", "equal", "unique", "lift_fresh"}


class Graph(TorchDispatchMode):
    """Like a CUDA graph, it replays the same operations on the same memory, and none of the Python between them."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.operations, self.ran = [], True  # unlike CUDA's, this recording also runs: it is the first replay

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        assert operation.overloadpacket.__name__ not in FORBIDDEN, operation
        result = operation(*arguments, **(keywords or {}))
        if operation.namespace == "aten" and not operation.is_view:
            self.operations.append((operation, arguments, keywords or {}, result))
        return result

    def replay(self):
        Graph.replays += 1
        with torch.no_grad():
            for operation, arguments, keywords, result in [] if self.ran else self.operations:
                fresh = operation(*arguments, **keywords)
                for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                    if old is not None and old is not new:
                        old.copy_(new)
        self.ran = False


@pytest.fixture
def pretend_cuda(monkeypatch):
    stream = SimpleNamespace(wait_stream=lambda other: None)
    members = {
        "Stream": lambda: stream,
        "current_stream": lambda: stream,
        "stream": contextlib.nullcontext,
        "synchronize": lambda: None,
        "current_device": lambda: 0,
        "set_stream": lambda stream: None,
        "default_generators": [SimpleNamespace(clone_state=lambda: None, graphsafe_set_state=lambda state: None)],
        "CUDAGraph": Graph,
        "graph": lambda graph, stream, capture_error_mode: graph,
    }
    for name, member in members.items():
        monkeypatch.setattr(torch.cuda, name, member)
    monkeypatch.setattr(Graph, "replays", 0)


def trained(recipe, speed, source="ct", steps=7, **options):
    objective = small_objective(recipe, source, **options)
    shape = {"count": 2, "slices": 3 if recipe.startswith("unet") else 1}
    batches = random_batches(objective, **shape)
    stepper, losses = (
        Stepper(objective, batches, SimpleNamespace(device=torch.device("cpu"), count=1, can_capture=True), speed),
        [],
    )
    for step in range(steps):
        torch.manual_seed(step)
        for old, new in zip(tree_leaves(batches), tree_leaves(random_batches(objective, **shape)), strict=True):
            old.copy_(new)
        losses.append(stepper(1 - step / 10))
    return torch.stack(losses), copy.deepcopy(objective.state_dict())


@pytest.mark.parametrize(
    ("recipe", "source", "options"),
    [
        ("mrgan", "ct", {"pool_size": 9}),  # the pool fills during the replays
        ("pix2pix-256", "t1", {}),
        ("unet", "ct", {}),
        ("unet", "t1", {}),
        ("unet-simulated-ct", "ct", {}),
    ],
)
def test_replaying_a_recorded_step_equals_stepping(pretend_cuda, recipe, source, options):
    replayed, stepped = (trained(recipe, Speed(False, graph), source, **options) for graph in (True, False))
    assert Graph.replays == 4
    torch.testing.assert_close(replayed, stepped, rtol=0, atol=0)


def test_a_failed_recording_loses_no_step(pretend_cuda, monkeypatch, caplog):
    def refuse(*arguments, **keywords):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(torch.cuda, "graph", refuse)
    tried, stepped = (trained("pix2pix-256", Speed(False, graph), "t1") for graph in (True, False))
    torch.testing.assert_close(tried, stepped, rtol=0, atol=0)
    assert caplog.text.count("cannot be recorded") == 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpu_trains_on_after_a_failed_recording(caplog):
    objective = small_objective("unet", "t1").cuda()
    batches = tree_map(torch.Tensor.cuda, random_batches(objective, count=2, slices=3))
    step = objective.step
    objective.step = lambda batches: {name: loss + 0 * loss.item() for name, loss in step(batches).items()}
    stepper = Stepper(
        objective, batches, SimpleNamespace(device=torch.device("cuda"), count=1, can_capture=True), Speed()
    )

    errors = [float(stepper(1.0)[0]) for _ in range(30)]

    assert "cannot be recorded" in caplog.text
    assert errors[-1] < errors[0]


def test_mixed_precision_gives_the_same_losses_within_its_precision(monkeypatch):
    monkeypatch.setattr(stepping, "has_fast_bfloat16", lambda device: True)
    (mixed, weights), (exact, _) = (trained("mrgan", Speed(mixed, False), steps=2) for mixed in (True, False))
    assert not mixed.equal(exact)
    torch.testing.assert_close(mixed, exact, rtol=0.05, atol=0.02)
    assert torch.bfloat16 not in {tensor.dtype for tensor in weights.values()}


def test_training_goes_on_without_a_compiler(monkeypatch, caplog):
    def no_compiler(function, **options):
        raise RuntimeError("Cannot find a working triton installation")

    monkeypatch.setattr(torch, "compile", no_compiler)
    assert trained("pix2pix-256", Speed(False, False, True), steps=1)[0].isfinite().all()
    assert "torch.compile does not work here" in caplog.text
