"""The state that an objective starts from: a checkpoint, to go on exactly where a run was, or a model's weights."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from mrsynth.core.errors import MRSynthError
from mrsynth.models.description import Description, ModelInfo
from mrsynth.models.storage import build_generator, load_state
from mrsynth.outputs.atomic import atomic_path
from mrsynth.training.config import parent_target
from mrsynth.training.objectives.base import Objective
from mrsynth.training.run.journal import CHECKPOINT, unless_in_use


@dataclass
class History:
    """How far a run has come."""

    iteration: int = 0
    best_iteration: int = 0  # of the weights in the model file; 0 for the first model's, unchanged
    losses: list[dict[str, float]] = field(default_factory=list)  # the rows of the two tables
    scores: list[dict[str, float]] = field(default_factory=list)
    best_mae: float | None = None  # of those weights; runs before format 4 measured theirs on another scale
    recent: list[list[float]] = field(default_factory=list)  # each step's losses since the last row


def is_finite(objective: Objective) -> bool:
    """Whether the weights and the optimisers' state of `objective` are all numbers."""
    return bool(torch.stack([tensor.isfinite().all() for tensor in _tensors(objective).values()]).all())


@unless_in_use()
def save_checkpoint(run: Path, objective: Objective, history: History) -> None:
    """Replace the checkpoint of `run` by the state of `objective` and the `history`."""
    # Copies, since safetensors refuses weights that two layers share.
    tensors = {
        name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in _tensors(objective).items()
    }
    with atomic_path(run / CHECKPOINT) as draft:
        try:
            safetensors.torch.save_file(tensors, draft, {"history": json.dumps(asdict(history))})
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error


def load_checkpoint(run: Path, objective: Objective) -> History:
    """Into an objective that is on its device. Without a checkpoint, the run starts at the beginning."""
    if not (run / CHECKPOINT).exists():
        return History()
    try:
        with safetensors.safe_open(run / CHECKPOINT, "pt") as file:
            objective.load_state_dict({name: file.get_tensor(f"weights/{name}") for name in objective.state_dict()})
            for name in file.keys():  # noqa: SIM118
                if name.startswith("optimiser/"):
                    _restore(objective, name, file.get_tensor(name))
            return History(**json.loads(file.metadata()["history"]))
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise MRSynthError(
            f"{run / CHECKPOINT} is damaged, or of another network. Delete it to start the run again."
        ) from error


def _weights(optimiser: torch.optim.Optimizer) -> list[Tensor]:
    return [weight for group in optimiser.param_groups for weight in group["params"]]


def _tensors(objective: Objective) -> dict[str, Tensor]:
    tensors = {f"weights/{name}": tensor for name, tensor in objective.state_dict().items()}
    for number, optimiser in enumerate(objective.optimisers):
        for index, weight in enumerate(_weights(optimiser)):
            state = optimiser.state.get(weight, {})
            tensors |= {f"optimiser/{number}/{index}/{name}": tensor for name, tensor in state.items()}
    return tensors


def _restore(objective: Objective, name: str, saved: Tensor) -> None:
    _, number, index, key = name.split("/")
    optimiser = objective.optimisers[int(number)]
    weight = _weights(optimiser)[int(index)]
    # A fused optimiser walks a weight and its state in memory order, so their layouts must agree.
    state = torch.empty_like(weight if saved.ndim else saved, device=weight.device)
    optimiser.state[weight][key] = state.copy_(saved)


def load_weights(objective: Objective, description: Description, model: ModelInfo) -> None:
    """Put the weights of `model` into the generators of `objective`, which trains a model of this `description`."""
    objective.generator.load_state_dict(weights_for(description, model))
    if objective.reverse is not None and model.description.has_reverse:
        objective.reverse.load_state_dict(load_state(model, reverse=True))


def weights_for(description: Description, model: ModelInfo) -> dict[str, Tensor]:
    """The weights of `model`, with its last layer's channels chosen for the targets of `description`."""
    weights, count = load_state(model), len(model.description.targets)
    origins = [parent_target(model, target) for target in description.target_contrasts]
    if origins == list(range(count)):
        return weights
    # The axes that run over the targets are those that change with their number.
    other = description if len(origins) != count else replace(description, targets=description.targets[:1])
    shapes = {name: tensor.shape for name, tensor in build_generator(other).state_dict().items()}
    for name, tensor in weights.items():
        for axis in (axis for axis, size in enumerate(shapes[name]) if size != tensor.shape[axis]):
            weights[name] = torch.cat([tensor.chunk(count, axis)[origin] for origin in origins], axis)
    return weights
